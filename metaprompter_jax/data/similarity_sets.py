"""Parses WiC, SST-2 and SICK into `train`, `valid` and `test` splits, in file order."""

import collections
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from metaprompter_jax.data.similarity_files import read_file
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.detokenize import rejoin

WIC_LABELS = ("different", "same")
SST_LABELS = ("negative", "positive")
SICK_LABELS = ("contradiction", "entailment", "neutral")


class Split(NamedTuple):
    """What a classifier's `fit` takes: texts, pairs of texts or Word-in-Context rows."""

    inputs: list[Any]
    labels: list[str]


def load_wic(form: str = "v1.0", raw_dir: PathLike | None = None) -> dict[str, Split]:
    """Only `v1.0` has test labels. Its tokens are rejoined into ordinary text."""
    if form == "superglue":
        files = {"train": "wic/superglue/train.jsonl", "valid": "wic/superglue/val.jsonl"}
        return {split: _split(_parsed(f, raw_dir, _superglue_row)) for split, f in files.items()}
    if form != "v1.0":
        raise InputError(f"WiC's form is {listed(['v1.0', 'superglue'])}, not {form!r}.")
    splits = {}
    for split, name in (("train", "train"), ("valid", "dev"), ("test", "test")):
        rows = _parsed(f"wic/{name}/{name}.data.txt", raw_dir, _wic_row)
        labels = _parsed(f"wic/{name}/{name}.gold.txt", raw_dir, _wic_label)
        if len(rows) != len(labels):
            raise InputError(f"wic/{name} has {len(rows)} rows but {len(labels)} labels.")
        splits[split] = Split(rows, labels)
    return splits


def load_sst2(raw_dir: PathLike | None = None) -> dict[str, Split]:
    """Whole sentences, not GLUE's phrases. They stay tokenised, as the paper's authors had them."""
    return {
        split: _split(_parsed(f"sst2/stsa_binary_{name}.txt", raw_dir, _sst_row))
        for split, name in (("train", "train"), ("valid", "dev"), ("test", "test"))
    }


def load_sick(balanced: bool = False, raw_dir: PathLike | None = None) -> dict[str, Split]:
    """`balanced` keeps each class's first test rows, as many as the smallest class has."""
    rows = {
        split: _parsed(f"sick/SICK_{name}.txt", raw_dir, _sick_row, skip=1)
        for split, name in (("train", "train"), ("valid", "trial"), ("test", "test_annotated"))
    }
    if balanced:
        size = min(collections.Counter(label for _, label in rows["test"]).values())
        turns: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        rows["test"] = [row for row in rows["test"] if next(turns[row[1]]) < size]
    return {split: _split(own) for split, own in rows.items()}


def _parsed(
    file: str, raw_dir: PathLike | None, parse: Callable[[str], Any], skip: int = 0
) -> list[Any]:
    rows = []
    for number, line in enumerate(read_file(file, raw_dir).splitlines()[skip:], 1 + skip):
        try:
            if line.strip():
                rows.append(parse(line.decode("utf-8-sig")))
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{file}, line {number} is not in its publisher's format.") from error
    return rows


def _split(rows: list[tuple[Any, str]]) -> Split:
    return Split([item for item, _ in rows], [label for _, label in rows])


def _wic_row(line: str) -> dict[str, Any]:
    word, _, positions, *sentences = line.split("\t")
    row: dict[str, Any] = {"word": word}
    for side, position, tokens in zip("12", positions.split("-"), sentences, strict=True):
        sentence, spans = rejoin(tokens.split())
        start, end = spans[int(position)]
        row |= {f"sentence{side}": sentence, f"start{side}": start, f"end{side}": end}
    return row


def _wic_label(line: str) -> str:
    return WIC_LABELS[["F", "T"].index(line.strip())]


def _superglue_row(line: str) -> tuple[dict[str, Any], str]:
    row = json.loads(line)
    keys = ["word", *(f"{key}{side}" for side in "12" for key in ("sentence", "start", "end"))]
    return {key: row[key] for key in keys}, WIC_LABELS[row["label"]]


def _sst_row(line: str) -> tuple[str, str]:
    label, text = line.split(" ", 1)
    return text, SST_LABELS[["0", "1"].index(label)]


def _sick_row(line: str) -> tuple[tuple[str, str], str]:
    _, premise, hypothesis, _, label = line.split("\t")
    return (premise, hypothesis), SICK_LABELS[SICK_LABELS.index(label.lower())]
