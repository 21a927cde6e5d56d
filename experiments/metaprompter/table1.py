"""The poster's Table 1: verbalizers on the same tasks, with no prompt and no meta-training.

    python -m experiments.metaprompter.table1 --raw_dir=DATA
    python -m experiments.metaprompter.table1 --mode=finetune --datasets=hwu64 --tasks=20

`finetune` is the authors' protocol, which tunes the whole model on each task.
"""

import dataclasses
from typing import Any

from absl import flags
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from experiments import binary
from experiments.metaprompter import tasks
from experiments.metaprompter.baselines import PLAIN_WARPS, TABLE_1, VERBALIZERS
from experiments.metaprompter.datasets import SETTINGS
from metaprompter_jax import meta_test
from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.features.verbalizer_factory import build_verbalizer
from metaprompter_jax.settings.meta_training import Sampling

TF_IDF = "TF-IDF"

MODE = flags.DEFINE_enum("mode", "frozen", ["frozen", "finetune"], "What adapts to a task.")
ROWS = [*VERBALIZERS, TF_IDF]
SYSTEMS = binary.choices("systems", [*ROWS, *PLAIN_WARPS], "The rows.", ROWS)
PLAIN = flags.DEFINE_boolean("plain_warp", False, "Add the rows of WARP with a few SGD steps.")
DATASETS, SHOTS = tasks.define_columns()


def tf_idf_scores(dataset: str, shots: int) -> dict[str, Any]:
    """Scores logistic regression on words, fitted to nothing but each task's support set."""
    examples = tasks.splits(dataset)["test"]
    sampler = Sampler(examples, Sampling(shots=shots), "test")
    episodes, scores = [sampler[i] for i in range(tasks.TASKS.value)], []
    for episode in episodes:
        support, query = examples.at(episode.support.ravel()), examples.at(episode.query.ravel())
        model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=100))
        scores.append(model.fit(support.texts, support.labels).score(query.texts, query.labels))
    return tasks.figures(scores, sampler.fingerprint(episodes))


def scores(records: binary.Records, system: str, dataset: str, shots: int) -> list[float]:
    cell = {"system": system, "shots": shots, "tasks": tasks.TASKS.value}
    cell |= tasks.identity(dataset)
    if system == TF_IDF:
        return tasks.scores(records.get(cell, lambda: tf_idf_scores(dataset, shots)))
    options = {
        "preset": MODE.value,
        **SETTINGS.get(dataset, {}),
        **(VERBALIZERS | PLAIN_WARPS)[system],
    }
    recipe = tasks.recipe(options)

    def measure() -> dict[str, Any]:
        where = tasks.data(dataset) | {"model": tasks.MODEL.value}
        result = meta_test(shots=shots, tasks=tasks.TASKS.value, **where, **options)
        return tasks.figures(result.task_accuracies, result.tasks_hash)

    cell |= {"model": tasks.MODEL.value, "settings": dataclasses.asdict(recipe)}
    return tasks.scores(records.get(cell | {"verbalizer": repr(build_verbalizer(recipe))}, measure))


def main() -> None:
    records = binary.Records("table1", "experiments.metaprompter.table1", tasks.brought_up_to_date)
    rows, gaps = [], []
    for shots in map(int, SHOTS.value):
        results = {
            system: [scores(records, system, dataset, shots) for dataset in DATASETS.value]
            for system in [*SYSTEMS.value, *(PLAIN_WARPS if PLAIN.value else ())]
        }
        for system, cells in results.items():
            rows.append([str(shots), system, *map(tasks.shown, cells)])
            if quoted := TABLE_1.get((shots, system)):
                rows.append(
                    [str(shots), f"{system} (quoted)", *tasks.quoted(quoted, DATASETS.value)]
                )
            if system != "RepVerb" and "RepVerb" in results:
                gaps.append([str(shots), system, *map(tasks.lead, results["RepVerb"], cells)])
    binary.print_markdown(
        ["shots", f"{MODE.value}, {tasks.TASKS.value} tasks", *DATASETS.value], rows
    )
    print()
    binary.print_markdown(["shots", "RepVerb's lead over", *DATASETS.value], gaps)


if __name__ == "__main__":
    binary.run(main)
