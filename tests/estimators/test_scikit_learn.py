"""The classifier keeps scikit-learn's contract."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.utils import estimator_checks

from metaprompter_jax import (
    FewShotClassifier,
    InputError,
    Notice,
    RepVerb,
    Warp,
    WordInContextClassifier,
    load,
)
from metaprompter_jax.cli.main import main
from metaprompter_jax.methods.verbalizers import LabelWords, Mixture
from tests import tiny

TEXTS, LABELS = tiny.corpus(4, ("sport", "animal", "fruit"))
NEW, _ = tiny.corpus(2, ("sport", "animal", "fruit"), seed=1)
WORDS = {"sport": ["golf"], "animal": ["cat"], "fruit": ["pear"]}


def worded(rows):
    """A text for each row of numbers, in which each column counts one word."""
    rows = np.asarray(rows, float)[:, :2]
    counts = np.clip(np.round(3 + 1.5 * np.pad(rows, ((0, 0), (0, 2 - rows.shape[1])))), 0, 6)
    return [
        "cat " * first + "iron " * (6 - first) + "rain " * second + "golf " * (6 - second)
        for first, second in counts.astype(int)
    ]


class OnNumbers(FewShotClassifier):
    """The checks make their own numeric rows. Labels and all else pass through untouched."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(worded(X), y, sample_weight)

    def partial_fit(self, X, y, classes=None):
        return super().partial_fit(X if isinstance(X[0], str) else worded(X), y, classes)

    def predict_proba(self, X):
        return super().predict_proba(worded(X))


# The rest are about numeric input: its width, dtype, sparsity and NaNs. One more wants a
# text's probabilities in any batch to 1e-7, past float32: `test_few_shot` checks that to 1e-5.
ON_THE_OBJECT = [
    "estimator_cloneable", "estimator_repr", "estimator_tags_renamed", "valid_tag_types",
    "get_params_invariance", "mixin_order", "no_attributes_set_in_init",
    "parameters_default_constructible", "set_params", "do_not_raise_errors_in_init_or_set_params",
]  # fmt: skip
ON_A_FIT = [
    "classifiers_classes", "classifiers_one_label", "classifiers_regression_target",
    "dict_unchanged", "dont_overwrite_parameters", "estimators_fit_returns_self",
    "estimators_overwrite_params", "estimators_pickle", "estimators_unfitted", "fit2d_1sample",
    "fit_check_is_fitted", "fit_idempotent", "fit_score_takes_y", "methods_sample_order_invariance",
    "pipeline_consistency", "requires_y_none", "supervised_y_2d",
    "supervised_y_no_nan", "sample_weights_list", "sample_weights_pandas_series",
    "sample_weights_shape", "sample_weights_not_overwritten", "all_zero_sample_weights_error",
]  # fmt: skip


@pytest.mark.parametrize("kind", [FewShotClassifier, WordInContextClassifier])
@pytest.mark.parametrize("check", ON_THE_OBJECT)
def test_the_common_checks_that_need_no_data(kind, check):
    getattr(estimator_checks, f"check_{check}")(kind.__name__, kind())


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
@pytest.mark.parametrize("check", ON_A_FIT)
def test_the_common_checks_that_apply_to_text(models, check):
    getattr(estimator_checks, f"check_{check}")("OnNumbers", OnNumbers(**models))


def test_label_words_follow_labels_that_scikit_learn_has_numbered(models):
    classifier, folds = FewShotClassifier(label_words=WORDS, **models), StratifiedKFold(2)
    with pytest.warns(Notice, match="stand for 'animal', 'fruit', 'sport'"):
        scores = cross_val_predict(classifier, TEXTS, LABELS, cv=folds, method="predict_proba")
        voting = VotingClassifier([("ours", classifier)], voting="soft").fit(TEXTS, LABELS)
    texts, labels = np.array(TEXTS), np.array(LABELS)
    for train, test in folds.split(TEXTS, LABELS):
        named = clone(classifier).fit(texts[train], labels[train])
        np.testing.assert_allclose(scores[test], named.predict_proba(texts[test]), atol=1e-6)
    whole = classifier.fit(TEXTS, LABELS)
    np.testing.assert_allclose(voting.predict_proba(NEW), whole.predict_proba(NEW), atol=1e-6)


