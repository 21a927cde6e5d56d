"""Changes one setting at a time, meta-trains again, and scores 5-shot tasks on validation classes.

python -m experiments.ablations --raw_dir=DATA
"""

from absl import flags

from experiments import binary, runs
from experiments.configs.datasets import SETTINGS

CHANGES = {
    "prompts": (1, 16),
    "prompt_length": (1, 8),
    "depth": (2, 6),
    "mix": (0.0, 0.5, 1.0),
    "center": ("none", "task"),
}

DATASET = flags.DEFINE_enum("dataset", "liu54", list(SETTINGS), "The dataset.")
VARY = flags.DEFINE_list("vary", ",".join(CHANGES), "The settings to change.")
flags.register_validator(
    "vary", lambda names: set(names) <= set(CHANGES), f"Choose from {', '.join(CHANGES)}."
)


def main() -> None:
    results = runs.Runs("ablations")
    changes = [{}, *({name: value} for name in VARY.value for value in CHANGES[name])]
    rows = [
        [
            "".join(f"{name}={value}" for name, value in change.items()) or "none",
            results.cell(DATASET.value, 5, "valid", **change),
            *runs.protocol(),
        ]
        for change in changes
        if "depth" not in change or runs.PRESET.value == "fast"
    ]
    binary.print_markdown(["change", f"{DATASET.value}, validation classes", *runs.PROTOCOL], rows)


if __name__ == "__main__":
    binary.run(main)
