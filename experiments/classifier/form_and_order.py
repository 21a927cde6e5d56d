"""Tasks whose classes are a request's form, or steps on a scale, from other labels' datasets."""

import io
import tarfile
import zipfile
from collections.abc import Mapping

import numpy as np

from metaprompter_jax.data.downloads import Download, kept_download
from metaprompter_jax.data.examples import Examples, Label

# Hutto and Gilbert (2014) had 20 people rate each text from -4 to 4. This release has their files.
_VADER = Download(
    "https://files.pythonhosted.org/packages/ab/3c/"
    "8c63fad2e90fb7f60fb2a15d91edcef2659ba5fe18b728a59087f7a412e0/vaderSentiment-0.5.zip",
    "5d97c37f3ef6e24eef331122e055dbedafeb6a56abfce0608b326701116ea49a",
)
_RATINGS = "vaderSentiment-0.5/additional_resources/hutto_ICWSM_2014.tar.gz"

# For each task: its file, and a label for each mean rating once it is rounded and held to ±2.
GRADES: dict[str, tuple[str, list[Label]]] = {
    "review_grades": (
        "amazonReviewSnippets",
        ["very negative", "negative", "neutral", "positive", "very positive"],
    ),
    "tweet_stars": ("tweets", ["1", "2", "3", "4", "5"]),
}
# For each task: the task whose intents it regroups, and the action that a word of an intent names.
ACTIONS = {
    "hwu64_action": (
        "hwu64",
        {"query": "query", "set": "set", "createoradd": "set", "remove": "remove"},
    ),
    "mtop_action": ("mtop_intent_en", {x: x for x in ("get", "create", "update", "delete")}),
}


def by_action(intents: Examples, actions: Mapping[str, str]) -> Examples:
    """Labels each request by its intent's action alone, and drops those that have none."""
    named = [[actions[x] for x in str(label).split() if x in actions] for label in intents.labels]
    rows = [row for row, words in enumerate(named) if words]
    return Examples([intents.texts[row] for row in rows], [named[row][0] for row in rows])


def graded(name: str) -> Examples:
    """Reads a task's distinct texts, each with the grade that is nearest to its mean rating."""
    file, grades = GRADES[name]
    with (
        zipfile.ZipFile(io.BytesIO(kept_download(_VADER, _VADER.name))) as release,
        tarfile.open(fileobj=release.open(_RATINGS)) as archive,
    ):
        member = archive.extractfile(f"hutto_ICWSM_2014/{file}_GroundTruth.txt")
        assert member is not None
        rows = [line.decode().strip().split("\t") for line in member]
    ratings = {text: float(rating) for _, rating, text in rows}
    steps = np.digitize([*ratings.values()], [-1.5, -0.5, 0.5, 1.5])
    return Examples([*ratings], [grades[step] for step in steps])
