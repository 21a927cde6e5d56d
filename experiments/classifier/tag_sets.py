"""The tasks in which a text may have several tags."""

from pathlib import Path

from experiments import binary
from experiments.classifier import draws
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_labelled

TAG_SETS = ["goemotions", "nlupp_hotels"]


def tagged(name: str, part: str, count: int, seed: int) -> Examples:
    """Draws up to `count` of a task's `train` or `test` texts."""
    path = Path(binary.RAW_DIR.value, "suite", name, f"{part}.csv")
    form = FileFormat(quoting="standard")
    columns = Columns(label_separator="|", empty_is_no_tag=True)
    texts, labels, _ = read_labelled(path, columns, form, tags=True)
    return draws.split_off(Examples(texts, list(map(tuple, labels)), tagged=True), count, seed)[0]
