"""What a threshold costs and gains, and how well each tag is found."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from metaprompter_jax.plots.style import new_figure

PANEL_WIDTH = 4.5
_MOST_TAGS = 40
# Points that are nearer than this would have their thresholds written over one another.
_APART = 0.07


def draw_coverage(axes: Axes, report: Mapping[str, Any]) -> None:
    """Draws precision against coverage, from what `evaluate --json` prints."""
    curve = [row for row in report["curve"] if row["precision"] is not None]
    coverages, precisions = ([row[name] for row in curve] for name in ("coverage", "precision"))
    axes.plot(coverages, precisions, "o-", markersize=4)
    last_marked = np.inf
    for row in curve:
        if last_marked - row["coverage"] > _APART:
            point, last_marked = (row["coverage"], row["precision"]), row["coverage"]
            threshold = f"{row['min_confidence']:g}"
            axes.annotate(threshold, point, (3, 5), textcoords="offset points", size=8)
    if report.get("precision") is not None:
        label = f"in use: {report['min_confidence']:.2f}"
        axes.plot(report["coverage"], report["precision"], "D", color="C1", label=label)
        axes.legend(loc="lower left", frameon=False)
    covered, precision = "texts that get an answer", "precision"
    if "other_label" in report:
        covered, precision = "real classes' texts that are sent to one", "precision of real classes"
    if "micro_f1" in report:
        covered = "true tags that are given"
    axes.set(xlabel=f"coverage: {covered}", ylabel=precision, xlim=(0, 1.08), box_aspect=1)
    axes.set(title="At each confidence threshold", anchor="N")
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= 1 + 1e-9])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)


def plot_tags(report: Mapping[str, Any]) -> Figure:
    """Draws each tag's precision and recall. Of many tags, it shows those with the most texts."""
    tags = sorted(report["classes"], key=lambda row: -row["texts"])[:_MOST_TAGS]
    height, rows = max(PANEL_WIDTH, 1.5 + 0.24 * len(tags)), np.arange(len(tags))
    figure, [axes, curve] = new_figure(6.5 + PANEL_WIDTH, height, columns=2)
    for shift, name in ((-0.2, "precision"), (0.2, "recall")):
        axes.barh(rows + shift, [row[name] for row in tags], 0.4, label=name)
    names = figure.names((row["label"] for row in tags), longest=30)
    axes.set_yticks(rows, [f"{names[i]} ({row['texts']:,})" for i, row in enumerate(tags)])
    axes.set(xlim=(0, 1), ylim=(len(tags) - 0.4, -0.6), ylabel="tag, and its number of texts")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower left", ncols=2, frameon=False)
    title = "Micro-F1 {micro_f1:.3f}, macro-F1 {macro_f1:.3f}, on {texts:,} texts".format(**report)
    if len(tags) < len(report["classes"]):
        title += f"\nThe {len(tags)} most common of {len(report['classes'])} tags"
    axes.set_title(title)
    draw_coverage(curve, report)
    return figure
