"""The interface of the two steps of policy iteration, and the evaluation that backends share."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..bounds import compute_range
from ..model.matrices import EPSILON
from ..model.model import MDP

if TYPE_CHECKING:
    from ..types import DeterministicPolicy, StateVector

MAX_CONTRACTION_RATE = 0.8  # per term of the Neumann series; above it, the series is too slow


class Iterate(NamedTuple):
    """A policy, and the estimate `values` + `gain` / (1 − γ) of its value."""

    values: StateVector
    gain: float
    policy: DeterministicPolicy
    fallback_count: int = 0  # evaluations since the Neumann series was too slow; 0 until then

    def center_values(self, discount: float) -> Iterate:
        """The same estimate, with a constant moved to `gain` so that `values` spans zero."""
        offset = compute_offset_from_zero(self.values)
        if offset == 0:
            return self
        gain = self.gain + offset * (1 - discount)
        return Iterate(self.values - offset, gain, self.policy, self.fallback_count)


class Backend(abc.ABC):
    """Policy improvement and evaluation. Results depend on the arguments, not on earlier calls."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self.rewards = mdp.rewards.ravel()
        self.pair_offsets = np.arange(0, mdp.rewards.size, mdp.n_actions)  # s·A for each state s

    @abc.abstractmethod
    def improve_policy(
        self, values: StateVector, policy: DeterministicPolicy
    ) -> tuple[DeterministicPolicy, StateVector]:
        """A greedy policy for v = `values`, and Tv = max_a (r + γPv). `policy` is a warm start."""

    @abc.abstractmethod
    def evaluate_policy(
        self, iterate: Iterate, residual: StateVector, target_span: float
    ) -> Iterate:
        """Approximately solve v = r_π + γP_π v, given `residual` = T_π v − v at `iterate.values`.

        The span (maximum − minimum) of the new residual should be about `target_span` or less.
        """


def sum_neumann_series(
    multiply: Callable[[StateVector], StateVector],
    iterate: Iterate,
    residual: StateVector,
    target_span: float,
) -> Iterate:
    """v + Σ_k (γP_π)^k · `residual`, up to a constant, where `multiply` applies γP_π.

    The span of the terms decays at the chain's mixing rate, however close γ is to 1. If it decays
    too slowly, the partial sum is returned with `fallback_count` = 1.
    """
    values, gain, term = iterate.values.copy(), 0.0, residual
    spans = [float(np.ptp(term))]
    target_span = max(target_span, EPSILON * spans[0])
    while True:
        offset = compute_offset_from_zero(term)
        gain += offset
        term = term - offset
        values += term
        is_slow = len(spans) > 4 and spans[-1] > MAX_CONTRACTION_RATE**4 * spans[-5]
        if is_slow or spans[-1] <= target_span:
            return Iterate(values, gain, iterate.policy, int(is_slow))
        term = multiply(term)
        spans.append(float(np.ptp(term)))


def compute_offset_from_zero(vector: StateVector) -> float:
    """The number in [min, max] of `vector` that is nearest to zero."""
    minimum, maximum = compute_range(vector)
    return minimum if minimum >= 0 else min(0.0, maximum)
