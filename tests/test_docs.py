import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas
import pytest

from metaprompter_jax import FewShotClassifier
from metaprompter_jax.cli.main import main
from metaprompter_jax.methods.verbalizers import Support
from metaprompter_jax.training.pools import load_pool
from tests import tiny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("experiments/*/README.md")]


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def follow(page):
    """Runs a page's `python` and `sh` blocks in order, and returns the names that they define."""
    names = {}
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                assert main(shlex.split(line)[1:]) == 0, line
    return names


@pytest.fixture
def clone(models, tmp_path, monkeypatch):
    """Works beside the demo's files, where tiny models' folders have the default models' names."""
    targets = {
        "metaprompter_jax/demo": ROOT / "metaprompter_jax/demo",
        "google-bert/bert-base-uncased": models["model"],
        "FacebookAI/roberta-base": models["model"],
        "sentence-transformers/all-mpnet-base-v2": models["sentence_model"],
        "intfloat/e5-base-v2": models["sentence_model"],
    }
    for name, target in targets.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).symlink_to(target)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_page_on_the_classifier(clone):
    names = follow("docs/classifier.md")
    assert list(names["classifier"].classes_) == ["billing", "damage", "delivery"]
    assert list(names["described"].classes_) == ["Q1", "Q2"]
    assert "tag_threshold" in names["tagger"].report_
    assert FewShotClassifier.load("classifier").report_["checked"] == 20
    assert (clone / "confusion.png").exists()


def test_the_page_on_files(clone):
    (clone / "tickets.csv").write_text(*snippets("docs/files.md", "csv"))
    follow("docs/files.md")
    routed = pandas.read_excel("routed.xlsx")
    assert list(routed["prediction"]) == list(routed["label"])


def test_the_page_on_deploying(clone, monkeypatch):
    texts, labels = tiny.corpus(4, ["animal", "fruit"])
    FewShotClassifier(model="none").fit(texts, labels).save("classifier")
    tiny.write_csv(clone / "pile.csv", *tiny.corpus(20, ["animal", "fruit"], 1), "text,topic")
    monkeypatch.syspath_prepend(clone)
    exported = follow("docs/deploying.md")["classifier"]
    assert list(exported.predict(texts)) == labels
    assert FewShotClassifier.load("student").score(texts, labels) == 1


@pytest.mark.slow
def test_the_page_on_similarity(clone):
    names = follow("docs/similarity.md")
    assert len(names["classifier"].explain(names["new"])[0]["substitutes1"]) == 5
    assert names["pet"].report_["steps"] == 4
    assert FewShotClassifier.load("classifier").similarity == "spearman"


def test_every_flag_in_a_documented_command_is_in_its_help(capsys):
    manual = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    commands = re.findall(r"^metaprompter ([a-z-]+) (.*)", manual, re.MULTILINE)
    assert len(commands) > 30
    for command, arguments in commands:
        assert main([command, "--help"]) == 0
        known = re.findall(r"--(?:\[no\])?(\w+)", capsys.readouterr().out)
        assert set(re.findall(r"--(\w+)", arguments)) <= set(known), arguments


@pytest.mark.slow
def test_the_page_on_extending(model, tmp_path, monkeypatch):
    module, usage, parts, usage_of_parts = snippets("docs/extending.md")
    (tmp_path / "my_parts.py").write_text(parts)
    (tmp_path / "neighbours.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    texts, labels = tiny.corpus()
    exec(usage + usage_of_parts, names := {"texts": texts, "labels": labels, "model": model})

    loaded = FewShotClassifier.load("classifier")
    assert loaded.method == names["Neighbours"](scale=20)
    np.testing.assert_allclose(
        *(c.predict_proba(texts) for c in (loaded, names["classifier"])), atol=1e-6
    )
    assert loaded.score(*tiny.corpus(seed=1)) > 0.8 and names["frozen"].accuracy > 0.8
    assert load_pool("pool").recipe.verbalizer == "neighbours:Neighbours"
    mine = load_pool("mine").pool
    tiny.assert_same_weights(mine, load_pool("the_same").pool)
    assert np.any(mine.update_params["values"]) and names["adapted"].score(texts, labels) > 0.8

    # A text with no class, as when one is left out, takes none of the probability.
    support = Support(np.eye(3), np.array([[1.0, 0], [0, 1], [0, 0]]), None, None)
    log_probs = loaded.method.log_probs(loaded.method.fit(support), np.eye(3)[2:])
    np.testing.assert_allclose(np.exp(log_probs), [[0.5, 0.5]], atol=1e-6)


@pytest.mark.slow
def test_the_figures_of_the_page_on_metaprompter(model, pool_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(
        zip(("texts", "labels"), tiny.corpus(), strict=True), model=model, pool=pool_folder
    )
    figures, _ = snippets("docs/metaprompter.md")  # The other downloads a dataset.
    exec(figures, names)
    assert len(list(tmp_path.glob("*.png"))) == 3
    points, means = names["task"].spaces["RepVerb"]
    assert np.mean((points @ means.T).argmax(axis=1) == names["task"].class_ids) > 0.8


@pytest.mark.parametrize("opens_a_run", [False, True])
@pytest.mark.slow
def test_the_notebook(model, pool_folder, opens_a_run):
    run = {"RUN": pool_folder, "DATA": {"train": tiny.corpus()}}
    parameters = {"MODEL": model} | (run if opens_a_run else {"RUN": None, "DATA": {}})
    cells = json.loads((ROOT / "experiments/notebooks/inspect.ipynb").read_bytes())["cells"]
    _, *code = (cell["source"] for cell in cells if cell["cell_type"] == "code")
    lines = (line.rstrip() for source in code for line in source if not line.startswith("%"))
    exec("\n".join(lines), names := parameters)
    assert names["cost"]["flops"] > 0 and names["losses"][-1] < names["losses"][0]
    np.testing.assert_allclose(names["by_class"].sum(axis=1), 1, atol=1e-5)
    assert len(names["explained"]["substitutes1"]) == 5


def test_every_link_between_pages_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page} links to {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, f"{page} links to {path}#{anchor}"
