"""What the figures have in common. None touches Matplotlib's global state."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(width: float, height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    panels = list(figure.subplots(1, columns, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def as_text(labels: Iterable[Any]) -> list[str]:
    """Keeps Matplotlib from reading a user's dollar signs as mathematics."""
    return [str(label).replace("$", r"\$") for label in labels]
