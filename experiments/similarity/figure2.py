"""Similarity Prompting's Figure 2: the dominant dimension's values on the three tasks.

    python -m experiments.similarity.figure2 --raw_dir=DATA

The picture is written beside the JSON file. Each draw takes 1,200 prompts from each test set.
"""

from typing import Any

import numpy as np

from experiments import binary
from experiments.similarity.paper import TEMPLATES, VARIANCE_RATIOS
from experiments.similarity.sets import dataset
from experiments.similarity.study import DRAWS, embedder, only_model, shown
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.features.senses import SenseEmbedder
from metaprompter_jax.methods.similarity import dominant_dimension
from metaprompter_jax.plots.dimensions import plot_dimension

SAMPLES = 1200
TITLES = {"wic": "WiC", "sst2": "SST-2", "sick": "SICK"}


def measure(model: str) -> dict[str, Any] | None:
    if not (loaded := embedder(model)):
        return None
    usages = [usage for pair in as_word_pairs(dataset("wic")["test"].inputs) for usage in pair]
    features = {"wic": SenseEmbedder.papers(loaded.backbone, loaded.cache)(usages)[0]}
    for name in VARIANCE_RATIOS:
        features[name] = loaded.texts(dataset(name)["test"].inputs, TEMPLATES[name, "manual"])
    dimension = dominant_dimension(features["wic"])
    draws = [
        {name: rng.permutation(features[name][:, dimension])[:SAMPLES] for name in features}
        for rng in map(np.random.default_rng, range(DRAWS.value))
    ]
    return {
        "dimension": dimension,
        "each_tasks_dimension": {name: dominant_dimension(features[name]) for name in features},
        "ratios": {
            name: [float(values["wic"].var() / values[name].var()) for values in draws]
            for name in VARIANCE_RATIOS
        },
        "values": {
            name: sample.astype(float).round(3).tolist() for name, sample in draws[0].items()
        },
    }


def main() -> None:
    records = binary.Records("similarity_figure2", "experiments.similarity.figure2")
    model = only_model()
    record = records.get({"model": model, "draws": DRAWS.value}, lambda: measure(model))
    if record:
        values = {TITLES[name]: sample for name, sample in record["values"].items()}
        plot_dimension(values, record["dimension"]).savefig(records.path.with_suffix(".png"))
    rows = [
        [f"WiC / {TITLES[name]}", shown(np.array(record["ratios"][name] if record else [])), quoted]
        for name, quoted in VARIANCE_RATIOS.items()
    ]
    binary.print_markdown(["ratio of variances", "ours", "paper (quoted)"], rows)


if __name__ == "__main__":
    binary.run(main)
