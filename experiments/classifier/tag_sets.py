"""The tasks in which a text may have several tags."""

from experiments import binary
from experiments.classifier import draws
from experiments.classifier.suite_files import TAG_SETS as TAG_SETS
from experiments.classifier.suite_files import suite_file
from metaprompter_jax.data.examples import Examples


def tagged(name: str, part: str, count: int, seed: int) -> Examples:
    """Draws up to `count` of a task's `train` or `test` texts."""
    return draws.split_off(suite_file(name, part, binary.RAW_DIR.value), count, seed)[0]
