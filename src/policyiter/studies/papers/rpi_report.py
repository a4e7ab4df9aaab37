"""Tables and figures of the Reliable Policy Iteration study."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
from matplotlib.figure import Figure

from ...plots.panels import create_panels
from ..figures import plot_curves, plot_means
from ..table import Table, TableRow
from .rpi import CARTPOLE, DEFAULT_WIDTH, INVERTED_PENDULUM, MDPS, PUBLISHED, UNPERTURBED, WIDTHS

LABEL_COLUMNS = "problem", "change", "width", "method"
MAX_RETURNS = {CARTPOLE: 500, INVERTED_PENDULUM: 1000}
OVERESTIMATION_TOLERANCE = 0.01  # of a critic, relative to the return
# From arXiv 2506.07134v2: scores on CartPole by width, and true values on the inventory.
PAPER_SCORES = {
    PUBLISHED: (85.4, 94.6, 99.0, 99.0, 98.7, 98.9),
    "DQN": (42.4, 39.2, 52.3, 61.3, 69.6, 75.0),
    "Double DQN": (21.6, 38.1, 57.7, 68.2, 69.3, 70.8),
}
PAPER_RESULTS = {
    (CARTPOLE, UNPERTURBED, width, method): score
    for method, scores in PAPER_SCORES.items()
    for width, score in zip(WIDTHS[CARTPOLE], scores, strict=True)
} | {
    ("inventory", UNPERTURBED, "", method): value
    for method, value in {"RPI": 860, "conservative RPI": 830, "least squares": 660}.items()
}


def create_tables(history: Table) -> dict[str, Table]:
    tables = {}
    if "true_value" in history:
        runs = _tabulate_runs(history, MDPS, _summarize_mdp_run)
        tables["mdps"] = _aggregate_seeds(runs, "true_value", "estimate", "over", "falls")
    if "critic" in history:
        runs = _tabulate_runs(history, MAX_RETURNS, _summarize_agent_run)
        tables["scores"] = _aggregate_seeds(runs, "score", "first_perfect")
        if "over" in runs:
            tables["critics"] = _aggregate_seeds(runs.select_finite("over"), "over", "swing")
            del tables["critics"]["paper"]
    return tables


def create_figures(history: Table) -> dict[str, Figure]:
    figures = {"mdps": _create_mdp_figure(history)} if "true_value" in history else {}
    if "critic" not in history:
        return figures
    runs = _tabulate_runs(history, MAX_RETURNS, _summarize_agent_run)
    for x, fixed_labels in ("width", {"change": UNPERTURBED}), ("change", {"width": DEFAULT_WIDTH}):
        if groups := list(runs.where(**fixed_labels).groups("problem")):
            figures[f"score_by_{x}"], axes_list = create_panels(len(groups))
            for axes, ((name,), rows) in zip(axes_list, groups, strict=True):
                plot_means(axes, rows, x, "score", by="method")
                axes.set_title(name)
    if "long_return" in history:
        steps = history.select_finite("long_return")
        figures["critics"] = _create_critic_figure(steps)
        figures["oscillation"] = _create_critic_figure(steps.where(seed=steps["seed"][0]))
    return figures


def _tabulate_runs(
    history: Table, problem_names: Iterable[str], summarize_run: Callable[[Table], TableRow]
) -> Table:
    """A row for each run of these problems: its labels, and the result of `summarize_run`."""
    steps = history.select_rows(np.isin(history["problem"], list(problem_names)))
    return Table.from_rows(
        {name: run[name][0] for name in LABEL_COLUMNS} | summarize_run(run)
        for _, run in steps.groups(*LABEL_COLUMNS, "seed")
    )


def _summarize_agent_run(run: Table) -> TableRow:
    """The metrics of one training run.

    "score" is the mean discounted return in the last tenth of training, and "swing" its mean
    absolute change between evaluations in the second half. "over" is the fraction of evaluations
    at which the critic overestimates.
    """
    steps, returns = run["step"].astype(float), run["discounted_return"]
    is_maximal = run["return"] >= MAX_RETURNS[run["problem"][0]]
    row = {
        "score": returns[steps > 0.9 * steps[-1]].mean(),
        "first_perfect": steps[is_maximal].min(initial=np.inf),
        "swing": np.abs(np.diff(returns[steps >= steps[-1] / 2])).mean(),
    }
    if "long_return" in run and np.isfinite(run["long_return"]).all():
        row["over"] = np.mean(run["critic"] > (1 + OVERESTIMATION_TOLERANCE) * run["long_return"])
    return row


def _summarize_mdp_run(run: Table) -> TableRow:
    """The final values, the fraction of overestimates, and the number of estimate decreases."""
    true_values, estimates = run["true_value"], run["estimate"]
    rounding_error = 1e-9 * np.abs(true_values).max()
    return {
        "true_value": true_values[-1],
        "estimate": estimates[-1],
        "over": np.mean(estimates > true_values + rounding_error),
        "falls": np.count_nonzero(np.diff(estimates) < -rounding_error),
    }


def _aggregate_seeds(runs: Table, mean_column: str, *median_columns: str) -> Table:
    """For each setting: a mean with its interval, the medians, and the paper's result."""
    table = runs.summary(mean_column, LABEL_COLUMNS)
    del table["counted"]
    groups = list(runs.groups(*LABEL_COLUMNS))
    for name in median_columns:
        table[name] = np.array([np.median(rows[name]) for _, rows in groups])
    table["paper"] = np.array([PAPER_RESULTS.get(labels, np.nan) for labels, _ in groups])
    return table


def _create_critic_figure(history: Table) -> Figure:
    """Each method's critic at the initial states, and the return that it estimates."""
    groups = list(history.groups("problem", "method"))
    figure, axes_list = create_panels(len(groups))
    for axes, ((problem, method), steps) in zip(axes_list, groups, strict=True):
        long_table = Table.from_rows(
            row | {"line": label, "value": row[column]}
            for column, label in {"long_return": "Monte Carlo return", "critic": "critic"}.items()
            for row in steps.rows()
        )
        plot_curves(axes, long_table, "step", "value", by="line")
        axes.set(title=f"{problem}: {method}", ylim=(0, min(axes.get_ylim()[1], 300)))
    return figure


def _create_mdp_figure(history: Table) -> Figure:
    figure, axes_list = create_panels(2 * len(MDPS), columns=2)
    contents = ((name, y) for name in MDPS for y in ("true_value", "estimate"))
    for axes, (name, y) in zip(axes_list, contents, strict=True):
        plot_curves(axes, history.where(problem=name), "iteration", y)
        axes.set(title=name, xscale="log")
    return figure
