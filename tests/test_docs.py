import json
import re
from pathlib import Path

import numpy as np

from metaprompter_jax import FewShotClassifier
from metaprompter_jax.methods.verbalizers import Support
from metaprompter_jax.training.pools import load_pool
from tests import tiny

ROOT = Path(__file__).parents[1]


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_page_on_a_new_verbalizer(model, tmp_path, monkeypatch):
    module, usage = snippets("docs/new-verbalizer.md")
    (tmp_path / "neighbours.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    texts, labels = tiny.corpus()
    exec(usage, names := {"texts": texts, "labels": labels, "model": model})

    loaded = FewShotClassifier.load("classifier")
    assert loaded.method == names["Neighbours"](scale=20)
    np.testing.assert_allclose(
        *(c.predict_proba(texts) for c in (loaded, names["classifier"])), atol=1e-6
    )
    assert loaded.score(*tiny.corpus(seed=1)) > 0.8 and names["frozen"].accuracy > 0.8
    assert load_pool("pool").recipe.verbalizer == "neighbours:Neighbours"

    # A text with no class, as when one is left out, takes none of the probability.
    support = Support(np.eye(3), np.array([[1.0, 0], [0, 1], [0, 0]]), None, None)
    log_probs = loaded.method.log_probs(loaded.method.fit(support), np.eye(3)[2:])
    np.testing.assert_allclose(np.exp(log_probs), [[0.5, 0.5]], atol=1e-6)


def test_the_figures_of_the_page_on_baselines(model, pool_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(
        zip(("texts", "labels"), tiny.corpus(), strict=True), model=model, pool=pool_folder
    )
    exec(*snippets("docs/baselines.md"), names)
    assert len(list(tmp_path.glob("*.png"))) == 3
    points, means = names["task"].spaces["RepVerb"]
    assert np.mean((points @ means.T).argmax(axis=1) == names["task"].class_ids) > 0.8


def test_the_notebook(model):
    cells = json.loads((ROOT / "experiments/notebooks/inspect.ipynb").read_bytes())["cells"]
    _, *code = (cell["source"] for cell in cells if cell["cell_type"] == "code")
    lines = (line.rstrip() for source in code for line in source if not line.startswith("%"))
    exec("\n".join(lines), names := {"MODEL": model})
    assert names["cost"]["flops"] > 0 and names["losses"][-1] < names["losses"][0]
    np.testing.assert_allclose(names["by_class"].sum(axis=1), 1, atol=1e-5)
    assert len(names["explained"]["substitutes1"]) == 5


def test_every_link_between_pages_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
