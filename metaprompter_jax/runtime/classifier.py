"""Classifies texts with an exported folder."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .cleaning import cleaned
from .decision import AnswerRow, DecisionRule, answer_rows
from .errors import InputError
from .graphs import default_threads, open_graph
from .manifest import check_files, read_manifest
from .readers import READERS
from .template import Text
from .texts import as_texts, check_kind, no_scope

if TYPE_CHECKING:
    from jaxtyping import Float

# Bounds the memory that features take.
_TEXTS_AT_ONCE = 2048


class Classifier:
    """An exported classifier. Several threads may share one.

    Args:
        folder: What `export` wrote. The default is the export that holds this file.
        threads: How many each prediction uses. The default is one for each core that it may use.

    Attributes:
        classes_: The sorted labels.
        takes_pairs_: Whether it was fitted on pairs of texts.
        min_confidence_: The threshold that was saved with it, or None.
    """

    def __init__(self, folder: str | os.PathLike | None = None, threads: int | None = None) -> None:
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise InputError(f"threads must be 1 or more, not {threads!r}.")
        folder = Path(__file__).parents[2] if folder is None else Path(folder)
        manifest, threads = read_manifest(folder), threads or default_threads()
        try:
            check_files(folder, manifest["sha256"] if manifest["format_version"] > 1 else {})
            labels = manifest["labels"]
            self.classes_ = np.array(labels, object if isinstance(labels[0], str) else None)
            self.takes_pairs_: bool = manifest["takes_pairs"]
            self.min_confidence_: float | None = manifest["min_confidence"]
            self._stored_rule, self._cleans = manifest["rule"], manifest["clean"]
            self._head = open_graph(folder / "head.onnx", threads)
            self._readers = {
                name: READERS[settings["reader"]](folder, Path(name).name, settings, threads)
                for name, settings in manifest["sources"].items()
            }
        except Exception as error:  # onnxruntime and tokenizers have no narrower base class.
            reason = " ".join(str(error).split())
            raise InputError(f"The export in {folder} is damaged: {reason}") from error

    def predict_proba(self, texts: Iterable[Text]) -> Float[np.ndarray, "texts classes"]:
        """Gives each class's probability, in the order of `classes_`, for strings or pairs."""
        return self._run(texts, ["probabilities"])[0]

    def predict(
        self, texts: Iterable[Text], min_confidence: float | None = None, unknown: object = None
    ) -> np.ndarray | list[list]:
        """Gives each text's likeliest class, or `unknown` below `min_confidence`; or its tags."""
        return self.rule(min_confidence, unknown)(self.classes_, self.predict_proba(texts)).labels

    def in_scope(self, texts: Iterable[Text]) -> Float[np.ndarray, " texts"]:
        """Scores from 0 to 1 how likely each text is to belong to any real class."""
        return self._run(texts, ["in_scope"])[0]

    def answer(
        self,
        texts: Iterable[Text],
        min_confidence: float | None = None,
        top_k: int = 0,
        scope: bool = False,
    ) -> list[AnswerRow]:
        """Gives each text's `prediction` and `confidence`, and `top` and `in_scope` if asked."""
        rule = self.rule(min_confidence)
        outputs = self._run(texts, ["probabilities", "in_scope"] if scope else ["probabilities"])
        more = [{"in_scope": score} for score in outputs[1].tolist()] if scope else None
        return answer_rows(rule, self.classes_, outputs[0], top_k, more)

    def rule(self, min_confidence: float | None = None, unknown: object = None) -> DecisionRule:
        """Gives the classifier's rule, with its saved threshold unless another is given."""
        threshold = self.min_confidence_ if min_confidence is None else min_confidence
        return DecisionRule(min_confidence=threshold, unknown=unknown, **self._stored_rule)

    def _run(self, given: Iterable[Text], outputs: list[str]) -> list[np.ndarray]:
        """Computes each source's features, and from them the head's outputs of those names."""
        shapes = {output.name: output.shape for output in self._head.get_outputs()}
        if "in_scope" in outputs and "in_scope" not in shapes:
            raise no_scope(self.takes_pairs_)
        check_kind(texts := as_texts(given), self.takes_pairs_)
        results = [[np.zeros((0, *shapes[name][1:])) for name in outputs]]
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            batch = list(map(cleaned, batch)) if self._cleans else batch
            features = {name: read(batch) for name, read in self._readers.items()}
            results.append(self._head.run(outputs, features))
        return list(map(np.concatenate, zip(*results, strict=True)))
