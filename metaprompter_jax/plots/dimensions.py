"""How one dimension of the feature is distributed."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from metaprompter_jax.plots.style import new_figure


def plot_dimension(values: Mapping[str, Sequence[float]], dimension: int) -> Figure:
    """Draws a histogram for each named group of texts, on shared bins."""
    figure, [axes] = new_figure(6.4, 3.4)
    bins = np.histogram_bin_edges(np.concatenate(list(values.values())), 80).tolist()
    counts = (np.histogram(group, bins)[0] for group in values.values())
    shapes = [axes.stairs(heights, bins, fill=True, alpha=0.6) for heights in counts]
    axes.legend(shapes, figure.names(values), frameon=False)
    axes.set(xlabel=f"value of dimension {dimension} at the mask", ylabel="prompts")
    return figure
