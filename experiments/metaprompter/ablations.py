"""Changes one setting at a time, meta-trains again, and scores 5-shot tasks on validation classes.

python -m experiments.metaprompter.ablations --raw_dir=DATA
"""

from absl import flags

from experiments import binary
from experiments.metaprompter import runs, tasks
from experiments.metaprompter.datasets import SETTINGS

CHANGES = {
    "prompts": (1, 16),
    "prompt_length": (1, 8),
    "depth": (2, 6),
    "mix": (0.0, 0.5, 1.0),
    "center": ("none", "task"),
}

DATASET = flags.DEFINE_enum("dataset", "liu54", list(SETTINGS), "The dataset.")
VARY = binary.choices("vary", list(CHANGES), "The settings to change.")


def main() -> None:
    results = runs.Runs("ablations")
    changes: list[runs.Changes] = [{name: value} for name in VARY.value for value in CHANGES[name]]
    base = results.scores(DATASET.value, 5, "valid", True, {})
    rows = [["none", tasks.shown(base), "", *runs.protocol({})]]
    for change in changes:
        if "depth" not in change or runs.PRESET.value == "fast":
            own = results.scores(DATASET.value, 5, "valid", True, change)
            title = "".join(f"{name}={value}" for name, value in change.items())
            rows.append([title, tasks.shown(own), tasks.lead(own, base), *runs.protocol(change)])
    header = ["change", f"{DATASET.value}, validation classes", "paired gain", *runs.PROTOCOL]
    binary.print_markdown(header, rows)


if __name__ == "__main__":
    binary.run(main)
