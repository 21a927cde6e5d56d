"""The poster's Table 2, at 5 shots and at 1 shot, beside the quoted figures.

    python -m experiments.metaprompter.table2 --raw_dir=DATA

Each system is meta-trained once, on 5-shot tasks, and tested at each number of shots. HATT alone
is trained again for each. Only those in --systems are run; the others show what is on record.
HATT, DS, MLADA and ContrastNet get a short run, unless --full_size is given. MetaPrompter is the
fast variant, unless --preset=paper is given. MetaPrompting always has its full schedule here:
the binary `variants` has the short one.
"""

import jax

from experiments import binary
from experiments.metaprompter import runs, tasks
from experiments.metaprompter.baselines import METAPROMPTING, TABLE_2, UNPROMPTED
from metaprompter_jax.errors import notify
from metaprompter_jax.models.backbone import Backbone, load_backbone
from metaprompter_jax.settings.meta_training import PRESETS, Recipe, Schedule
from metaprompter_jax.text.labels import label_pieces
from metaprompter_jax.training.pools import build_preset

OURS = {**UNPROMPTED, **METAPROMPTING, "MetaPrompter": {}}

SYSTEMS = binary.choices("systems", list(OURS), "The systems to run.", ["MetaPrompter"])
DATASETS, SHOTS = tasks.define_columns()


def millions_of_parameters(backbone: Backbone, system: str) -> float:
    recipe = Recipe.take(runs.resolved(runs.settings(DATASETS.value[0], 0, OURS[system])))
    pieces = label_pieces(backbone.tokenizer, ["topic"])
    preset = build_preset(backbone, recipe)
    trainable = preset.start(pieces, seed=0)
    # DS's token counts are stored with its weights, at a rate of zero.
    rates = jax.tree.broadcast(preset.rates(Schedule()), trainable)
    sizes = jax.tree.map(lambda leaf, rate: leaf.size if rate else 0, trainable, rates)
    return sum(jax.tree.leaves(sizes)) / 1e6


def changes_for(system: str, shots: int) -> runs.Changes:
    preset = OURS[system].get("preset", runs.PRESET.value)
    return OURS[system] | ({"shots": shots} if PRESETS[preset].fixes_shots else {})


def budget(changes: runs.Changes) -> str:
    plan = runs.resolved(runs.settings(DATASETS.value[0], 0, changes))
    texts = plan["class_texts"] or "all"
    return f"{plan['steps'] * plan['tasks_per_step']:,} tasks, {texts} texts a class"


def main() -> None:
    if runs.FULL.value and "MetaPrompter" in SYSTEMS.value and runs.PRESET.value == "fast":
        notify("--full_size does not change MetaPrompter. For its full size, give --preset=paper.")
    results, backbone = runs.Runs("table2"), load_backbone(tasks.MODEL.value)
    rows = []
    for system, (millions, accuracies) in TABLE_2.items():
        quoted = tasks.quoted(accuracies, DATASETS.value)
        rows.append([f"{system} (quoted)", "5", f"{millions:.2f}", *quoted])
        for shots in SHOTS.value:
            run, changes = system in SYSTEMS.value, changes_for(system, int(shots))
            cells = [
                results.cell(name, int(shots), "test", run, changes) for name in DATASETS.value
            ]
            size = f"{millions_of_parameters(backbone, system):.3f}"
            rows.append([system, shots, size, *cells, *runs.protocol(changes), budget(changes)])
    header = ["system", "shots", "parameters, millions", *DATASETS.value, *runs.PROTOCOL]
    header.append("training, at most")
    binary.print_markdown(header, [row + [""] * (len(header) - len(row)) for row in rows])
    if "amazon_16of24" in DATASETS.value:
        print("\namazon_16of24 is a subset with a split of its own: not comparable with the paper.")


if __name__ == "__main__":
    binary.run(main)
