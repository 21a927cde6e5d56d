"""Similarity Prompting's Table 3: WiC's test set with six models, and `auto` beside it.

python -m experiments.similarity.table3 --raw_dir=DATA
"""

from absl import flags

from experiments import binary
from experiments.similarity.paper import TABLE3
from experiments.similarity.study import MODELS, Study, gain, shown

AUTO = flags.DEFINE_boolean("auto", True, "Also score auto, which takes several times as long.")


def main() -> None:
    study, rows = Study("table3"), []
    header = ["model", "cosine", "paper (quoted)", "Spearman", "paper (quoted)"]
    for model in MODELS.value or TABLE3:
        cosine, spearman = (study.accuracies(model, "wic", name) for name in ("cosine", "spearman"))
        quoted = TABLE3.get(model, ("", ""))
        rows.append([model.split("/")[-1], shown(cosine), quoted[0], shown(spearman), quoted[1]])
        if AUTO.value:
            auto = study.accuracies(model, "wic", "auto")
            rows[-1] += [shown(auto), gain(auto, spearman)]
    binary.print_markdown(header + ["`auto`", "`auto` less Spearman"] * AUTO.value, rows)


if __name__ == "__main__":
    binary.run(main)
