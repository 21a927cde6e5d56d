"""Where each task of the benchmark is published, and how its files become rows."""

import csv
import functools
import io
import json
import re
import zipfile
from collections.abc import Callable
from typing import NamedTuple

from metaprompter_jax.data.catalog import GITHUB

Row = tuple[str, ...]
"""A text, or a pair of texts, and then its label. A bar joins tags."""
Parts = dict[str, list[Row]]
"""The rows in their published order: `train` and `test`, or `all` where there is no split."""
Get = Callable[[str], bytes]
"""Downloads an address."""

# The makers' own files.
_TWEETEVAL = f"{GITHUB}/cardiffnlp/tweeteval"
_TWEETS = f"{_TWEETEVAL}/8df207ad6fcdab017000ad5196f797cd21f9a30f/datasets"
_SENTIMENT = f"{_TWEETEVAL}/3eb5e91dd5070b5a5931df4e70cbab5978e3c50c/datasets/sentiment"
_SMS = "https://archive.ics.uci.edu/static/public/228/sms+spam+collection.zip"
_SIB = f"{GITHUB}/dadelani/sib-200/e7a172159963fd28c65f1ea53a0cea931bd08719/data/annotated"
_XSID = f"{GITHUB}/mainlp/xsid/362a48e618997d206dfd9d3856acb33e5f47017e/data/xSID-0.7"
_NLBSE = f"{GITHUB}/nlbse2024/issue-report-classification"
_ISSUES = {
    "train": f"{_NLBSE}/4fc95d4bf62ec3e0444a6f58ce965b3b35286b4a/data/issues_train.csv",
    "test": f"{_NLBSE}/61e83dbf459ff14e4ba8ffe0aedc3c2030887166/issues_test.csv",
}
_HINT3_V1 = f"{GITHUB}/hellohaptik/HINT3/5f83b153497ba14910b53c25125d371c0c8b9b9f/dataset"
_HINT3_V2 = f"{GITHUB}/hellohaptik/HINT3/9d6b72d8cfd2665c495dc2c300c307f2a69e2f3e/dataset/v2"
_GOOGLE = f"{GITHUB}/google-research/google-research"
_EMOTIONS = f"{_GOOGLE}/018cbe7892d848bc871d482fd2868089037e375f/goemotions/data/emotions.txt"
_COMMENTS = {
    "train": f"{_GOOGLE}/2adf640a14f11025ae5a9d0ec493b78530d276d3/goemotions/data/train.tsv",
    "test": f"{_GOOGLE}/b91598b43297db06cca27a29fe2d0442dffea029/goemotions/data/test.tsv",
}
_POLYAI = f"{GITHUB}/PolyAI-LDN/task-specific-datasets"
_HOTEL_FOLDS = {
    fold: f"{_POLYAI}/{commit}/nlupp/data/hotels/fold{fold}.json"
    for commit, folds in {
        "452c61c86596b4865bf71327d689dc1822ee3a92": (0, 2, 5, 6, 10, 14),
        "28bf72e4fa3f714df869fa3d1fddac06738a6ce8": (1, 11, 12, 15, 16, 18, 19),
        "c8cfb29e7450d43b845108d4580f74106ec37a1f": (3, 4, 7, 8, 9, 13, 17),
    }.items()
    for fold in folds
}

# Other people's copies, subsets and splits, on which the figures were measured.
_SUBJ = f"{GITHUB}/harvardnlp/sent-conv-torch/656a7ea29de3409aca87bb17935cf93c537527fa/data"
_RTE = f"{GITHUB}/Ji-Yishan/MIEC-FYP/9a8973a53efd0f84567151e98de4d3885a655cdf/RTE"
_LIFELONG = f"{GITHUB}/INK-USC/Lifelong-ICL/8b0d36b5258816f649d1e44fb14e7140d1015fbc/data"
_MTOP = f"{GITHUB}/jpzambranoleon/Cluster-Swarm/54583c53ec7c3899803e00b98a07be3ca1743baa/datasets"
_HWU = f"{GITHUB}/jianguoz/Few-Shot-Intent-Detection/e8b107dee13eb81ac1414ce83f0aa0fa87abce99"
_BBC = (
    "https://github.com/Podginator/Dissertation_final"
    "/archive/5211418394422af9b2831984cc9c58df925a813a.zip"
)

