"""Corrections for features of a value network that are narrower than a path's steps.

Training can concentrate the residual in such features, where quadrature along paths misses it.
"""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.devices import map_batches
from ..config import CONFIG
from ..hjb.candidate import Candidate
from ..hjb.equations import LinearEquations
from ..hjb.network import Network, Weights
from ..model.space import StateSpace
from ..model.types import Mask, States
from ..problem.scaling import ProblemScales
from .rollouts import Rollouts, StepValues

BISECTION_STEP_COUNT = 12
BATCH_SIZE = 512


def compute_value_jumps(space: StateSpace, rollouts: Rollouts) -> StepValues:
    """The value's increments minus their trapezoidal estimates from its gradient.

    The last step has no entry. Entries below the detection threshold or at a regime switch are 0.
    """
    value, gradient = rollouts.value, rollouts.value_gradient
    increments = _compute_increments(space, rollouts.y[:-1], rollouts.y[1:])
    left, right = gradient[:-1] * increments, gradient[1:] * increments
    jumps = np.diff(value, axis=0) - (left + right).sum(-1) / 2
    threshold = (np.abs(left) + np.abs(right)).sum(-1) / 2
    threshold += 1e-2 * value[0].std() + 1e-12 * np.abs(value[1:])
    return np.where((np.abs(jumps) > threshold) & ~_is_regime_switch(space, increments), jumps, 0)


def estimate_outlier_gain(candidate: Candidate, scales: ProblemScales, y: States) -> float:
    """The RMS gain at the states `y` from positive outliers of the residual.

    The policy's own paths can leave such a peak so fast, or cancel it so well, that they show no
    error. A better policy would remain on it, for about the time in which the state moves. Boundary
    layers are excluded, since the boundary terms account for them.
    """
    config, distances = CONFIG.estimation, np.abs(y[:, None] - scales.model.space.boundaries)
    y = y[(distances > config.outlier_boundary_distance * scales.length).all((1, 2))]
    if not len(y):
        return 0.0
    equations = candidate.improve_policy(y).equations
    variance = equations.variance / config.outlier_width**2
    rates = np.maximum(
        scales.compute_motion_rates(equations.drift, variance), scales.characteristic_rate
    )
    gains = np.nan_to_num(candidate.compute_residuals(equations) / rates, posinf=0, neginf=0)
    gains -= np.median(gains)
    excess = np.maximum(gains - config.outlier_threshold * np.median(np.abs(gains)), 0)
    return float(np.sqrt(np.mean(excess**2)))


def find_ridge_crossings(
    candidate: Candidate,
    rollouts: Rollouts,
    steps: Int[np.ndarray, " node"],
    paths: Int[np.ndarray, " node"],
    equations: LinearEquations,
) -> tuple[Int[np.ndarray, " crossing"], States]:
    """The nodes whose step the drift carried over a ridge of the value, and the states on it.

    Discrete steps chatter across a ridge, along which the continuous path would slide.
    """
    space, next_steps = candidate.model.space, np.minimum(steps + 1, len(rollouts.y) - 1)
    y, gradient = equations.y, rollouts.value_gradient[steps, paths]
    increments = _compute_increments(space, y, rollouts.y[next_steps, paths])
    next_slope = (rollouts.value_gradient[next_steps, paths] * increments).sum(1)
    is_crossing = ((gradient * increments).sum(1) > 0) & (next_slope < 0)
    drift_effect = (gradient * equations.drift).sum(1) * np.sqrt(rollouts.dt[steps, paths])
    is_drift_dominant = drift_effect > np.sqrt(equations.compute_directional_variance(gradient))
    nodes = np.flatnonzero(is_crossing & is_drift_dominant & ~_is_regime_switch(space, increments))
    padded = np.append(nodes, 0)  # The bisection always runs, so that no later solve compiles it.
    bisect = functools.partial(_bisect_ridge, candidate.network, candidate.weights)
    ridge_states = map_batches(bisect, BATCH_SIZE, y[padded], increments[padded])[:-1]
    return nodes, space.project_states(ridge_states)


@compile_function
def _bisect_ridge(network: Network, weights: Weights, y: States, increments: States) -> States:
    def halve_interval(index: int, y: States) -> States:
        is_rising = (network.compute_gradient(weights, y) * increments).sum(1, keepdims=True) > 0
        return y + jnp.where(is_rising, increments, -increments) * 0.5 ** (index + 2)

    return jax.lax.fori_loop(0, BISECTION_STEP_COUNT, halve_interval, y + increments / 2)


def _compute_increments(space: StateSpace, y: States, next_y: States) -> States:
    increments = next_y - y
    if not space.is_periodic.any():
        return increments
    return np.where(space.is_periodic, (increments + np.pi) % (2 * np.pi) - np.pi, increments)


def _is_regime_switch(space: StateSpace, increments: States) -> Mask:
    return np.count_nonzero(increments[..., list(space.regimes)], axis=-1) > 0
