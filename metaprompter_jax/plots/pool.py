"""What a pool has learned, topic by topic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from metaprompter_jax.plots.style import new_figure


def plot_attention(weights: Float[np.ndarray, "topics prompts"], topics: Sequence[Any]) -> Figure:
    prompts = [str(index + 1) for index in range(weights.shape[1])]
    return _heat_map(weights, topics, prompts, "prompt", "mean attention", cmap="Blues", vmin=0)


def plot_cosines(
    cosines: Float[np.ndarray, "topics prompts length"], topics: Sequence[Any]
) -> Figure:
    tokens = [f"{i + 1}, {j + 1}" for i, j in np.ndindex(cosines.shape[1:])]
    limit = np.abs(cosines).max()
    colours = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    flat = cosines.reshape(len(topics), -1)
    figure = _heat_map(flat, topics, tokens, "prompt, token", "cosine", **colours)
    figure.axes[0].tick_params("x", rotation=90)
    return figure


def _heat_map(
    values: Float[np.ndarray, "rows columns"],
    rows: Sequence[Any],
    columns: Sequence[str],
    across: str,
    meaning: str,
    **colours: Any,
) -> Figure:
    figure, [axes] = new_figure(3 + 0.2 * len(columns), 1.2 + 0.22 * len(rows))
    figure.colorbar(axes.imshow(values, aspect="auto", **colours), label=meaning)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), figure.names(rows))
    axes.set_xlabel(across)
    return figure
