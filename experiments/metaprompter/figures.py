"""The poster's three figures.

    python -m experiments.metaprompter.figures --raw_dir=DATA

t-SNE shows the first 5-shot test task on the frozen model. The other two show the pool that Table 2
trains, on its training classes.
"""

from pathlib import Path

from experiments import binary
from experiments.metaprompter import runs, tasks
from experiments.metaprompter.baselines import VERBALIZERS
from experiments.metaprompter.datasets import SETTINGS
from metaprompter_jax.data.episodes import thinned
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features.verbalizer_factory import build_verbalizer
from metaprompter_jax.plots.embeddings import plot_embeddings
from metaprompter_jax.plots.pool import plot_attention, plot_cosines
from metaprompter_jax.training.inspection import embed_task, inspect_pool
from metaprompter_jax.training.splits import Data

DATASET = tasks.define_dataset("reuters")


def as_data(examples: Examples) -> Data:
    return [(part.texts, part.labels) for part in examples.datasets]


def draw_embeddings(examples: Examples, path: Path) -> None:
    verbalizers = {
        name: build_verbalizer(tasks.recipe({"preset": "frozen", **VERBALIZERS[name]}))
        for name in ("WARP", "ProtoVerb", "RepVerb")
    }
    task = embed_task(
        verbalizers, as_data(examples), tasks.MODEL.value, **SETTINGS.get(DATASET.value, {})
    )
    plot_embeddings(*task).savefig(path)


def main() -> None:
    name = DATASET.value
    folder = Path(binary.OUTPUT.value or binary.RESULTS)
    folder.mkdir(parents=True, exist_ok=True)
    splits = tasks.splits(name)
    draw_embeddings(splits["test"], folder / f"{runs.file_name(name)}_tsne.png")
    examples = thinned(splits["train"], 20, seed=0)
    words = runs.label_words(name) or {}
    train_words = {label: words[label] for label in examples.classes if label in words}
    pool = runs.trained(name, int(runs.SEEDS.value[0]), {})
    usage = inspect_pool(pool, as_data(examples), train_words)
    plot_attention(usage.attention, usage.topics).savefig(
        folder / f"{runs.file_name(name)}_attention.png"
    )
    plot_cosines(usage.cosines, usage.topics).savefig(
        folder / f"{runs.file_name(name)}_cosines.png"
    )
    print(f"Wrote three pictures to {folder}")


if __name__ == "__main__":
    binary.run(main)
