"""Tables and figures of the PINN-PI study."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from ...plots.panels import create_panels
from ..figures import plot_curves
from ..table import Table, TableRow
from . import theory
from .pinn_pi import MODEL_FREE

MIN_RELATIVE_DECREASE = 0.01  # of the score between iterations, to count in the column "falls"


def create_tables(history: Table) -> dict[str, Table]:
    tables = {}
    if "score" in history:
        tables["returns"] = _summarize_scores(history.select_finite("score"))
    if "true_error" in history:
        tables["theory"] = theory.summarize_errors(history)
    return tables


def create_figures(history: Table) -> dict[str, Figure]:
    figures = {"theory": theory.create_figure(history)} if "true_error" in history else {}
    groups = list(history.select_finite("score").groups("problem")) if "score" in history else []
    for x in ("iteration", "seconds") if groups else ():
        figures[f"return_by_{x}"], axes_list = create_panels(len(groups))
        for axes, ((name,), steps) in zip(axes_list, groups, strict=True):
            plot_curves(axes, steps, x, "score")
            axes.set(title=name, ylabel="return", xscale="log" if x == "seconds" else "linear")
            if np.ptp(steps["score"]) > 20:
                axes.set_yscale("symlog", linthresh=1)
            axes.tick_params(axis="x", which="minor", labelbottom=False)
    return figures


def _summarize_scores(history: Table) -> Table:
    """The final score, the number of decreases, and the time to reach SAC's final score."""
    rows = []
    for _, steps in history.groups("problem"):
        runs = Table.from_rows(_summarize_run(run) for _, run in steps.groups("method", "seed"))
        baseline_scores = runs.where(method=MODEL_FREE)["score"]
        for row in runs.summary("score").rows():
            group = runs.where(method=row["method"])
            row |= {key: group[key].mean() for key in ("greedy_score", "seconds") if key in group}
            row |= {"iterations": group["iteration"].sum(), "falls": group["falls"].sum()}
            if baseline_scores.size and row["method"] != MODEL_FREE:
                crossing_times = [
                    run["seconds"][run["score"] >= baseline_scores.mean()].min(initial=np.inf)
                    for _, run in steps.where(method=row["method"]).groups("seed")
                ]
                row["seconds_to_sac"] = np.median(crossing_times)
            del row["counted"]
            rows.append(row)
    return Table.from_rows(rows)


def _summarize_run(run: Table) -> TableRow:
    scores = run["score"]
    has_decreased = np.diff(scores) < -MIN_RELATIVE_DECREASE * np.abs(scores[:-1])
    return run.rows()[-1] | {"falls": np.count_nonzero(has_decreased)}
