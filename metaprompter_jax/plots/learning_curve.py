"""A meta-training run's loss and validation accuracy."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from metaprompter_jax.plots.style import new_figure


def plot_learning_curve(metrics: Sequence[Mapping[str, float]]) -> Figure:
    """Draws the loss and any validation accuracy, from the rows of `metrics.jsonl`."""
    steps, losses = (np.array([row[name] for row in metrics]) for name in ("step", "loss"))
    checks = [row for row in metrics if "valid_accuracy" in row]
    figure, panels = new_figure(6.4, 3.2, columns=2 if checks else 1)
    panels[0].plot(steps, losses, ".", alpha=0.3, label="each step")
    if (window := len(steps) // 10) > 1:
        means = np.convolve(losses, np.ones(window) / window, "valid")
        panels[0].plot(steps[window - 1 :], means, color="C0", label=f"mean of the last {window}")
        panels[0].legend()
    panels[0].set(xlabel="step", ylabel="query loss")
    if checks:
        accuracies = [100 * row["valid_accuracy"] for row in checks]
        panels[1].plot([row["step"] for row in checks], accuracies, "o-", color="C1")
        panels[1].set(xlabel="step", ylabel="validation accuracy, %", xlim=panels[0].get_xlim())
        panels[1].set_ylim(top=min(panels[1].get_ylim()[1], 100.5))
    for axes in panels:
        axes.locator_params(axis="x", integer=True)
    return figure
