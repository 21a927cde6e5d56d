"""Variants that are too slow for all of Table 2, each paired by task with MetaPrompter's cell.

    python -m experiments.metaprompter.variants --raw_dir=DATA --label_words=authors

Both are meta-trained, and scored on 5-shot test tasks. The cells join Table 2's result file.
"""

from absl import flags

from experiments import binary
from experiments.metaprompter import runs, tasks
from experiments.metaprompter.baselines import METAPROMPTING

# What two cores can do in an hour. The model's rate is raised to make up for the few steps.
_SHORT = {
    "steps": 75,
    "second_order": False,
    "model_rate": 3e-5,
    "decay": True,
    "validate_every": 0,
}
# Each variant's settings, and the most test tasks that it is given.
VARIANTS: dict[str, tuple[runs.Changes, int]] = {
    **{name: (changes | _SHORT, 40) for name, changes in METAPROMPTING.items()},
    "bfloat16": ({"dtype": "bfloat16"}, 300),
}

DATASET = tasks.define_dataset("hwu64")
CHOSEN = binary.choices("variants", list(VARIANTS), "The rows.")
flags.register_validator("seeds", lambda seeds: len(seeds) == 1, "Give one seed.")


def main() -> None:
    results, rows = runs.Runs("table2", "experiments.metaprompter.variants"), []
    base = results.scores(DATASET.value, 5, "test", run=True, changes={})
    for name in CHOSEN.value:
        changes, most = VARIANTS[name]
        count = min(most, tasks.TASKS.value)
        variant = results.scores(DATASET.value, 5, "test", run=True, changes=changes, count=count)
        paired = base[:count]
        rows.append(
            [
                name,
                str(count),
                tasks.shown(variant),
                tasks.shown(paired),
                tasks.lead(variant, paired),
            ]
        )
    binary.print_markdown(["variant", "tasks", DATASET.value, "MetaPrompter", "paired gain"], rows)


if __name__ == "__main__":
    binary.run(main)
