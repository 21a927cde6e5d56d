"""The poster's Table 2, at 5 shots and at 1 shot, beside the quoted figures.

    python -m experiments.metaprompter.table2 --raw_dir=DATA

Each system is meta-trained once, on 5-shot tasks, and tested at each number of shots. Only those in
--systems are run; the others show what is on record.
"""

import jax

from experiments import binary
from experiments.metaprompter import runs, tasks
from experiments.metaprompter.baselines import METAPROMPTING, TABLE_2
from metaprompter_jax.models.backbone import Backbone, load_backbone
from metaprompter_jax.settings import Recipe
from metaprompter_jax.text.labels import label_pieces
from metaprompter_jax.training.pools import build_preset

OURS = {**METAPROMPTING, "MetaPrompter": {}}

SYSTEMS = binary.choices("systems", list(OURS), "The systems to run.", ["MetaPrompter"])
DATASETS, SHOTS = tasks.define_columns()


def millions_of_parameters(backbone: Backbone, system: str) -> float:
    recipe = Recipe.take(runs.resolved(runs.settings(DATASETS.value[0], 0, OURS[system])))
    pieces = label_pieces(backbone.tokenizer, ["topic"])
    trainable = build_preset(backbone, recipe).start(pieces, seed=0)
    return sum(leaf.size for leaf in jax.tree.leaves(trainable)) / 1e6


def main() -> None:
    results, backbone = runs.Runs("table2"), load_backbone(tasks.MODEL.value)
    rows = []
    for system, (millions, accuracies) in TABLE_2.items():
        quoted = tasks.quoted(accuracies, DATASETS.value)
        rows.append([f"{system} (quoted)", "5", f"{millions:.2f}", *quoted])
        for shots in SHOTS.value if system in OURS else ():
            run, changes = system in SYSTEMS.value, OURS[system]
            cells = [
                results.cell(name, int(shots), "test", run, changes) for name in DATASETS.value
            ]
            size = f"{millions_of_parameters(backbone, system):.3f}"
            rows.append([system, shots, size, *cells, *runs.protocol(changes)])
    header = ["system", "shots", "parameters, millions", *DATASETS.value, *runs.PROTOCOL]
    binary.print_markdown(header, [row + [""] * (len(header) - len(row)) for row in rows])
    if "amazon_16of24" in DATASETS.value:
        print("\namazon_16of24 is a subset with a split of its own: not comparable with the paper.")


if __name__ == "__main__":
    binary.run(main)
