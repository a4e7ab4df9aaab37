"""Plots of means over seeds, with their bootstrap intervals."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..plots.panels import create_panels, escape_mathtext
from .table import Table, compute_bootstrap_interval

MAX_PANELS, MAX_CURVE_POINTS = 24, 200
CURVE_COLUMNS = "discounted_return", "return", "true_value", "value_error"  # by preference


def create_overview_figures(runs: Table, history: Table) -> dict[str, Figure]:
    """The methods' returns and learning curves, for the first `MAX_PANELS` problems."""
    groups = list(runs.groups("problem"))[:MAX_PANELS]
    return_figure, return_axes = create_panels(len(groups))
    curve_figure, curve_axes = create_panels(len(groups))
    for index, ((name,), rows) in enumerate(groups):
        plot_means(return_axes[index], rows, "method", "expected_return")
        steps = history.where(problem=name)
        available = {
            column
            for column, cells in steps.items()
            if cells.dtype != object and np.isfinite(cells).any()
        }
        if y := next((column for column in CURVE_COLUMNS if column in available), None):
            plot_curves(curve_axes[index], steps, "step" if "step" in available else "iteration", y)
        for axes in return_axes[index], curve_axes[index]:
            axes.set_title(escape_mathtext(name))
    return {"returns": return_figure, "learning": curve_figure}


def plot_means(axes: Axes, runs: Table, x: str, y: str, by: str | None = None) -> None:
    """The mean of column `y` for each category in `x`, with one color for each value in `by`."""
    categories = list(dict.fromkeys(runs[x].tolist()))
    groups = list(runs.groups(by)) if by else [(("",), runs)]
    for index, (_, rows) in enumerate(groups):
        summary = rows.summary(y, x)
        offset = 0.6 * (index - (len(groups) - 1) / 2) / len(groups)
        positions = [categories.index(category) + offset for category in summary[x]]
        (markers,) = axes.plot(positions, summary["mean"], "o", markersize=4)
        axes.vlines(positions, summary["low"], summary["high"], markers.get_color())
    style: dict[str, Any] = {"rotation": 25, "ha": "right"} if runs[x].dtype == object else {}
    axes.set_xticks(
        range(len(categories)), [escape_mathtext(str(name)) for name in categories], **style
    )
    axes.set(xlim=(-0.5, len(categories) - 0.5), xlabel=x, ylabel=y.replace("_", " "))
    if by:
        _add_legend(axes, (name for (name,), _ in groups), (1.02, 0))


def plot_curves(axes: Axes, history: Table, x: str, y: str, by: str = "method") -> None:
    """The mean of column `y` against `x`. A run that has ended is extended with its last value."""
    groups = list(history.select_rows(np.isfinite(history[x] + history[y])).groups(by))
    for _, rows in groups:
        runs = [run for _, run in rows.groups("seed")]
        grid = np.unique(rows[x][rows[x] >= max(run[x][0] for run in runs)])
        grid = grid[np.unique(np.linspace(0, len(grid) - 1, MAX_CURVE_POINTS).astype(int))]
        resampled = [run[y][np.searchsorted(run[x], grid, "right") - 1] for run in runs]
        mean, low, high = compute_bootstrap_interval(np.array(resampled, float))
        (line,) = axes.plot(grid, mean, ".-" if len(grid) < 30 else "-", linewidth=1.2)
        axes.fill_between(grid, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel=x, ylabel=y.replace("_", " "))
    _add_legend(axes, (name for (name,), _ in groups))


def _add_legend(axes: Axes, names: Iterable, location: tuple[float, float] | None = None) -> None:
    """Explicit labels keep names with a leading underscore, which Matplotlib would omit."""
    labels = [escape_mathtext(str(name)) for name in names]
    axes.legend(axes.get_lines(), labels, fontsize="small", loc=location)
