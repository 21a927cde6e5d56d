"""Compares an export with its classifier, and refuses one that disagrees."""

import runpy
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.errors import InputError, Notice
from metaprompter_jax.runtime.template import Text, halves
from metaprompter_jax.text.labels import words_for

_EXAMPLES = 64
_MOST_IN_FLOAT32 = 1e-3
_MEAN_IF_ROUNDED = 0.03
# An answer that a shift this small would change is a toss-up, and int8 may tip it.
_TOSS_UP = 0.05
_MOST_CHANGED = 0.02
_LONG_WORDS = 400


def check_export(estimator: Any, fitted: FittedAuto, folder: Path, int8: bool) -> dict[str, Any]:
    """Runs the folder's own predict.py, since that is what will be shipped."""
    exported = runpy.run_path(str(folder / "predict.py"))["Classifier"](folder)
    texts, has_scope = _texts(fitted), fitted.scope is not None
    with warnings.catch_warnings(action="ignore", category=Notice):
        ours, theirs = (_scores(own, texts, has_scope) for own in (estimator, exported))
    rule, classes = fitted.rule, len(fitted.classes)
    expected, found = ours[:, :classes], theirs[:, :classes]
    given = rule.given(expected)
    is_same = (given == rule.given(found)).all(axis=1)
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
    is_rounded = int8 or estimator.dtype != "float32"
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


def _scores(classifier: Any, texts: list[Text], scope: bool) -> Float[np.ndarray, "texts scores"]:
    """The probabilities and then the scope, from one pass."""
    labels = classifier.classes_.tolist()
    rows = classifier.answer(texts, top_k=len(labels), scope=scope)
    found = [[*map(dict(row["top"]).get, labels), row.get("in_scope", 0)] for row in rows]
    return np.array(found, float)


def _texts(fitted: FittedAuto) -> list[Text]:
    """Examples, or class names. A classifier is sure of those, so as many again are mixtures."""
    known, rng = fitted.examples.texts, np.random.default_rng(0)
    if not known:
        known = [" ".join(words) for words in words_for(fitted.classes, None)]
    own = [halves(known[row]) for row in rng.permutation(len(known))[:_EXAMPLES]]
    mixed = [
        tuple(map(_mixed, own[first], own[second]))
        for first, second in rng.integers(len(own), size=(_EXAMPLES, 2))
    ]
    words = [word for text in own for word in text[0].split()[:_LONG_WORDS]]
    long = " ".join(words[i % len(words)] for i in range(_LONG_WORDS))
    odd = [(text, *own[0][1:]) for text in (long, "", f"<p>{own[0][0]}</p>\n> Café 中 [SEP] </s>")]
    return [x[0] if len(x) == 1 else (x[0], x[1]) for x in dict.fromkeys([*own, *mixed, *odd])]


def _mixed(first: str, second: str) -> str:
    start, end = first[: len(first) // 2 + 1], second[len(second) // 2 :]
    # At spaces, where the language has them.
    return f"{start.rpartition(' ')[0] or start} {end.partition(' ')[2] or end}"
