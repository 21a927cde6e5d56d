"""How well `in_scope` tells texts of a known class from the rest, as an AUROC.

    python -m experiments.classifier.scope

On HWU64, 30 intents are known, from 5 examples each. An intent's name starts with its scenario.
Off-topic requests come from scenarios with no known intent, apart from `general`, whose remarks
belong to any. The HINT3 sets have real traffic, in which `oos` marks what belongs to no class.
"""

import functools
import warnings
from typing import Any

import numpy as np
from absl import flags
from sklearn.metrics import roc_auc_score

from experiments import binary
from experiments.classifier import draws, suite
from experiments.classifier.suite_files import suite_file
from metaprompter_jax import Notice
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.views import unit_rows
from metaprompter_jax.data.examples import Examples

INTENTS, SHOTS, OTHER = 30, 5, "oos"
# A task, its off-topic examples, and its unlabelled texts.
CELLS = [("hwu64", others, pile) for pile in (0, 3000) for others in (0, 20)]
CELLS += [("hint3_curekart", 0, 0), ("hint3_sofmattress", 0, 0)]
SCORES = ("in_scope", "confidence", "class means")

SETS = binary.choices("sets", list({name: None for name, *_ in CELLS}), "The tasks.")
DRAWS = flags.DEFINE_integer("draws", 8, "Of HWU64's intents and examples.", lower_bound=1)


def requests(others: int, seed: int) -> tuple[Examples, Examples]:
    pool, test = suite.load("hwu64", binary.RAW_DIR.value)[0], _file("hwu64", "test")
    scenarios = {intent: str(intent).split()[0] for intent in pool.classes}
    order = np.random.default_rng([seed, INTENTS]).permutation(sorted({*scenarios.values()}))
    known = sorted(pool.classes, key=lambda intent: order.tolist().index(scenarios[intent]))[
        :INTENTS
    ]
    related = {"general", *(scenarios[intent] for intent in known)}
    unknown = [intent for intent in pool.classes if scenarios[intent] not in related]
    off_topic = draws.split_off(pool.only(unknown), others, seed)[0].texts
    train = draws.shots(pool.only(known), SHOTS, seed) + Examples(off_topic, [OTHER] * others)
    return train, test.only([*known, *unknown])


def _file(name: str, part: str) -> Examples:
    return suite_file(name, part, binary.RAW_DIR.value)


def aurocs(name: str, train: Examples, test: Examples, count: int) -> dict[str, float]:
    sources = suite.cached_sources(suite.arguments(name), train)
    real = [label for label in train.classes if label != OTHER]
    hparams, other = (
        suite.unseen_hparams(name, "accurate"),
        OTHER if OTHER in train.classes else None,
    )
    pile = suite.pile(name, count, binary.RAW_DIR.value)
    fitted = FittedAuto.fit(sources, train.classes, train, None, "accurate", hparams, other, pile)
    probabilities, rows = fitted.scoped(test.texts, explain=False)
    embed = functools.partial(suite.embeddings, sources["sentence"])
    means = unit_rows(np.array([embed(train.only([label]).texts).mean(axis=0) for label in real]))
    scores = (
        [row["in_scope"] for row in rows],
        probabilities[:, [label in real for label in train.classes]].max(axis=1),
        (embed(test.texts) @ means.T).max(axis=1),
    )
    is_real = [label in real for label in test.labels]
    return {name: roc_auc_score(is_real, x) for name, x in zip(SCORES, scores, strict=True)}


def measure(name: str, others: int, pile: int) -> dict[str, Any]:
    """HINT3's examples are its whole training file, so it has one draw."""
    with warnings.catch_warnings(action="ignore", category=Notice):
        if name == "hwu64":
            tasks = [requests(others, seed) for seed in range(DRAWS.value)]
        else:
            tasks = [(_file(name, "train"), _file(name, "test"))]
        runs = [aurocs(name, *task, pile) for task in tasks]
    return {score: [round(run[score], 4) for run in runs] for score in SCORES}


def main() -> None:
    records, rows = binary.Records("scope", "experiments.classifier.scope"), []
    for name, others, pile in (cell for cell in CELLS if cell[0] in SETS.value):
        cell = {"set": name, "others": others, "draws": DRAWS.value} | draws.given_models()
        cell |= {"pile": pile} if pile else {}
        run = records.get(cell, functools.partial(measure, name, others, pile))
        figures = (draws.shown(np.array(run[x])) if run else "not run" for x in SCORES)
        rows.append([name, str(others), str(pile), *figures])
    binary.print_markdown(["AUROC, %", "other examples", "unlabelled", *SCORES], rows)


if __name__ == "__main__":
    binary.run(main)
