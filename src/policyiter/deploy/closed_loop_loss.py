"""The closed-loop loss in return that distillation or a zero-order hold causes."""

from __future__ import annotations

import numpy as np
from jaxtyping import Float

from ..control import Box, ControlProblem, ControlSolution, simulate
from ..control.simulation.closed_loop import Paths, get_default_dt, get_default_horizon
from ..control.simulation.user_policy import UserPolicy
from .program import StateBatch

PATH_COUNT = 256
MAX_STEP_COUNT = 2000


def simulate_policy(
    solution: ControlSolution, policy: ControlSolution | UserPolicy, dt: float | None = None
) -> Paths:
    """Paths from `region` and from `start`, with the same noise for every policy.

    The returns are bootstrapped with the solution's value. A non-finite path has an infinite loss.
    """
    problem, space, rng = solution.problem, solution.problem.space, np.random.default_rng(0)
    dt = dt or get_default_dt(problem)
    boxes = problem.region, problem.start
    starts = np.vstack([_sample_states(problem, box, PATH_COUNT // 2, rng) for box in boxes])
    floats_per_step = PATH_COUNT * (problem.dimension + problem.action_size)
    horizon = min(get_default_horizon(problem), min(MAX_STEP_COUNT, 2**25 // floats_per_step) * dt)
    paths = simulate(problem, policy, paths=PATH_COUNT, horizon=horizon, dt=dt, start=starts)
    final_states = paths.states[:, -1]
    is_on_boundary = np.isclose(final_states[:, None], space.user_boundaries, 1e-12, 0)
    is_absorbed = (space.is_absorbing & is_on_boundary).any((1, 2))
    is_finite = np.isfinite(final_states).all(1)
    final_values = solution.value(np.where(is_finite[:, None], final_states, starts)) * ~is_absorbed
    discount = np.exp(-problem.discount_rate * dt * paths.rewards.shape[1])
    returns = np.where(is_finite, paths.returns + discount * final_values, -problem.sign * np.inf)
    return paths._replace(returns=returns)


def estimate_relative_loss(
    solution: ControlSolution, paths: Paths, reference_returns: Float[np.ndarray, " path"]
) -> tuple[float, float]:
    """The mean loss against `reference_returns` and its standard error, over the RMS value."""
    value_scale = np.sqrt(np.mean(solution.value(paths.states[:, 0]) ** 2)) or 1.0
    losses = solution.problem.sign * (reference_returns - paths.returns) / value_scale
    if not np.abs(losses).max() < 1e100:
        return np.inf, 0.0
    return float(losses.mean()), float(losses.std() / np.sqrt(losses.size))


def sample_typical_states(problem: ControlProblem, paths: Paths, count: int) -> StateBatch:
    """States from `paths` (1/2, mostly early), `region` (3/8) and the axes' full ranges (1/8)."""
    rng = np.random.default_rng(1)
    steps = (paths.states.shape[1] * rng.random(count // 2) ** 3).astype(int)
    return np.vstack(
        [
            paths.states[rng.integers(PATH_COUNT, size=steps.size), steps],
            _sample_states(problem, problem.region, 3 * count // 8, rng),
            _sample_states(problem, Box(*problem.space.ranges), count // 8, rng),
        ]
    )


def _sample_states(
    problem: ControlProblem, box: Box, count: int, rng: np.random.Generator
) -> StateBatch:
    return np.asarray(problem.space.to_user(problem.space.sample_states(box, count, rng)))