def test_words_for_only_some_numbered_labels_are_never_given_to_the_wrong_class(models):
    some = FewShotClassifier(label_words={"sport": ["golf"]}, **models)
    with pytest.warns(Notice, match="does not name all"):
        voting = VotingClassifier([("ours", some)]).fit(TEXTS, LABELS)
    assert "class names" not in [view["view"] for view in voting.estimators_[0].report_["views"]]


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.slow
def test_partial_fit_takes_its_classes_before_their_examples(models, pool_folder, pooled):
    classifier = FewShotClassifier(pool=pool_folder if pooled else None, **models)
    classifier.partial_fit(TEXTS[:4], LABELS[:4], classes=["sport", "fruit", "animal"])
    assert classifier.classes_.tolist() == ["animal", "fruit", "sport"]
    np.testing.assert_allclose(classifier.predict_proba(NEW).sum(axis=1), 1)
    assert classifier.partial_fit(TEXTS[4:], LABELS[4:]).score(TEXTS, LABELS) == 1
    with pytest.raises(InputError, match="'fruit' are not among classes"):
        classifier.partial_fit(TEXTS, LABELS, classes=["sport", "animal"])


def test_a_column_of_labels_is_taken_and_half_stars_are_classes(models):
    stars = pd.DataFrame({"stars": [0.5] * 4 + [4.5] * 8})
    with pytest.warns(DataConversionWarning):
        assert FewShotClassifier(**models).fit(TEXTS, stars).classes_.tolist() == [0.5, 4.5]
    with pytest.raises(InputError, match="continuous"):
        FewShotClassifier(**models).fit(TEXTS, np.linspace(0, 1, 12))


def test_three_columns_of_text_are_joined_as_the_command_joins_them(models, tmp_path):
    frame = pd.DataFrame([text.split(maxsplit=2) for text in TEXTS], columns=["a", "b", "c"])
    frame.loc[0, "b"] = None
    frame.assign(label=LABELS).to_csv(tmp_path / "a.csv", index=False)
    flags = [f"--{name}={value}" for name, value in models.items()]
    flags += [f"--text_column={name}" for name in frame]
    assert main(["fit", f"--train={tmp_path}/a.csv", f"--output={tmp_path}/saved", *flags]) == 0
    ours, commands = FewShotClassifier(**models).fit(frame, LABELS), load(tmp_path / "saved")
    assert ours.explain(frame) == commands.explain(frame)
    with pytest.raises(InputError, match="holds the labels"):
        ours.fit(frame.assign(label=LABELS), LABELS)
    with pytest.raises(InputError, match="Column 3 of texts holds 7, which is not text"):
        ours.fit(frame.assign(id=7), LABELS)


def test_a_file_adds_a_numbered_class_to_a_classifier_from_python(models, tmp_path):
    FewShotClassifier(**models).fit(TEXTS[:8], [1] * 4 + [2] * 4).save(folder := tmp_path / "saved")
    more = tiny.write_csv(tmp_path / "more.csv", TEXTS[7:], [2, 3, 3, 3, 3])
    flags = [f"--classifier={folder}", f"--train={more}", f"--output={folder}"]
    assert main(["fit", *flags, '--label_words={"3": ["pear"]}']) == 0
    assert load(folder).predict(NEW[::2]).tolist() == [1, 2, 3]
    assert load(folder).label_words == {3: ["pear"]}


@pytest.mark.parametrize(
    ("given", "same"),
    [
        (RepVerb(center="task"), "repverb"),
        (Mixture(RepVerb(center="task"), LabelWords()), Mixture(RepVerb(), LabelWords())),
        (Warp(), "warp"),
    ],
)
def test_an_object_passes_the_checks_that_its_name_does(model, given, same):
    codes = np.repeat([7, 3, 10], 4)
    with pytest.warns(Notice, match="Centring on the examples|codes, not words"):
        fits = [FewShotClassifier(method=x, model=model).fit(TEXTS, codes) for x in (given, same)]
    np.testing.assert_allclose(*(fitted.predict_proba(NEW) for fitted in fits), atol=1e-6)


@pytest.mark.parametrize("settings", [{"center": "query"}, {"scale": -5}, {"inner_scale": "a"}])
def test_repverb_checks_its_settings(settings):
    with pytest.raises(InputError, match=f"^{next(iter(settings))} must be"):
        RepVerb(**settings)
