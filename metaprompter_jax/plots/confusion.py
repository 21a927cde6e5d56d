"""A confusion matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from matplotlib.figure import Figure

from metaprompter_jax.plots.coverage import PANEL_WIDTH, draw_coverage
from metaprompter_jax.plots.style import new_figure

_MOST_CLASSES = 40


def plot_confusion(
    counts: Int[np.ndarray, "classes classes"],
    classes: Sequence[Any],
    report: Mapping[str, Any] | None = None,
) -> Figure:
    """Draws labels (rows) against predictions. Of many classes, it shows the most confused.

    With the `report` that `evaluate --json` prints, precision against coverage stands beside it.
    """
    errors = counts - np.diag(np.diag(counts))
    involved = errors.sum(axis=0) + errors.sum(axis=1)
    kept = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES])
    shown, sizes = counts[np.ix_(kept, kept)], counts[kept].sum(axis=1, keepdims=True)
    shares, side = shown / np.maximum(sizes, 1), 3.5 + 0.3 * len(kept)
    widths = [side + 1, PANEL_WIDTH] if report else [side + 1]
    figure, [axes, *beside] = new_figure(sum(widths), side, len(widths), widths)
    names = figure.names((classes[index] for index in kept), longest=30)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the label's texts", shrink=0.6)
    for row, column in np.argwhere(shown):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, shown[row, column], ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(kept)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(kept)), names)
    axes.set(xlabel="prediction", ylabel="label")
    title = f"Accuracy {np.trace(counts) / max(counts.sum(), 1):.1%} on {counts.sum():,} texts"
    if len(kept) < len(classes):
        title += f"\nThe {len(kept)} most confused of {len(classes)} classes"
        title += ", and their mix-ups with one another"
    axes.set_title(title)
    if report:
        draw_coverage(beside[0], report)
    return figure
