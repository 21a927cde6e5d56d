"""Writes this folder's records from release 0.1.0 (commit 54e13a7), which later code must match.

It reads that release's internals, so it runs only there. To add a record, copy this folder into
a checkout of that commit, and run in the checkout's root:

    rm -r tests/release/{surface.json,predictions.json,programs,saved}
    python -m tests.release.record

Then copy back only what is new.
"""

import contextlib
import dataclasses
import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path

import metaprompter_jax as mp
from tests.release import predictions
from tests.release.surface import ROOT, find, flags_of, parameters

HERE = Path(__file__).resolve().parent
# What the README, the docs and the notebook name or call stable, beside the exports.
DOCUMENTED = {
    "data.builders": "FewShotText Wic Sst2 Sick",
    "data.datasets": "load_dataset",
    "data.similarity_sets": "load_wic load_sst2 load_sick",
    "features.forward": "mask_features packed_batches",
    "methods.maml": "inner_step support_loss",
    "methods.pool": "attention",
    "methods.similarity": "unit cosine pruned_cosine spearman",
    "methods.soft_verbalizers": "Warp ProtoVerb",
    "methods.verbalizers": "Verbalizer RepVerb",
    "plots.confusion": "plot_confusion",
    "plots.dimensions": "plot_dimension",
    "plots.embeddings": "plot_embeddings",
    "plots.learning_curve": "plot_learning_curve",
    "plots.pool": "plot_attention plot_cosines",
    "training.inspection": "embed_task inspect_pool",
    "training.workbench": "Workbench",
}


def signatures():
    paths = [f":{name}" for name in mp.__all__ if name not in ("InputError", "Notice")]
    paths += [f"{home}:{name}" for home, names in DOCUMENTED.items() for name in names.split()]
    for path in paths:
        yield path, parameters(find(path))
        if inspect.isclass(kind := find(path)):
            for name, member in inspect.getmembers(kind, inspect.isroutine):
                home = getattr(member, "__module__", None) or ""
                # No page names `take`, which only the package calls.
                if name[0] != "_" and name != "take" and home.startswith("metaprompter_jax"):
                    yield f"{path}.{name}", parameters(member)


def keywords():
    """A valid value for each keyword that a `**` parameter took."""
    from metaprompter_jax import settings as s

    def values(*groups):
        own = {field.name: field.default for group in groups for field in dataclasses.fields(group)}
        return own | {"text_column": "text", "text_pair_column": None, "label_column": "label"}

    common, small = (s.Recipe, s.Episodes, s.FileFormat), {"ways": 2, "shots": 2, "queries": 2}
    frozen = s.preset_defaults({"preset": "frozen"})
    return {
        ":meta_train": values(*common, s.Schedule, s.Running, s.Precision, s.Caching) | small,
        ":meta_test": values(*common, s.Trial, s.Precision, s.Caching) | small,
        "training.workbench:Workbench": values(*common, s.Schedule, s.Precision) | small,
        "training.inspection:embed_task": values(*common) | small | frozen,
        ":FewShotClassifier.from_labels": mp.FewShotClassifier().get_params(),
    }


def surface():
    from metaprompter_jax.cli.main import COMMANDS
    from metaprompter_jax.training.inspection import EmbeddedTask, PoolByTopic
    from metaprompter_jax.training.loop import TrainingResult
    from metaprompter_jax.training.testing import MetaTestResult

    builders = [f"data.builders:{name}" for name in DOCUMENTED["data.builders"].split()]
    results = {"meta_train": TrainingResult, "meta_test": MetaTestResult}
    results |= {"embed_task": EmbeddedTask, "inspect_pool": PoolByTopic}
    return {
        "exports": {"names": mp.__all__},
        "signatures": dict(signatures()),
        "keywords": keywords(),
        "results": {name: list(kind.__annotations__) for name, kind in results.items()},
        "configs": {path: list(find(path).builder_configs) for path in builders},
        "flags": {command: flags_of(command) for command in COMMANDS},
    }


def copy_programs(folder):
    folder.mkdir()
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for n, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)):
            (folder / f"{page.stem.lower()}-{n + 1}.txt").write_text(code)
    cells = json.loads((ROOT / "experiments/notebooks/inspect.ipynb").read_bytes())["cells"]
    # The first cell only names the model, which the test chooses.
    _, *code = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    (folder / "notebook.txt").write_text(re.sub(r"(?m)^%.*\n", "", "\n\n".join(code)) + "\n")


def train_pool(folder):
    """One step with no inner loop, then two with one. Few prompts keep the folders small."""
    plan = {"steps": 3, "warm_up": 0.5, "validate_every": 0, "prompts": 2}
    tasks = {"ways": 3, "shots": 2, "queries": 2, "cache_disk_gb": 0}
    data = {"train": predictions.TRAIN, "model": predictions.MODEL}
    mp.meta_train(output=folder, **data, **plan, **tasks)


def write(name, record):
    """One line for each entry of each section."""

    def section(entries):
        return ",\n".join(f" {json.dumps(key)}: {json.dumps(own)}" for key, own in entries.items())

    parts = (f'"{title}": {{\n{section(entries)}\n}}' for title, entries in record.items())
    with open(HERE / name, "x") as file:
        file.write("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    write("surface.json", surface())
    copy_programs(HERE / "programs")
    # The pool gets a relative path, because a classifier stores the path that it was given.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        train_pool("pool")
        (predictions.SAVED / "pool").mkdir(parents=True)
        for file in Path("pool").glob("pool*"):
            shutil.copy(file, predictions.SAVED / "pool")
        for name, classifier in predictions.fit_autos("pool"):
            classifier.save(predictions.SAVED / name)
    write("predictions.json", {name: part() for name, part in predictions.PARTS.items()})
