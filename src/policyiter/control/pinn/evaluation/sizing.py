"""The size of the collocation network and of its batches, and which of its layers are trained."""

from __future__ import annotations

import numpy as np

from ....numerics.runtime.devices import round_batch_size
from ...config import CONFIG
from ...hjb.network import Weights
from ...model.model import STATE_ARGUMENT
from ...problem.problem import ControlProblem


def get_layer_widths(dimension: int, level: int) -> tuple[int, ...]:
    config = CONFIG.network_size
    if dimension > CONFIG.max_deep_state_count:
        first = min(config.wide_units_per_state * dimension, config.max_wide_width)
        return round(first * config.wide_growth**level), config.second_layer_widths[level]
    first = max(config.deep_width, config.deep_units_per_state * dimension)
    widths = first, *[config.deep_width] * 3
    return tuple(round(width * config.deep_growth**level) for width in widths)


def find_level(problem: ControlProblem, weights: Weights) -> int | None:
    """The level whose layer widths these weights have, if there is one."""
    widths, levels = tuple(map(len, weights.matrices[:-2])), range(CONFIG.network_size.level_count)
    return next((i for i in levels if get_layer_widths(problem.dimension, i) == widths), None)


def is_too_large(weights: Weights) -> bool:
    """Whether a Gauss-Newton step can change only the last two matrices."""
    return _count_weights(weights) > CONFIG.network_size.max_direct_weight_count


def select_batch_size(weights: Weights) -> int:
    config = CONFIG.network_size
    if is_too_large(weights):  # Half of the quadratic form's weights repeat the others.
        count = weights.matrices[-2].size // 2 + weights.matrices[-1].size
        size = np.clip(config.iterative_points_per_weight * count, *config.iterative_batch_range)
    else:
        count = _count_weights(weights)
        size = np.clip(config.direct_points_per_weight * count, *config.direct_batch_range)
    return round_batch_size(int(size))


def should_start_frozen(problem: ControlProblem) -> bool:
    """Whether to fit only the quadratic form and the output layer at first. It is far cheaper."""
    d, config = problem.dimension, CONFIG.network_size
    return (
        d > config.max_unfrozen_state_count
        or (d > config.max_unfrozen_quadratic_state_count and has_quadratic_core(problem))
        or is_linear_quadratic(problem)
    )


def is_linear_quadratic(problem: ControlProblem) -> bool:
    is_constrained = problem.space.has_boundary.any() or problem.scales.is_action_bounded.any()
    return has_quadratic_core(problem) and not is_constrained


def has_quadratic_core(problem: ControlProblem) -> bool:
    """Whether the problem is linear-quadratic, except for boundaries and bounds on the actions."""
    model, space = problem.model, problem.space
    return (
        model.functions.drift.compute_degree(STATE_ARGUMENT) <= 1
        and model.functions.reward.compute_degree(STATE_ARGUMENT) <= 2
        and model.is_quadratic
        and not (space.is_periodic | space.is_log).any()
    )


def _count_weights(weights: Weights) -> int:
    return sum(matrix.size for matrix in weights.matrices)
