"""Similarity Prompting's Table 2: SST-2 and SICK-E, with manual and AutoPrompt's templates.

    python -m experiments.similarity.table2 --raw_dir=DATA

`--datasets=sick_weighted` balances SICK another way: all rows stay, and classes count equally.
`comparisons` runs the quoted systems.
"""

from collections.abc import Sequence

from experiments import binary
from experiments.similarity.paper import TABLE2, TABLE2_COLUMNS, TABLE2_SYSTEMS
from experiments.similarity.study import Study, only_model, shown

TITLES = {
    "sst2": "SST-2",
    "sick": "SICK-E",
    "sick_balanced": "SICK-E, balanced",
    "sick_weighted": "SICK-E, weighted",
}

DATASETS = binary.choices("datasets", list(TITLES), "The columns.", list(TABLE2_COLUMNS))
TEMPLATES = binary.choices("templates", ["manual", "autoprompt"], "The rows.")


def chosen(figures: Sequence[str]) -> list[str]:
    names = (name.replace("weighted", "balanced") for name in DATASETS.value)
    return [figures[TABLE2_COLUMNS.index(name)] for name in names]


def main() -> None:
    study, model = Study("table2"), only_model()
    rows = [[f"{name} (quoted)", *chosen(figures)] for name, figures in TABLE2_SYSTEMS.items()]
    for (template, similarity), quoted in TABLE2.items():
        if template not in TEMPLATES.value:
            continue
        ours = [
            study.accuracies(model, name, similarity, "test", template) for name in DATASETS.value
        ]
        rows.append([f"Ours, {template} template, `{similarity}`", *map(shown, ours)])
        rows.append(["… the paper (quoted)", *chosen(quoted)])
    binary.print_markdown(["method", *(TITLES[name] for name in DATASETS.value)], rows)


if __name__ == "__main__":
    binary.run(main)
