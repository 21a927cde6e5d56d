"""Classifies texts with an exported folder. It needs only onnxruntime, tokenizers and NumPy.

    python predict.py "A text" "Another"
    python predict.py < texts.txt

Each answer is a line of JSON. A tab stands between the two texts of a pair.
"""

import argparse
import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from metaprompter_jax.data.examples import as_texts
from metaprompter_jax.deploy.readers import READERS, open_graph, usable_cores
from metaprompter_jax.errors import InputError
from metaprompter_jax.runtime.cleaning import cleaned
from metaprompter_jax.runtime.decision import DecisionRule, likeliest

MANIFEST = "export.json"
FORMAT_VERSION = 1
# Bounds the memory that features take.
_TEXTS_AT_ONCE = 2048


class Classifier:
    """An exported classifier. Several threads may share one.

    Args:
        folder: What `export` wrote. The default is the folder of this file.
        threads: How many each prediction uses. The default is one for each core.

    Attributes:
        classes_: The sorted labels.
        takes_pairs_: Whether it was fitted on pairs of texts.
        min_confidence_: The threshold that was saved with it, or None.
    """

    def __init__(self, folder: str | os.PathLike | None = None, threads: int | None = None) -> None:
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise InputError(f"threads must be 1 or more, not {threads!r}.")
        place = Path(__file__).parent if folder is None else Path(folder)
        fields, threads = read_manifest(place), threads or usable_cores()
        try:
            labels = fields["labels"]
            self.classes_ = np.array(labels, object if isinstance(labels[0], str) else None)
            self.takes_pairs_: bool = fields["takes_pairs"]
            self.min_confidence_: float | None = fields["min_confidence"]
            self._rule, self._cleans = fields["rule"], fields["clean"]
            self._head = open_graph(place / "head.onnx", threads)
            self._readers = {
                name: READERS[own["reader"]](place, Path(name).name, own, threads)
                for name, own in fields["sources"].items()
            }
        except Exception as error:  # onnxruntime and tokenizers have no narrower base class.
            raise InputError(f"{place} is damaged, or lacks a file: {error}") from error

    def predict_proba(self, texts: Any) -> Float[np.ndarray, "texts classes"]:
        """Each class's probability, in the order of `classes_`, for strings or pairs of them."""
        return self._run(texts, "probabilities")[0]

    def predict(self, texts: Any, min_confidence: float | None = None, unknown: Any = None) -> Any:
        """Each text's likeliest class, or `unknown` below `min_confidence`; or its list of tags."""
        return self.rule(min_confidence, unknown)(self.classes_, self.predict_proba(texts)).labels

    def in_scope(self, texts: Any) -> Float[np.ndarray, " texts"]:
        """From 0 to 1: how likely each text is to belong to any real class."""
        return self._run(texts, "in_scope")[0]

    def answer(
        self, texts: Any, min_confidence: float | None = None, top_k: int = 0, scope: bool = False
    ) -> list[dict[str, Any]]:
        """For each text, its `prediction` and `confidence`, and `top` and `in_scope` if asked."""
        rule = self.rule(min_confidence)
        if top_k < 0:
            raise InputError(f"top_k must be 0 or more, not {top_k}.")
        probabilities, *in_scope = self._run(texts, "probabilities", *["in_scope"] * bool(scope))
        rows = rule(self.classes_, probabilities).rows()
        more = {"top": likeliest(self.classes_, probabilities, top_k)} if top_k else {}
        more |= {"in_scope": in_scope[0].tolist()} if scope else {}
        return [row | {key: own[i] for key, own in more.items()} for i, row in enumerate(rows)]

    def rule(self, min_confidence: float | None = None, unknown: Any = None) -> DecisionRule:
        """The classifier's own, with its saved threshold unless another is given."""
        least = self.min_confidence_ if min_confidence is None else min_confidence
        return DecisionRule(least, unknown, **self._rule)

    def _run(self, given: Any, *outputs: str) -> list[np.ndarray]:
        texts, shapes = as_texts(given), {own.name: own.shape for own in self._head.get_outputs()}
        if "in_scope" in outputs and "in_scope" not in shapes:
            need = "single texts" if self.takes_pairs_ else "a classifier that is fitted again"
            raise InputError(f"in_scope needs {need}.")
        if texts and isinstance(texts[0], str) == self.takes_pairs_:
            wanted = "pairs of texts" if self.takes_pairs_ else "single texts"
            raise InputError(f"The classifier takes {wanted}.")
        found = [[np.zeros((0, *shapes[name][1:])) for name in outputs]]
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = texts[start : start + _TEXTS_AT_ONCE]
            part = list(map(cleaned, part)) if self._cleans else part
            features = {name: read(part) for name, read in self._readers.items()}
            found.append(self._head.run(outputs, features))
        return list(map(np.concatenate, zip(*found, strict=True)))


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not an export: {path} is missing.")
    try:
        fields = json.loads(path.read_bytes())
        is_ours, is_newer = fields["kind"] == "export", fields["format_version"] > FORMAT_VERSION
    except (ValueError, LookupError, TypeError, RecursionError):
        is_ours = False
    if not is_ours:
        raise InputError(f"{path} is damaged, or was not written by export.")
    if is_newer:
        raise InputError(
            f"{path} has format version {fields['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade metaprompter_jax."
        )
    return fields


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints a line of JSON for each text.")
    parser.add_argument("texts", nargs="*", help="Default: the lines of standard input.")
    parser.add_argument("--min_confidence", type=float, help="Give no label below it.")
    parser.add_argument("--top_k", type=int, default=0, help="Add the likeliest classes.")
    parser.add_argument("--scope", action="store_true", help="Add in_scope.")
    options = vars(parser.parse_intermixed_args())
    lines = (line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in sys.stdin.buffer)
    texts = iter(options.pop("texts") or lines)
    try:
        classifier = Classifier()
        while batch := list(itertools.islice(texts, 1 if os.isatty(0) else 256)):
            given = [text.split("\t", 1) for text in batch] if classifier.takes_pairs_ else batch
            print(*map(json.dumps, classifier.answer(given, **options)), sep="\n", flush=True)
    except InputError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:
        os._exit(141)  # The reader, such as `head`, has had enough.


if __name__ == "__main__":
    main()
