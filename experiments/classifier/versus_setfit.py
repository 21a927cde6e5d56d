"""`auto` beside SetFit, on the same draws of 8 examples a class. Needs the `benchmark` extra.

    python -m experiments.classifier.versus_setfit

SetFit has its default arguments, no cap on its steps, and templated examples of the class names.
Our hyperparameters never saw the task's corpus. With --timed, each first draw is also timed in a
new process, with its imports, loading and compiling.
"""

import functools
import time
import warnings
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.benchmarks.workers import worker
from experiments.classifier import draws, suite, systems
from experiments.classifier.classifiers import Auto, SetFit
from metaprompter_jax import Notice
from metaprompter_jax.data.examples import Examples

SHOTS = 8
PEERS = {
    "setfit_minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "setfit_mpnet": "sentence-transformers/paraphrase-mpnet-base-v2",
}
PRESETS = {"auto": "accurate", "fast": "fast"}
# SetFit's steps grow with the square of the examples, so these have few classes and short texts.
AFFORDABLE = ["sst2", "subj", "tweet_irony", "sms_spam", "tweet_sentiment", "sick"]
AFFORDABLE += suite.FORM_AND_ORDER

SETS = binary.choices("sets", suite.ENGLISH, "The tasks.", AFFORDABLE)
SYSTEMS = binary.choices("systems", [*PRESETS, *PEERS], "The classifiers.")
DRAWS = flags.DEFINE_integer("draws", 3, "Draws of the examples.", lower_bound=1)
TIMED = flags.DEFINE_boolean("timed", False, "Time the fits. Nothing else should be running.")


def measure(system: str, name: str, seed: int) -> dict[str, Any]:
    pool, test = suite.load(name, binary.RAW_DIR.value)
    train = pool.at(suite.draw(pool, SHOTS, seed))
    is_timed = TIMED.value and not seed
    if system in PEERS:
        seconds, predictions = in_new_process(SetFit, PEERS[system], train, test.texts)
        accuracy = float(np.mean(np.array(predictions) == test.labels))
        return {"accuracy": accuracy} | ({"fit_seconds": seconds} if is_timed else {})
    with warnings.catch_warnings(action="ignore", category=Notice):
        figures = systems.score(systems.build(system, name, train), [train], test)
    figures = {"accuracy": figures["accuracy"][0]}
    if is_timed:
        arguments = draws.models() | {"preset": PRESETS[system]}
        figures["fit_seconds"], _ = in_new_process(Auto, arguments, train, [])
    return figures


def in_new_process(kind: type, argument: Any, train: Examples, texts: list) -> tuple[float, list]:
    started = time.perf_counter()
    with worker(kind, argument) as ask:
        ask("fit", train.texts, train.labels)
        return time.perf_counter() - started, ask("predict", texts)


def main() -> None:
    records = binary.Records("versus_setfit", "experiments.classifier.versus_setfit")
    runs = {}
    # A draw at a time, so that an interrupted run has whole tables.
    for seed in range(DRAWS.value):
        for system in SYSTEMS.value:
            for name in SETS.value:
                cell = {"system": system, "set": name, "draw": seed} | draws.given_models()
                run = records.get(cell, functools.partial(measure, system, name, seed))
                runs.setdefault(system, {}).setdefault(name, []).append(run)
    whole = {x: by_task for x, by_task in runs.items() if all(map(all, by_task.values()))}
    tables = {
        system: np.array([[run["accuracy"] for run in draws_run] for draws_run in by_task.values()])
        for system, by_task in whole.items()
    }
    columns = {system: (table, "") for system, table in tables.items()}
    for ours, theirs in zip(PRESETS, reversed(PEERS), strict=True):
        if {ours, theirs} <= set(tables):
            columns[f"{ours} less {theirs}"] = (tables[ours] - tables[theirs], "+")
    cells = [
        [draws.shown(x, sign) for x in (*table, table.mean(axis=0))]
        for table, sign in columns.values()
    ]
    rows = list(zip([*SETS.value, "mean"], *cells, strict=True))
    if TIMED.value:
        firsts = ([runs[0] for runs in by_task.values()] for by_task in whole.values())
        seconds = [f"{sum(run.get('fit_seconds', np.nan) for run in x):.0f}" for x in firsts]
        rows.append(["all fits, s", *seconds, *[""] * (len(columns) - len(whole))])
    binary.print_markdown(["task", *columns], rows)
    if missing := [system for system in runs if system not in whole]:
        print(f"Not run in full: {', '.join(missing)}.")


if __name__ == "__main__":
    binary.run(main)
