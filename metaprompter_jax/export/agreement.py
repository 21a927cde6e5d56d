"""Compares an export with its classifier, and refuses one that disagrees."""

import runpy
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from metaprompter_jax.errors import InputError, Notice
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.runtime.template import Text, halves

_EXAMPLES = 64
_MOST_IN_FLOAT32 = 1e-3
_MEAN_IF_ROUNDED = 0.03
# An answer that a shift this small would change is a toss-up, and int8 may tip it.
_TOSS_UP = 0.05
_MOST_CHANGED = 0.02
_LONG_WORDS = 400


class Answerer(Protocol):
    """What a classifier and its export share."""

    classes_: np.ndarray

    def answer(self, texts: Any, /, *, top_k: int, scope: bool) -> list[dict[str, Any]]: ...


def check_export(
    folder: Path,
    *,
    classifier: Answerer,
    rule: DecisionRule,
    examples: Sequence[Text],
    has_scope: bool,
    int8: bool,
    is_rounded: bool,
) -> dict[str, Any]:
    """Runs the folder's own predict.py beside the classifier, since that is what will be shipped.

    `is_rounded` says that one of the two computes in less than float32.
    """
    exported = runpy.run_path(str(folder / "predict.py"))["Classifier"](folder)
    texts, classes = _texts(examples), len(classifier.classes_)
    with warnings.catch_warnings(action="ignore", category=Notice):
        ours, theirs = (_scores(x, texts, has_scope) for x in (classifier, exported))
    expected = ours[:, :classes]
    given = rule.given(expected)
    is_same = (given == rule.given(theirs[:, :classes])).all(axis=1)
    nudged = rule.given(expected + np.where(given, -_TOSS_UP, _TOSS_UP))
    changed = np.mean(~is_same & (nudged == given).all(axis=1))
    gaps = np.abs(ours - theirs).max(axis=1)
    report = {
        "int8": int8,
        "texts": len(texts),
        "agreement": float(is_same.mean()),
        "mean_difference": float(gaps.mean()),
        "max_difference": float(gaps.max()),
    }
    is_close = gaps.max() <= _MOST_IN_FLOAT32
    if not (
        is_close or (is_rounded and gaps.mean() <= _MEAN_IF_ROUNDED and changed <= _MOST_CHANGED)
    ):
        remedy = " Export it without int8, or distill a small student first." if int8 else ""
        raise InputError(
            f"The export disagrees with the classifier, so nothing was written. {described(report)}"
            f"{remedy}"
        )
    return report


def described(report: dict[str, Any]) -> str:
    return (
        "On {texts} texts, {agreement:.1%} of the answers are the same. Probabilities differ by "
        "{mean_difference:.2g} on average, and by {max_difference:.2g} at most."
    ).format(**report)


def _scores(
    classifier: Answerer, texts: list[Text], scope: bool
) -> Float[np.ndarray, "texts scores"]:
    """Gives the probabilities and then the scope, from one pass."""
    labels = classifier.classes_.tolist()
    rows = classifier.answer(texts, top_k=len(labels), scope=scope)
    scores = [[*map(dict(row["top"]).get, labels), row.get("in_scope", 0)] for row in rows]
    return np.array(scores, float)


def _texts(examples: Sequence[Text]) -> list[Text]:
    """Picks examples. A classifier is sure of those, so as many again are mixtures of two."""
    rng = np.random.default_rng(0)
    known = [halves(examples[row]) for row in rng.permutation(len(examples))[:_EXAMPLES]]
    mixed = [
        tuple(map(_mixed, known[first], known[second]))
        for first, second in rng.integers(len(known), size=(_EXAMPLES, 2))
    ]
    words = [word for text in known for word in text[0].split()[:_LONG_WORDS]]
    long = " ".join(words[i % len(words)] for i in range(_LONG_WORDS))
    odd = [
        (text, *known[0][1:]) for text in (long, "", f"<p>{known[0][0]}</p>\n> Café 中 [SEP] </s>")
    ]
    return [x[0] if len(x) == 1 else (x[0], x[1]) for x in dict.fromkeys([*known, *mixed, *odd])]


def _mixed(first: str, second: str) -> str:
    start, end = first[: len(first) // 2 + 1], second[len(second) // 2 :]
    # At spaces, where the language has them.
    return f"{start.rpartition(' ')[0] or start} {end.partition(' ')[2] or end}"
