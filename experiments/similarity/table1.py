"""Similarity Prompting's Table 1: WiC with RoBERTa-large, beside the quoted systems.

    python -m experiments.similarity.table1 --raw_dir=DATA

`comparisons` runs those systems.
"""

from experiments import binary
from experiments.similarity.paper import TABLE1, TABLE1_SYSTEMS
from experiments.similarity.study import Study, only_model, shown


def main() -> None:
    study, model = Study("table1"), only_model()
    rows = [[f"{name} (quoted)", *figures, ""] for name, figures in TABLE1_SYSTEMS.items()]
    for similarity in ("cosine", "spearman", "auto"):
        ours = [study.accuracies(model, "wic", similarity, split) for split in ("valid", "test")]
        rows.append([f"Ours, `{similarity}`", *map(shown, ours), TABLE1.get(similarity, "")])
    binary.print_markdown(["method", "dev", "test", "the paper's test (quoted)"], rows)


if __name__ == "__main__":
    binary.run(main)
