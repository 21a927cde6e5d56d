"""Features beside label embeddings, by t-SNE."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from metaprompter_jax.plots.style import new_figure

Embedded = tuple[Float[ArrayLike, "texts size"], Float[ArrayLike, "classes size"]]


def plot_embeddings(
    spaces: Mapping[str, Embedded],
    class_ids: Int[np.ndarray, " texts"],
    classes: Sequence[Any],
    seed: int = 0,
) -> Figure:
    """Draws a panel for each result of `Verbalizer.embed`. Labels are circles, texts crosses."""
    figure, panels = new_figure(3.2 * len(spaces), 3.7, len(spaces))
    for axes, title, embedded in zip(panels, figure.names(spaces), spaces.values(), strict=True):
        points = np.concatenate(embedded)
        tsne = TSNE(metric="cosine", perplexity=min(30, len(points) / 4), random_state=seed)
        texts, labels = np.split(tsne.fit_transform(points), [len(class_ids)])
        circles = []
        for index, (x, y) in enumerate(labels):
            colour, members = f"C{index}", texts[class_ids == index]
            axes.scatter(members[:, 0], members[:, 1], 22, color=colour, marker="x", lw=1)
            circles.append(axes.scatter(x, y, 90, color=colour, edgecolor="black", zorder=3))
        axes.set(title=title, xticks=[], yticks=[])
    names = figure.names(classes)
    figure.legend(circles, names, loc="outside lower center", ncols=5, frameon=False)
    return figure
