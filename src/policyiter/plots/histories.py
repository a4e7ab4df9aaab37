"""The convergence figure of a solution's history."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from ..core.types import Arrays
from .panels import create_panels

# The history columns that share a panel, and whether its y axis is logarithmic.
COLUMN_GROUPS = {
    ("value_error", "policy_gap"): True,
    ("residual", "policy_change"): True,
    ("estimate", "true_value"): False,
    ("critic", "discounted_return"): False,
    ("return",): False,
}


def create_history_figures(history: Arrays) -> dict[str, Figure]:
    groups = [group for group in COLUMN_GROUPS if history.keys() & group]
    if not groups:
        return {}
    figure, subplots = create_panels(len(groups))
    for panel, group in zip(subplots, groups, strict=True):
        columns = {name: history[name] for name in group if name in history}
        for name, y in columns.items():
            x = history.get("step", 1 + np.arange(len(y)))
            panel.plot(x, y, ".-", label=name.replace("_", " "))
        if COLUMN_GROUPS[group] and any(((y > 0) & np.isfinite(y)).any() for y in columns.values()):
            panel.set_yscale("log", nonpositive="mask")
        panel.set_xlabel("step" if "step" in history else "iteration")
        panel.legend()
    return {"convergence": figure}
