"""Collocation points: from the region, from rollouts, and from the boundaries near them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...config import CONFIG
from ...hjb.equations import LinearEquations
from ...model.types import States, Values
from ...problem.problem import ControlProblem
from ...verification.error_estimation import ROLLOUT_BATCH_SIZE
from ...verification.rollouts import PathValues, Rollouts, StepValues


def sample_points(
    problem: ControlProblem, pool: States, count: int, rng: np.random.Generator
) -> tuple[States, States]:
    """States from the region and near `pool`, and the outward normals of those on a boundary."""
    space, length, config = problem.space, problem.scales.length, CONFIG.sampling
    uniform = space.sample_states(problem.region, int(config.region_fraction * count), rng)
    pooled = pool[rng.integers(len(pool), size=count - len(uniform))]
    jitter = config.jitter * length * space.is_dynamic * rng.standard_normal(pooled.shape)
    pooled = pooled + jitter * rng.exponential(size=(len(pooled), 1))
    y = space.project_states(np.vstack([uniform, pooled]))
    normals = np.zeros(y.shape)
    nearby = np.argwhere(np.abs(y[:, None] - space.boundaries) < config.boundary_distance * length)
    if len(nearby):
        boundary_count = min(int(config.boundary_fraction * count), len(nearby))
        sources, sides, axes = nearby[rng.integers(len(nearby), size=boundary_count)].T
        targets = rng.choice(count, boundary_count, replace=False)
        y[targets] = y[sources]
        y[targets, axes], normals[targets, axes] = space.boundaries[sides, axes], 2.0 * sides - 1
    return y, normals


def compute_point_weights(problem: ControlProblem, equations: LinearEquations) -> Values:
    """The weight of each equation: less for remote states, and 0 where it is undefined."""
    rates = problem.scales.compute_motion_rates(equations.drift, equations.variance)
    is_defined = np.isfinite(rates + equations.source)
    return np.where(is_defined, compute_remoteness(problem, equations.y) ** -2, 0)


def compute_remoteness(problem: ControlProblem, y: States) -> Values:
    """1 within two lengths of the center, and beyond that growing as the network's inputs do."""
    space, length = problem.space, problem.scales.length
    distance = np.abs(y - problem.scales.center) * space.is_interval
    ratio = distance / length
    if space.is_log.any():
        ratio = np.where(space.is_log, np.exp(np.minimum(distance - length, 6) / 2), ratio)
    return np.maximum(ratio.max(-1) / 2, 1)


def sample_visited_states(
    problem: ControlProblem, rollouts: Rollouts, rho: float, rng: np.random.Generator
) -> States:
    """Half are weighted by time and half by steps, both discounted at the rate λ + `rho`."""
    discount = np.exp(-(problem.discount_rate + rho) * rollouts.time) * (rollouts.dt > 0)
    weights = _normalize_total(discount * rollouts.dt) + _normalize_total(discount)
    return _sample_steps(rollouts, weights, CONFIG.sampling.pool_size, rng)


def sample_high_error_states(
    problem: ControlProblem, rollouts: Rollouts, errors: PathValues, rng: np.random.Generator
) -> States:
    """States along the paths with the largest errors, such as those that diverge."""
    errors = np.nan_to_num(errors, nan=1e100, posinf=1e100, neginf=-1e100)
    priorities = np.abs(errors - np.median(errors))
    max_priority = np.quantile(priorities, CONFIG.sampling.error_quantile) or np.inf
    weights = np.minimum(priorities, max_priority) * _compute_distance_fractions(problem, rollouts)
    return _sample_steps(rollouts, weights, CONFIG.sampling.pool_size // 2, rng)


def sample_exterior_paths(
    problem: ControlProblem,
    simulate_rollouts: Callable[[States, int], Rollouts],
    rho: float,
    follow_escapes: bool,
    rng: np.random.Generator,
) -> list[States]:
    """States on paths from around the region. Optimal paths avoid boundaries, but depend on them.

    `simulate_rollouts` takes the starts and a number of segments. With `follow_escapes`, escaping
    paths are continued, since the start of an escape does not determine its cost.
    """
    config = CONFIG.sampling
    starts = sample_surroundings(problem, config.exterior_batch_count * ROLLOUT_BATCH_SIZE, rng)
    batches = (simulate_rollouts(y, 1) for y in np.split(starts, config.exterior_batch_count))
    rollouts = Rollouts(*map(np.hstack, zip(*batches, strict=True)))
    samples = [sample_visited_states(problem, rollouts, rho, rng)]
    if follow_escapes and (scores := _compute_escape_scores(problem, rollouts)).any():
        escape_starts = rng.choice(starts, ROLLOUT_BATCH_SIZE, p=_normalize_total(scores))
        escapes = simulate_rollouts(escape_starts, config.escape_segment_count)
        weights = _compute_escape_scores(problem, escapes) * (escapes.dt > 0)
        samples.append(_sample_steps(escapes, weights, config.pool_size // 6, rng))
    return samples


def sample_surroundings(
    problem: ControlProblem, count: int, rng: np.random.Generator, exceed_ranges: bool = False
) -> States:
    """States from the stretched region. Only with `exceed_ranges` do they pass open boundaries."""
    space, center = problem.space, problem.scales.center
    stretch = rng.uniform(1, CONFIG.sampling.max_region_stretch, (count, 1))
    y = center + (space.sample_states(problem.region, count, rng) - center) * stretch
    clipped = np.clip(y, *space.to_working(space.ranges))
    return space.project_states(np.where(exceed_ranges & space.is_interval, y, clipped))


def _compute_escape_scores(problem: ControlProblem, rollouts: Rollouts) -> PathValues:
    """The excess of each path's ratio of final to initial remoteness over `min_escape_ratio`."""
    initial, final = compute_remoteness(problem, rollouts.y[[0, -1]])
    ratio = np.nan_to_num(final / initial, posinf=0)
    return np.maximum(ratio - CONFIG.sampling.min_escape_ratio, 0)


def _compute_distance_fractions(problem: ControlProblem, rollouts: Rollouts) -> StepValues:
    """Each step's fraction of the discounted distance that its path covers."""
    remoteness = compute_remoteness(problem, rollouts.y)
    distance = (np.abs(np.diff(rollouts.y, axis=0)) / problem.scales.length).max(-1)
    distance = np.pad(distance, ((0, 1), (0, 0))) / remoteness
    distance = np.minimum(distance, CONFIG.sampling.max_step_distance) / remoteness
    distance = np.nan_to_num(distance * np.exp(-problem.discount_rate * rollouts.time))
    return distance / (distance.sum(0) + 1e-300)


def _sample_steps(
    rollouts: Rollouts, weights: StepValues, count: int, rng: np.random.Generator
) -> States:
    rows = rng.choice(weights.size, count, p=_normalize_total(np.ravel(weights) + 1e-300))
    return rollouts.y.reshape(weights.size, -1)[rows]


def _normalize_total(weights: Values) -> Values:
    return weights / max(float(weights.sum()), 1e-300)
