"""Bounds on the optimal value from one Bellman backup, including floating-point error.

For any vector h, with the Bellman operator T and the residual d = Th − h, MacQueen's bounds are

    Th + γ/(1 − γ) · min d  ≤  V^π  ≤  V*  ≤  Th + γ/(1 − γ) · max d,

where π is greedy for h. Adding a constant to h changes neither bound, so methods keep h near zero,
where its rounding error is smallest. The bounds refer to the model whose rows sum to exactly 1.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.report import Estimate
from .model.matrices import EPSILON, compute_row_maxima
from .model.model import MDP

if TYPE_CHECKING:
    from .types import StateActionTable, StateVector, Vector

SMALLEST_SUBNORMAL = 5e-324


class Bounds(NamedTuple):
    """Th + `lower_offset` ≤ V^π ≤ V* ≤ Th + `upper_offset`, where π is greedy for h."""

    backup_values: StateVector  # Th
    lower_offset: float
    upper_offset: float
    value_norm: float  # a lower bound on max|V*|
    rounding_width: float  # the part of `width` that is due to rounding

    @property
    def width(self) -> float:
        return self.upper_offset - self.lower_offset

    @property
    def policy_gap(self) -> float:
        """An upper bound on max|V* − V^π| / max|V*|."""
        return compute_relative_error(self.width, self.value_norm)

    @property
    def shift(self) -> float:
        """The estimate of V* − Th: the midpoint, or 0 if in range, for exact terminal values."""
        if self.lower_offset <= 0 <= self.upper_offset:
            return 0.0
        return (self.lower_offset + self.upper_offset) / 2


def compute_bounds(
    mdp: MDP, values: StateVector, backup_values: StateVector, rounding_error: float | None = None
) -> Bounds:
    """MacQueen's bounds for h = `values`, given the computed Th = `backup_values`.

    `rounding_error` replaces `mdp.rounding_error` if the backup used higher precision.
    """
    min_residual, max_residual = compute_range(backup_values - values)
    min_backup, max_backup = compute_range(backup_values)
    magnitude = max(max_backup, -min_backup) + max(max_residual, -min_residual)  # ≥ |h| and |Th|
    horizon = mdp.discount / (1 - mdp.discount)
    margin = compute_backup_error(rounding_error or mdp.rounding_error, magnitude) * (1 + horizon)
    lower_offset, upper_offset = horizon * min_residual - margin, horizon * max_residual + margin
    # A state's best reward is within γ·max|V*| of its value, so max|V*| is at least half of it.
    value_norm = max(max_backup + lower_offset, -(min_backup + upper_offset), mdp.reward_norm / 2)
    return Bounds(backup_values, lower_offset, upper_offset, value_norm, 2 * margin)


def compute_backup_bounds(mdp: MDP, values: StateVector) -> Bounds:
    """Apply the Bellman operator to `values`, and return the resulting bounds."""
    return compute_bounds(mdp, values, compute_row_maxima(mdp.compute_action_values(values)))


def compute_backup_error(rounding_error: float, magnitude: float) -> float:
    """A bound on the error of a backup, and a few more operations, of numbers up to `magnitude`."""
    if magnitude == 0:
        return 0.0
    underflow_error = (rounding_error / EPSILON + 5) * SMALLEST_SUBNORMAL
    return (rounding_error + 5 * EPSILON) * magnitude + underflow_error


def compute_precise_action_values(mdp: MDP, values: StateVector) -> tuple[StateActionTable, float]:
    """Action values in extended precision, if the platform has it, and their rounding error."""
    extended_values = values.astype(np.longdouble)
    ones = np.ones_like(extended_values)
    q = mdp.rewards.flatten()
    block_size = max(1, q.size // 16)
    for start in range(0, q.size, block_size):
        block = slice(start, start + block_size)
        rows = mdp.transitions[block].astype(np.longdouble)
        q[block] += mdp.discount * (rows @ extended_values) / np.maximum(rows @ ones, 0.5)
    epsilon_ratio = float(np.finfo(np.longdouble).eps) / EPSILON
    return q.reshape(mdp.rewards.shape), epsilon_ratio * mdp.rounding_error + 2 * EPSILON


def compute_expected_return(mdp: MDP, bounds: Bounds, shift: float) -> Estimate:
    """The mean of Th + `shift` over `mdp.start`, in an interval that contains the mean of V^π."""
    terms = mdp.start * bounds.backup_values
    mean, lower, upper = float(terms.sum()), bounds.lower_offset, bounds.upper_offset
    magnitude = float(np.abs(terms).sum()) + max(abs(lower), abs(upper))
    margin = (math.log2(terms.size) + 24) * EPSILON * magnitude  # NumPy uses pairwise summation.
    return Estimate(mean + shift, mean + lower - margin, mean + upper + margin)


def compute_range(vector: Vector) -> tuple[float, float]:
    """The minimum and the maximum. On short vectors, `min` and `max` are much slower."""
    return vector.item(vector.argmin()), vector.item(vector.argmax())


def compute_relative_error(error: float, norm: float) -> float:
    """`error` / `norm`, with 0 / 0 = 0."""
    if error == 0:
        return 0.0
    return error / norm if norm > 0 else math.inf
