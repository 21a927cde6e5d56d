import contextlib

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import FewShotClassifier, InputError, load
from metaprompter_jax.auto.thresholds import threshold_for, wilson
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")


def report(answers):
    rows = [{"confidence": p, "prediction": bool(right), "label": True} for p, right in answers]
    return {"left_out": rows, "no_estimate": None}


def test_the_bound_is_wilsons():
    wanted = scipy.stats.binomtest(17, 20).proportion_ci(0.8, "wilson")
    z = scipy.stats.norm.ppf(0.9)
    np.testing.assert_allclose([wilson(0.85, 20, -z), wilson(0.85, 20, z)], wanted)


def test_a_promise_needs_enough_right_answers():
    # With a margin of 2, n answers that are all right support n / (n + 4).
    perfect = [(0.99 - i / 100, True) for i in range(37)]
    assert threshold_for(report([*perfect, (0.5, False)]), 0.9, 2) == pytest.approx(0.63)
    with pytest.raises(InputError, match=r"precision of 90%\. The most that they support is 89%"):
        threshold_for(report(perfect[:35]), 0.9, 2)
    with pytest.raises(InputError, match="cannot support"):
        threshold_for(report([(0.9, True)] * 50 + [(0.9, False)] * 50), 0.9)


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9)), min_size=20), st.floats(0.3, 0.9))
def test_an_offer_holds_on_the_examples_and_a_lower_one_asks_no_more(answers, precision):
    with contextlib.suppress(InputError):
        least = threshold_for(report(answers), precision)
        assert np.mean([bool(right) for p, right in answers if p >= least]) > precision
        assert threshold_for(report(answers), precision - 0.1) <= least


def test_the_promise_holds_where_the_true_precision_is_known():
    rng, reached = np.random.default_rng(0), []
    for _ in range(200):
        confidence = rng.uniform(0.6, 1, 300)
        with contextlib.suppress(InputError):
            answers = zip(confidence, rng.random(300) < confidence, strict=True)
            reached.append((threshold_for(report(answers), 0.9) + 1) / 2)
    assert len(reached) > 100 and np.mean(np.array(reached) >= 0.88) > 0.95


def test_a_precision_is_saved_applied_and_kept_up(models, tmp_path):
    texts, labels = tiny.corpus(12, ["animal", "fruit", "sport"])
    FewShotClassifier(precision=0.8, **models).fit(texts, labels).save(tmp_path)
    loaded, new = load(tmp_path), ["cat dog horse cat", "iron snow"]
    assert loaded.min_confidence_ == loaded.threshold_for(0.8)
    assert loaded.predict(new).tolist() == ["animal", None]
    assert loaded.score(new, ["animal", "fruit"]) == 0.5
    assert None not in loaded.predict(new, min_confidence=0).tolist()
    before = loaded.min_confidence_
    loaded.partial_fit(*tiny.corpus(5, ["metal"]))
    assert before != loaded.min_confidence_ == loaded.threshold_for(0.8)
    with pytest.raises(InputError, match=r"cannot support a precision of 99\.9%"):
        FewShotClassifier(precision=0.999, **models).fit(texts, labels)


@pytest.mark.parametrize("precision", [0, 1, 95, "0.9", float("nan")])
def test_a_bad_precision_is_refused(precision):
    with pytest.raises(InputError, match="between 0 and 1"):
        FewShotClassifier(precision=precision).fit(["cat", "pear"], ["a", "b"])
