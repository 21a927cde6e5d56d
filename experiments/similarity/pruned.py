"""What cosine gains on each test set when the dominant dimension is set to zero.

python -m experiments.similarity.pruned --raw_dir=DATA
"""

from experiments import binary
from experiments.similarity.paper import PRUNING_GAINS
from experiments.similarity.study import Study, gain, only_model, shown


def main() -> None:
    study, model, rows = Study("pruned"), only_model(), []
    for name, quoted in PRUNING_GAINS.items():
        cosine, pruned = (study.accuracies(model, name, way) for way in ("cosine", "pruned_cosine"))
        rows.append([name, shown(pruned), gain(pruned, cosine), quoted])
    binary.print_markdown(["dataset", "pruned cosine", "gain over cosine", "paper (quoted)"], rows)


if __name__ == "__main__":
    binary.run(main)
