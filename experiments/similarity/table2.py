"""Similarity Prompting's Table 2: SST-2 and SICK-E, with manual and AutoPrompt's templates.

python -m experiments.similarity.table2 --raw_dir=DATA
"""

from collections.abc import Sequence

from experiments import binary
from experiments.configs.similarity import TABLE2, TABLE2_COLUMNS, TABLE2_SYSTEMS
from experiments.similarity.study import Study, only_model, shown

TITLES = ("SST-2", "SICK-E", "SICK-E, balanced")

DATASETS = binary.choices("datasets", list(TABLE2_COLUMNS), "The columns.")
TEMPLATES = binary.choices("templates", ["manual", "autoprompt"], "The rows.")


def chosen(figures: Sequence[str]) -> list[str]:
    return [figures[TABLE2_COLUMNS.index(name)] for name in DATASETS.value]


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
    binary.print_markdown(["method", *chosen(TITLES)], rows)


if __name__ == "__main__":
    binary.run(main)
