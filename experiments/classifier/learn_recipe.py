"""Learns the hyperparameters that `auto` ships, and for the benchmark, some that omit corpora.

    python -m experiments.classifier.learn_recipe

It writes metaprompter_jax/auto/recipes.json and experiments/results/held_out_recipes.json.
"""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from absl import flags

from experiments import binary
from experiments.classifier import episodes, meta_learning, suite
from metaprompter_jax import auto
from metaprompter_jax.progress import bar, no_bars
from metaprompter_jax.settings.classifier import PRESETS
from metaprompter_jax.storage.outputs import atomic_write

TRADEOFFS = {
    "accurate": meta_learning.Tradeoff(toll=0.0025, decay=3e-4),
    # One corpus has most of the tasks on which its second model pays, so it learns with caution.
    "fast": meta_learning.Tradeoff(toll=0.015, decay=2.5e-2),
}

SETS = binary.choices("sets", suite.ENGLISH, "The tasks to learn from.")
DRAWS = flags.DEFINE_integer("draws", 8, "Episodes for each task and size.", lower_bound=1)
STEPS = flags.DEFINE_integer("steps", 300, "Steps of Adam on the priors.", lower_bound=1)


def build_episodes(preset: str) -> list[episodes.Episode]:
    built = []
    with bar(f"Tasks for {preset}", len(SETS.value)) as advance, no_bars():
        for name in SETS.value:
            pool = suite.load(name, binary.RAW_DIR.value)[0]
            sources = suite.cached_sources(suite.arguments(name, preset=preset), pool)
            # Each choice of a task's classes would ask new questions about all of its texts.
            others = {key: source for key, source in sources.items() if key != "entailment"}
            for examples, queries in episodes.draws(pool, DRAWS.value):
                offered = sources if examples.classes == pool.classes else others
                built.append(episodes.episode(name, offered, examples, queries))
            advance(1)
    return built


def write(path: Path, by_name: dict[str, Any]) -> None:
    text = json.dumps(by_name, indent=1, default=dataclasses.asdict)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as scratch:
        # A list of numbers to a line.
        scratch.write_text(
            re.sub(r"\s+(?=[-\d\]])", " ", text).replace("[ ", "[").replace(" ]", "]") + "\n"
        )


def main() -> None:
    shipped, held_out = {}, {}
    for preset in PRESETS:
        every, plan = build_episodes(preset), (TRADEOFFS[preset], STEPS.value)
        shipped[preset] = meta_learning.learn(every, *plan)
        for fold in {suite.fold(name) for name in SETS.value}:
            if others := [episode for episode in every if suite.fold(episode.task) != fold]:
                held_out[f"{preset} without {fold}"] = meta_learning.learn(others, *plan)
    folder = binary.OUTPUT.value
    write(Path(folder or Path(auto.__file__).parent, "recipes.json"), shipped)
    write(Path(folder or binary.RESULTS, suite.HELD_OUT.name), dict(sorted(held_out.items())))


if __name__ == "__main__":
    binary.run(main)
