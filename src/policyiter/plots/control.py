"""The value, the policy and closed-loop paths of a control problem's solution."""

from __future__ import annotations

import contextlib

import numpy as np
from matplotlib.figure import Figure

from ..control import ControlSolution, simulate
from ..control.simulation.closed_loop import get_default_dt, get_default_horizon
from ..core.errors import ProblemError
from .panels import create_panels, escape_mathtext

POINTS_PER_AXIS = 64
MAX_POLICY_PANELS = 2
MAX_STATE_PANELS, MAX_ACTION_PANELS = 12, 6
PATH_COUNT = 6


def create_figures(solution: ControlSolution) -> dict[str, Figure]:
    figures = {"value_and_policy": _plot_value_and_policy(solution)}
    with contextlib.suppress(ProblemError):  # The paths of a diverged iterate may overflow.
        figures["paths"] = _plot_paths(solution)
    return figures


def _plot_value_and_policy(solution: ControlSolution) -> Figure:
    """The value and the actions over the first two continuous axes.

    The other axes are at the center of `region`. With one continuous axis, each regime has a line.
    """
    space, region = solution.problem.space, solution.problem.region
    axes = [axis for axis in range(space.dimension) if axis not in space.regimes][:2] or [0]
    coordinates = [
        np.linspace(region.low[axis], region.high[axis], POINTS_PER_AXIS) for axis in axes
    ]
    if len(axes) == 1 and space.dimension > 1:
        axes.append(next(axis for axis in space.regimes if axis != axes[0]))
        coordinates.append(space.get_regime_values(region, axes[1]))
    grid = np.meshgrid(*coordinates, indexing="ij")
    x = np.tile((region.low + region.high) / 2, (*grid[0].shape, 1))
    x[..., axes] = np.stack(grid, -1)
    actions = np.moveaxis(solution.policy(x), -1, 0)[:MAX_POLICY_PANELS]
    fields = {"value": solution.value(x)} | {
        f"action {i}": action for i, action in enumerate(actions)
    }
    names = [escape_mathtext(space.names[axis]) for axis in axes]

    figure, subplots = create_panels(len(fields))
    for panel, (title, field) in zip(subplots, fields.items(), strict=True):
        panel.set(title=title, xlabel=names[0])
        if len(axes) == 1:
            panel.plot(coordinates[0], field)
        elif axes[1] in space.regimes:
            labels = [f"{names[1]} = {value:g}" for value in coordinates[1]]
            panel.legend(panel.plot(coordinates[0], field), labels)
        else:
            mesh = panel.pcolormesh(*grid, field, cmap="viridis" if title == "value" else "RdBu_r")
            figure.colorbar(mesh)
            panel.set_ylabel(names[1])
    return figure


def _plot_paths(solution: ControlSolution) -> Figure:
    """The closed-loop states and actions against time, with one color for each path."""
    problem = solution.problem
    dt = get_default_dt(problem)
    horizon = min(get_default_horizon(problem) / 2, 2000 * dt)
    paths = simulate(problem, solution, paths=PATH_COUNT, horizon=horizon, dt=dt)
    time = dt * np.arange(paths.actions.shape[1])
    states, actions = paths.states[:, :-1].T.copy(), paths.actions.T
    is_jump = np.abs(np.diff(states, axis=1)) > np.pi
    states[:, 1:][is_jump & problem.space.is_periodic[:, None, None]] = np.nan  # Angles wrap.
    limits = problem.scales.evaluate_functions(
        problem.space.to_working(paths.states[0, :-1]), paths.actions[0]
    )

    state_count = min(len(states), MAX_STATE_PANELS)
    panel_count = state_count + min(len(actions), MAX_ACTION_PANELS)
    figure, subplots = create_panels(panel_count, 3 if panel_count <= 9 else 4, height=2.6)
    for panel, name, values in zip(
        subplots[:state_count], problem.space.names, states, strict=False
    ):
        panel.plot(time, values, linewidth=0.9)
        panel.set(title=escape_mathtext(name), xlabel="time")
    for index, panel in enumerate(subplots[state_count:]):
        values, title = actions[index], f"action {index}"
        bounds = limits.action_low[:, index], limits.action_high[:, index]
        # Several chattering actions would overlap, as would state-dependent limits.
        is_chattering = np.abs(np.diff(values, axis=0)).mean() > 0.02 * np.ptp(values)
        if is_chattering or any((bound != bound[0]).any() for bound in bounds):
            values, title = values[:, 0], f"{title}, on the first path"
        panel.plot(time, values, linewidth=0.9)
        finite_bounds = [bound for bound in bounds if np.isfinite(bound).all()]
        lines = [panel.plot(time, bound, "k--", linewidth=0.8)[0] for bound in finite_bounds]
        if lines:
            panel.legend(lines[:1], ["limit"], loc="upper right")
        panel.set(title=title, xlabel="time")
    # Omit the time after every path has settled to within 1% of each state's range.
    margin = 0.01 * np.ptp(paths.states, axis=(0, 1))
    is_unsettled = np.abs(paths.states - paths.states[:, -1:]) > margin
    settling_steps = np.flatnonzero(is_unsettled.any((0, 2))).max(initial=0) + 1
    for panel in subplots:
        panel.set_xlim(0, min(horizon, 1.5 * settling_steps * dt))
    return figure
