"""Finds and parses WiC, SST-2 and SICK into `train`, `valid` and `test` splits, in file order."""

import collections
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metaprompter_jax.data.catalog import GITHUB
from metaprompter_jax.data.downloads import Download, Parsed, kept_download, parse_lines
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.storage.folders import PathLike

WIC_LABELS = ("different", "same")
SST_LABELS = ("negative", "positive")
SICK_LABELS = ("contradiction", "entailment", "neutral")
_SPLIT_NAMES = {"train": "train", "valid": "dev", "test": "test"}  # In WiC's and SST-2's files.

_SST = f"{GITHUB}/toriving/Sentiment-analysis/191d350cb166bb93f49809d64c9b34602b5e9cbc/data"
_SICK = f"{GITHUB}/brmson/dataset-sts/e1d3375f5b3bc24f21aa4e46f96eb379e9fc1081/data/sts/sick2014"
_SST_FILES = {
    "stsa_binary_train.txt": "71c04bcc41291fa47454dd670df701b14ee9249156babeaac404cfe2c8d74338",
    "stsa_binary_dev.txt": "02fedc82855dbdcabe82c65ed1af6c6570788eaac51073cdb35ee8c7784426d1",
    "stsa_binary_test.txt": "6a80dc9b9a0db2d3b37f2f809304febad31c90ab67a5b4157b7d9f881c53ef5b",
}
_SICK_FILES = {
    "SICK_train.txt": "266cf8047149bd1d68138dd30439f3122bff30069740ac6705bb6197d9f1b48e",
    "SICK_trial.txt": "5a88cfb62f8c6bd2a3cce0f2421ba2cb8c2be5ab4a800f6f01e2c64aafb7db56",
    "SICK_test_annotated.txt": "2b8aa806658d6fc23c6824c83776c2d4fee7556000817b5ec0f982861413b7d0",
}


# By the file, or for an archive the folder, under `raw_dir` that each one supplies.
DOWNLOADS = {
    "wic/superglue/": Download(
        "https://dl.fbaipublicfiles.com/glue/superglue/data/v2/WiC.zip",
        "ee7e67f4ae9eafbf533780faa198e62167f3cda54256cdf261877be3c0e90900",
    ),
    "wic/": Download(
        "https://pilehvar.github.io/wic/package/WiC_dataset.zip",
        "f1a2fb67d903c5b9b1180f1035d4228f7c0254e8f5f868d556235457046bd4b2",
    ),
    **{f"sst2/{file}": Download(f"{_SST}/{file}", sha256) for file, sha256 in _SST_FILES.items()},
    **{f"sick/{file}": Download(f"{_SICK}/{file}", sha256) for file, sha256 in _SICK_FILES.items()},
}


def _read_file(file: str, raw_dir: PathLike | None) -> bytes:
    """Reads a file from under `raw_dir`, or else from a download that is checked and kept."""
    if raw_dir is not None:
        if not (path := Path(raw_dir, file)).is_file():
            raise InputError(f"raw_dir has no {file}: {path} is missing.")
        return path.read_bytes()
    prefix = next(prefix for prefix in DOWNLOADS if file.startswith(prefix))
    data = kept_download(DOWNLOADS[prefix], file)
    if prefix == file:
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        wanted = "/" + file.removeprefix(prefix)
        return archive.read(
            next(name for name in archive.namelist() if f"/{name}".endswith(wanted))
        )


class Split(NamedTuple):
    """What a classifier's `fit` takes: texts, pairs of texts or Word-in-Context rows."""

    inputs: list[Any]
    labels: list[str]


def load_wic(form: str = "v1.0", raw_dir: PathLike | None = None) -> dict[str, Split]:
    """Loads Word-in-Context. Only `v1.0` has test labels, and its tokens are rejoined as text."""
    if form == "superglue":
        files = {"train": "wic/superglue/train.jsonl", "valid": "wic/superglue/val.jsonl"}
        return {split: _split(_parsed(f, raw_dir, _superglue_row)) for split, f in files.items()}
    if form != "v1.0":
        raise InputError(f"WiC's form is {listed(['v1.0', 'superglue'])}, not {form!r}.")
    splits = {}
    for split, name in _SPLIT_NAMES.items():
        rows = _parsed(f"wic/{name}/{name}.data.txt", raw_dir, _wic_row)
        labels = _parsed(f"wic/{name}/{name}.gold.txt", raw_dir, _wic_label)
        if len(rows) != len(labels):
            raise InputError(f"wic/{name} has {len(rows)} rows but {len(labels)} labels.")
        splits[split] = Split(rows, labels)
    return splits


def load_sst2(raw_dir: PathLike | None = None) -> dict[str, Split]:
    """Loads SST-2's whole sentences, not GLUE's phrases. They stay tokenised, as in the paper."""
    return {
        split: _split(_parsed(f"sst2/stsa_binary_{name}.txt", raw_dir, _sst_row))
        for split, name in _SPLIT_NAMES.items()
    }


def load_sick(balanced: bool = False, raw_dir: PathLike | None = None) -> dict[str, Split]:
    """Loads SICK. `balanced` keeps as many of each class's first test rows as the smallest has."""
    rows = {
        split: _parsed(f"sick/SICK_{name}.txt", raw_dir, _sick_row, skip=1)
        for split, name in (("train", "train"), ("valid", "trial"), ("test", "test_annotated"))
    }
    if balanced:
        size = min(collections.Counter(label for _, label in rows["test"]).values())
        turns: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        rows["test"] = [row for row in rows["test"] if next(turns[row[1]]) < size]
    return {split: _split(split_rows) for split, split_rows in rows.items()}


def _parsed(
    file: str, raw_dir: PathLike | None, parse: Callable[[str], Parsed], skip: int = 0
) -> list[Parsed]:
    return parse_lines(_read_file(file, raw_dir), parse, file, "in its publisher's format", skip)


def _split(rows: list[tuple[Any, str]]) -> Split:
    return Split([item for item, _ in rows], [label for _, label in rows])


_JOINS_LEFT = re.compile(r"[-.,;:!?)\]%”’]|n['’]t|['’](s|re|ve|ll|d|m)", re.IGNORECASE)  # noqa: RUF001
_JOINS_RIGHT = re.compile(r"[-(\[$#`“‘]")  # noqa: RUF001
_QUOTES = ("'", '"')


def rejoin(tokens: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
    """Returns the sentence as a person would write it, and each token's span in it."""
    text, spans, attached = "", [], True
    opened: set[str] = set()
    for index, token in enumerate(tokens):
        left, right = bool(_JOINS_LEFT.fullmatch(token)), bool(_JOINS_RIGHT.fullmatch(token))
        if token == "`":
            opened.add("'")
        elif token in _QUOTES:
            # With no partner to come, an apostrophe is a plural's, as in "the boys' room".
            right = token not in opened and token in tokens[index + 1 :]
            left = not right
            opened = opened | {token} if right else opened - {token}
        if not (left or attached):
            text += " "
        spans.append((len(text), len(text) + len(token)))
        text += token
        attached = right
    return text, spans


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