_SPLITS = ("train", "test")


def _subj(get: Get) -> Parts:
    labels = {"0": "subjective", "1": "objective"}
    return {"all": [(line[2:], labels[line[0]]) for line in _lines(get(f"{_SUBJ}/subj.all"))]}


def _tweets(folder: str, labels: tuple[str, ...], get: Get, train: str = "train") -> Parts:
    def read(split: str) -> list[Row]:
        texts = get(f"{folder}/{split}_text.txt")
        # Some tweets spell out these two characters' codes.
        texts = texts.replace(rb"\u2019", b"'").replace(rb"\u002c", b",")
        ids = _lines(get(f"{folder}/{split}_labels.txt"))
        return [(text, labels[int(i)]) for text, i in zip(_lines(texts), ids, strict=True)]

    return {"train": read(train), "test": read("test")}


def _sms(get: Get) -> Parts:
    lines = _lines(zipfile.ZipFile(io.BytesIO(get(_SMS))).read("SMSSpamCollection"))
    return {"all": [(text, label) for label, text in (line.split("\t", 1) for line in lines)]}


def _rte(get: Get) -> Parts:
    labels = {"0": "entailment", "1": "not entailment"}
    return {
        part: [
            (premise, hypothesis, labels[label])
            for premise, hypothesis, label, _ in _cells(get(f"{_RTE}/{split}.tsv"), "\t")[1:]
        ]
        for part, split in (("train", "train"), ("test", "dev"))
    }


def _sib(language: str, get: Get) -> Parts:
    tables = {part: _cells(get(f"{_SIB}/{language}/{part}.tsv"), "\t")[1:] for part in _SPLITS}
    return {part: [(text, topic) for _, topic, text in rows] for part, rows in tables.items()}


def _lifelong(folder: str, get: Get) -> Parts:
    files = ["test", *(f"train_{seed}" for seed in range(5))]
    rows = [row for file in files for row in _objects(get(f"{_LIFELONG}/{folder}/{file}.jsonl"))]
    return {"all": [(f"{row['title']} {row['content'].strip()}", row["label"]) for row in rows]}


def _bbc(get: Get) -> Parts:
    archive = zipfile.ZipFile(io.BytesIO(get(_BBC)))
    paths = (re.fullmatch(r"[^/]+/bbc/(\w+)/\d+\.txt", name) for name in archive.namelist())
    articles = [(_decoded(archive.read(path[0])), path[1]) for path in paths if path]
    return {"all": [(text.replace("\r\n", "\n"), topic) for text, topic in articles]}


def _issues(get: Get) -> Parts:
    return {
        part: [(f"{title}\n\n{body}", label) for _, _, label, title, body in _cells(get(url))[1:]]
        for part, url in _ISSUES.items()
    }


def _hwu(get: Get) -> Parts:
    def read(part: str) -> list[Row]:
        folder = f"{_HWU}/Datasets/HWU64/{part}"
        texts, labels = _lines(get(f"{folder}/seq.in")), _lines(get(f"{folder}/label"))
        return list(zip(texts, map(_words, labels), strict=True))

    return {part: read(part) for part in (*_SPLITS, "train_5", "train_10")}


def _mtop(get: Get) -> Parts:
    return {
        part: [(row["input"], row["label"]) for row in _objects(get(f"{_MTOP}/mtop_intent/{file}"))]
        for part, file in (("train", "large.jsonl"), ("test", "small.jsonl"))
    }


