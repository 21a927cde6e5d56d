"""How one dimension of the feature is distributed."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from metaprompter_jax.plots.style import new_figure


def plot_dimension(values: Mapping[str, Sequence[float]], dimension: int) -> Figure:
    """A histogram for each named group of texts, on shared bins."""
    figure, [axes] = new_figure(6.4, 3.4)
    bins = np.histogram_bin_edges(np.concatenate(list(values.values())), 80).tolist()
    shapes = [
        axes.stairs(np.histogram(own, bins)[0], bins, fill=True, alpha=0.6)
        for own in values.values()
    ]
    axes.legend(shapes, figure.names(values), frameon=False)
    axes.set(xlabel=f"value of dimension {dimension} at the mask", ylabel="prompts")
    return figure
