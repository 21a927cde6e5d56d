"""The default models follow the examples' language. The texts are model-written."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import FewShotClassifier, load
from metaprompter_jax.cli.main import main
from metaprompter_jax.labelling import routes
from metaprompter_jax.models import sentence_model
from metaprompter_jax.settings import classifier as arguments
from metaprompter_jax.text.language import needs_multilingual
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

FILE = Path(__file__).with_name("korean.csv")
KOREAN, LABELS = zip(*list(csv.reader(FILE.read_text("utf-8").splitlines()))[1:], strict=True)
RUSSIAN = ["где моя посылка", "верните деньги", "не могу войти", "карта потеряна"]
GERMAN = ["Wo ist mein Paket", "Karte verloren", "Passwort vergessen", "Ich will mein Geld zurück"]
ENGLISH = ["refund", "hi", "lost card", "pls help", "ok", "cancel order", "pizza", "café menu"]
CODES = ["ERR 0x80004005", "12345", "SKU-99-A", ":)", "👍", "<br>"]


@given(st.lists(st.sampled_from([*ENGLISH, *CODES]), unique=True))
def test_short_english_and_codes_are_not_taken_for_another_language(texts):
    assert not needs_multilingual(texts)


@pytest.mark.parametrize(
    "texts", [KOREAN, RUSSIAN, GERMAN, list(zip(RUSSIAN, GERMAN, strict=True))]
)
def test_other_languages_are_recognised(texts):
    assert needs_multilingual(texts)


def test_a_mixture_needs_multilingual_models_and_a_stray_text_does_not():
    assert needs_multilingual([*ENGLISH, *GERMAN])
    assert not needs_multilingual([*ENGLISH, GERMAN[0]])


def test_the_suites_training_texts_get_their_language(raw_dir):
    files = sorted(raw_dir.glob("suite/*/train.csv"))
    if not files:
        pytest.skip("the suite is not here")
    for file in files:
        with file.open(encoding="utf-8", newline="") as lines:
            rows = list(csv.DictReader(lines))
        if "text" in rows[0]:
            texts = [row["text"] for row in rows]
            is_foreign = file.parent.name.endswith(("_ru", "_zh", "_de"))
            assert needs_multilingual(texts) == is_foreign, file
            assert needs_multilingual(texts[:: len(texts) // 10]) == is_foreign, file


@pytest.fixture
def loaded(models, monkeypatch, tmp_path):
    """The default encoders that are asked for. A tiny one stands in for each."""
    names, usual = [], sentence_model.load_sentence_model

    def load_tiny(name, *more, **options):
        names.extend([name] if str(name).startswith("sentence-transformers/") else [])
        return usual(models["sentence_model"], *more, **options)

    monkeypatch.setattr(sentence_model, "load_sentence_model", load_tiny)
    monkeypatch.chdir(tmp_path)
    return names


MULTILINGUAL = arguments.LANGUAGES["multilingual"].sentence
SMALL = {"preset": "fast", "model": "none"}


def test_fit_follows_the_examples_unless_it_is_told_otherwise(loaded):
    FewShotClassifier(preset="fast").fit(KOREAN, LABELS).save("saved")
    FewShotClassifier(**SMALL, language="english").fit(KOREAN, LABELS)
    FewShotClassifier(**SMALL).fit(*tiny.corpus(2))
    FewShotClassifier(**SMALL, language="multilingual").fit(*tiny.corpus(2))
    assert [name == MULTILINGUAL for name in loaded] == [True, False, False, True]
    assert load("saved").language == "auto"


def test_english_class_names_give_way_to_the_first_examples(loaded):
    classifier = FewShotClassifier.from_labels(sorted(set(LABELS)), **SMALL)
    classifier.min_confidence_ = 0.4
    assert classifier.partial_fit(KOREAN, LABELS).min_confidence_ == 0.4
    assert [name == MULTILINGUAL for name in loaded] == [False, True]


def test_the_commands_follow_the_texts(loaded, monkeypatch, capsys):
    Path("pile.jsonl").write_text("".join(json.dumps({"text": x}) + "\n" for x in KOREAN))
    assert main(["fit", f"--train={FILE}", "--output=saved", "--preset=fast"]) == 0
    assert main(["suggest", "--input=pile.jsonl", "--count=3"]) == 0
    FewShotClassifier().suggest(RUSSIAN, 1)
    assert loaded == [MULTILINGUAL] * 3

    pages, page = [], routes.Page
    monkeypatch.setattr(routes, "Page", lambda *x, **named: pages.append(x) or page(*x, **named))
    monkeypatch.setattr("metaprompter_jax.serving.process.run", lambda *_, **__: None)
    assert main(["label", f"--input={FILE}", "--output=labels.csv", "--port=0"]) == 0
    assert pages[0][1].language == "multilingual"
    assert "--language=multilingual" in capsys.readouterr().out