def _hint3(shop: str, train_folder: str, get: Get) -> Parts:
    return {
        part: [
            (text, "oos" if label == "NO_NODES_DETECTED" else _words(label))
            for text, label in _cells(get(f"{folder}/{part}/{shop}_{part}.csv"))[1:]
        ]
        for part, folder in (("train", train_folder), ("test", _HINT3_V2))
    }


def _xsid(get: Get) -> Parts:
    def read(split: str) -> list[Row]:
        conll = _decoded(get(f"{_XSID}/de.{split}.conll"))
        requests = re.findall(r"^# text = (.*)\n# intent = (.*)", conll, re.MULTILINE)
        return [(text, _words(intent)) for text, intent in requests]

    return {"train": read("valid"), "test": read("test")}


def _goemotions(get: Get) -> Parts:
    names = _decoded(get(_EMOTIONS)).split()
    return {
        part: [
            (text, "|".join(names[int(i)] for i in ids.split(",")))
            for text, ids, _ in _cells(get(url), "\t")
        ]
        for part, url in _COMMENTS.items()
    }


def _hotels(get: Get) -> Parts:
    return {
        part: [
            (row["text"], "|".join(sorted(map(_words, row.get("intents", [])))))
            for fold in folds
            for row in json.loads(get(_HOTEL_FOLDS[fold]))
        ]
        for part, folds in (("train", range(10)), ("test", range(10, 20)))
    }


def _decoded(data: bytes) -> str:
    # Subj is in Latin-1, and the BBC's articles mix it with UTF-8.
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _lines(data: bytes) -> list[str]:
    """Splits at line feeds only, since the texts hold Unicode's other line breaks."""
    return _decoded(data).removesuffix("\n").split("\n")


def _objects(data: bytes) -> list[dict[str, str]]:
    return [json.loads(line) for line in _lines(data)]


def _cells(data: bytes, separator: str = ",") -> list[list[str]]:
    # An issue with a pasted log may pass the default limit.
    csv.field_size_limit(max(csv.field_size_limit(), len(data)))
    return list(filter(None, csv.reader(io.StringIO(_decoded(data), ""), delimiter=separator)))


def _words(label: str) -> str:
    """Spells a label such as `PlayMusic` or `alarm/set_alarm` as lower-case words."""
    return re.sub(r"[_/]|(?<=[a-z])(?=[A-Z])", " ", label).lower()


class Source(NamedTuple):
    read: Callable[[Get], Parts]
    test: int = 2000
    """The most test rows. Where there is no published split, these are split off."""


SOURCES = {
    "subj": Source(_subj),
    "tweet_emotion": Source(
        functools.partial(_tweets, f"{_TWEETS}/emotion", ("anger", "joy", "optimism", "sadness"))
    ),
    "tweet_irony": Source(functools.partial(_tweets, f"{_TWEETS}/irony", ("non irony", "irony"))),
    "tweet_sentiment": Source(
        functools.partial(_tweets, _SENTIMENT, ("negative", "neutral", "positive"), train="val")
    ),
    "sms_spam": Source(_sms, test=1719),
    "rte": Source(_rte),
    "sib200_en": Source(functools.partial(_sib, "eng_Latn")),
    "sib200_ru": Source(functools.partial(_sib, "rus_Cyrl")),
    "sib200_zh": Source(functools.partial(_sib, "zho_Hans")),
    "yahoo": Source(functools.partial(_lifelong, "yahoo_answers_topics"), test=550),
    "dbpedia": Source(functools.partial(_lifelong, "dbpedia_14"), test=750),
    "bbc": Source(_bbc, test=400),
    "nlbse24_issues": Source(_issues, test=400),
    "hwu64": Source(_hwu),
    "mtop_intent_en": Source(_mtop),
    "hint3_curekart": Source(functools.partial(_hint3, "curekart", _HINT3_V2)),
    "hint3_sofmattress": Source(functools.partial(_hint3, "sofmattress", _HINT3_V1)),
    "xsid_de": Source(_xsid),
    "goemotions": Source(_goemotions),
    "nlupp_hotels": Source(_hotels),
}
