"""How one dimension of the feature is distributed."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure


def plot_dimension(values: Mapping[str, Sequence[float]], dimension: int) -> Figure:
    """A histogram for each named group of texts, on shared bins."""
    figure = Figure(figsize=(6.4, 3.4), dpi=120, layout="constrained")
    axes = figure.subplots()
    bins = np.histogram_bin_edges(np.concatenate(list(values.values())), 80).tolist()
    shapes = [
        axes.stairs(np.histogram(own, bins)[0], bins, fill=True, alpha=0.6)
        for own in values.values()
    ]
    for label in axes.legend(shapes, list(values), frameon=False).get_texts():
        label.set_parse_math(False)
    axes.set(xlabel=f"value of dimension {dimension} at the mask", ylabel="prompts")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
