"""Similarity Prompting's Table 2: SST-2 and SICK-E, with manual and AutoPrompt's templates.

python -m experiments.similarity.table2 --raw_dir=DATA
"""

from experiments import binary
from experiments.configs.similarity import TABLE2, TABLE2_COLUMNS, TABLE2_SYSTEMS
from experiments.similarity.study import Study, only_model, shown


def main() -> None:
    study, model = Study("table2"), only_model()
    rows = [[f"{name} (quoted)", *figures] for name, figures in TABLE2_SYSTEMS.items()]
    for (template, similarity), quoted in TABLE2.items():
        ours = [
            study.accuracies(model, name, similarity, "test", template) for name in TABLE2_COLUMNS
        ]
        rows.append([f"Ours, {template} template, `{similarity}`", *map(shown, ours)])
        rows.append(["… the paper (quoted)", *quoted])
    binary.print_markdown(["method", "SST-2", "SICK-E", "SICK-E, balanced"], rows)


if __name__ == "__main__":
    binary.run(main)
