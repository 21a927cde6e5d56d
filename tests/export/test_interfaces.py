"""Python, the command, the server and an export give one answer, however a text is spelled."""

import json
import subprocess
import sys
import unicodedata

import pytest
from fastapi.testclient import TestClient
from hypothesis import example, given, settings
from hypothesis import strategies as st

from metaprompter_jax import FewShotClassifier
from metaprompter_jax.cli.main import main
from metaprompter_jax.deploy.runtime import Classifier
from metaprompter_jax.serving.service import Service
from metaprompter_jax.serving.settings import ServerSettings
from tests.export.test_export import TEXTS, fitted_with_everything

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice"),
]

WORDS = ["cat", "GOLF", "café", "cafe\u0301", "한글", "\u212b", "😀", "\ud83d", "[MASK]", "</s>"]
MARKS = [
    " ",
    "\xa0",
    "\ufeff",
    "\u200b",
    "\u2028",
    "\x00",
    "\t",
    "\n",
    "\r\n",
    "<p>",
    "&nbsp;",
    "> ",
]
ODD = st.lists(st.sampled_from(WORDS + MARKS), max_size=8).map("".join)


@pytest.fixture(scope="module")
def job(models, tmp_path_factory):
    # The tiny tokenizer drops accents, so it is the n-grams that tell spellings apart.
    folder, texts = (
        tmp_path_factory.mktemp("job"),
        [f"{x} café 한글" for x in TEXTS[:9]] + TEXTS[9:],
    )
    classifier = fitted_with_everything(FewShotClassifier(**models, clean=True), texts)
    classifier.save(folder / "saved")
    classifier.export(folder / "export")
    (service := Service(ServerSettings())).start(classifier, "id")
    with TestClient(service.app) as client:
        yield folder, classifier, client


def assert_same(rows, expected):
    assert [row["prediction"] for row in rows] == [row["prediction"] for row in expected]
    confidences = [row["confidence"] for row in expected]
    assert [row["confidence"] for row in rows] == pytest.approx(confidences, abs=1e-4)


@settings(max_examples=8)
@example([("cafe\u0301\xa0", "\ufeff"), (unicodedata.normalize("NFD", "한글"), "\ud83d")])
@given(st.lists(st.tuples(ODD, ODD), min_size=8, max_size=8))
def test_the_four_interfaces_agree_on_odd_texts(job, sides):
    (folder, classifier, client), texts = job, [f"{left}dog{right}" for left, right in sides]
    expected = classifier.answer([unicodedata.normalize("NFC", text) for text in texts])
    assert_same(classifier.answer(texts), expected)
    assert_same(Classifier(folder / "export").answer(texts), expected)

    body, headers = json.dumps({"texts": texts}), {"Content-Type": "application/json"}
    assert_same(
        client.post("/predict", content=body, headers=headers).json()["predictions"], expected
    )

    given, output = folder / "in.jsonl", folder / "out.json"
    given.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    flags = [f"--classifier={folder / 'saved'}", f"--input={given}", f"--output={output}"]
    assert main(["predict", *flags]) == 0
    assert_same(json.loads(output.read_bytes()), expected)

    rows = [row for row, text in enumerate(texts) if "\n" not in text]
    lines = "".join(f"{texts[row]}\n" for row in rows).encode(errors="replace")
    printed = subprocess.check_output([sys.executable, folder / "export/predict.py"], input=lines)
    assert_same(list(map(json.loads, printed.splitlines())), [expected[row] for row in rows])
