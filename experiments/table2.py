"""MetaPrompter's row of the poster's Table 2, at 5 shots and at 1 shot, beside the quoted figures.

    python -m experiments.table2 --raw_dir=DATA

A pool is meta-trained once, on 5-shot tasks, and tested at each number of shots.
"""

from absl import flags

from experiments import binary, runs
from experiments.configs.datasets import QUOTED, SETTINGS

DATASETS = flags.DEFINE_list(
    "datasets", "hwu64,liu54,huffpost,reuters,20news,amazon_16of24", "The rows."
)
SHOTS = flags.DEFINE_list("shots", "5,1", "The columns.")
flags.register_validator(
    "datasets", lambda names: set(names) <= set(SETTINGS), f"Choose from {', '.join(SETTINGS)}."
)
flags.register_validator("shots", lambda shots: all(map(str.isdigit, shots)), "Give whole numbers.")


def main() -> None:
    results = runs.Runs("table2")
    rows = [
        [
            dataset,
            *(results.cell(dataset, int(shots)) for shots in SHOTS.value),
            f"{QUOTED[dataset]:.2f}" if dataset in QUOTED else "not comparable",
            *runs.protocol(),
        ]
        for dataset in DATASETS.value
    ]
    ours = [f"{shots}-shot" for shots in SHOTS.value]
    binary.print_markdown(["dataset", *ours, "paper, 5-shot (quoted)", *runs.PROTOCOL], rows)


if __name__ == "__main__":
    binary.run(main)
