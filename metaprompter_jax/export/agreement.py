"""Compares an export with its classifier, and refuses one that disagrees."""

import runpy
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from metaprompter_jax.errors import InputError, Notice
from metaprompter_jax.runtime.decision import Answerer, DecisionRule
from metaprompter_jax.runtime.template import Text, halves
from metaprompter_jax.runtime.texts import from_halves
from metaprompter_jax.storage.folders import Fields

_EXAMPLES = 64  # Enough to show a fault, and quick on a large model.
_MOST_IN_FLOAT32 = 1e-3  # The largest difference in a probability that rounding explains.
_MEAN_IF_ROUNDED = 0.03  # The mean difference that is allowed in less than float32.
_TOSS_UP = 0.05  # An answer that a shift this small would change is one that int8 may tip.
_MOST_CHANGED = 0.02  # The share of the other answers that may change.
_LONG_WORDS = 400  # Enough for a text to need several windows.


def check_export(
    folder: Path,
    *,
    classifier: Answerer,
    rule: DecisionRule,
    examples: Sequence[Text],
    has_scope: bool,
    int8: bool,
    is_rounded: bool,
) -> Fields:
    """Returns how closely the folder agrees with the classifier, or refuses the folder.

    It runs the folder's predict.py, since that is what will be shipped. `is_rounded` says that one
    of the two computes in less than float32.
    """
    exported = runpy.run_path(str(folder / "predict.py"))["Classifier"](folder)
    texts = _trial_texts(examples)
    with warnings.catch_warnings(action="ignore", category=Notice):
        expected = _scores(classifier, texts, has_scope)
        actual = _scores(exported, texts, has_scope)
    given = rule.given(expected[:, :-1])
    is_same = (given == rule.given(actual[:, :-1])).all(axis=1)
    nudged = rule.given(expected[:, :-1] + np.where(given, -_TOSS_UP, _TOSS_UP))
    changed = np.mean(~is_same & (nudged == given).all(axis=1))
    gaps = np.abs(expected - actual).max(axis=1)
    report = {
        "int8": int8,
        "texts": len(texts),
        "agreement": float(is_same.mean()),
        "mean_difference": float(gaps.mean()),
        "max_difference": float(gaps.max()),
    }
    is_roughly_same = gaps.mean() <= _MEAN_IF_ROUNDED and changed <= _MOST_CHANGED
    if not (gaps.max() <= _MOST_IN_FLOAT32 or (is_rounded and is_roughly_same)):
        remedy = " Export it without int8, or distill a small student first." if int8 else ""
        raise InputError(
            f"The export disagrees with the classifier, so nothing was written. {described(report)}"
            f"{remedy}"
        )
    return report


def described(report: Fields) -> str:
    return (
        "On {texts} texts, {agreement:.1%} of the answers are the same. Probabilities differ by "
        "{mean_difference:.2g} on average, and by {max_difference:.2g} at most."
    ).format(**report)


def _scores(classifier: Answerer, texts: list[Text], scope: bool) -> Float[np.ndarray, "texts _"]:
    """Returns each class's probability and, in a last column, the scope or 0, from one pass."""
    labels = classifier.classes_.tolist()
    rows = classifier.answer(texts, top_k=len(labels), scope=scope)
    scores = [[*map(dict(row["top"]).get, labels), row.get("in_scope", 0)] for row in rows]
    return np.array(scores, float)


def _trial_texts(examples: Sequence[Text]) -> list[Text]:
    """Picks examples, and adds awkward texts and mixtures of two, of which a fit is less sure."""
    rng = np.random.default_rng(0)
    known = [halves(examples[row]) for row in rng.permutation(len(examples))[:_EXAMPLES]]
    mixed = [
        tuple(map(_mixed, known[first], known[second]))
        for first, second in rng.integers(len(known), size=(_EXAMPLES, 2))
    ]
    words = [word for text in known for word in text[0].split()[:_LONG_WORDS]]
    long = " ".join(words[i % len(words)] for i in range(_LONG_WORDS))
    marked_up = f"<p>{known[0][0]}</p>\n> Café 中 [SEP] </s>"
    awkward = [(text, *known[0][1:]) for text in (long, "", marked_up)]
    return list(map(from_halves, dict.fromkeys([*known, *mixed, *awkward])))


def _mixed(first: str, second: str) -> str:
    """Joins one text's first half to another's second, at spaces where the language has them."""
    start, end = first[: len(first) // 2 + 1], second[len(second) // 2 :]
    return f"{start.rpartition(' ')[0] or start} {end.partition(' ')[2] or end}"
