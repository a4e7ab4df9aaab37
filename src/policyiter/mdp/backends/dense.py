"""Policy improvement and evaluation for small or dense models."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..model import matrices
from ..model.model import MDP
from .base import Backend, Iterate, compute_offset_from_zero, sum_neumann_series

if TYPE_CHECKING:
    from ..types import DeterministicPolicy, StateVector

# Up to this size, a direct solve is about as fast as an iterative one, and needs no compilation.
MAX_DIRECT_STATES = 128


class DenseBackend(Backend):
    """Uses only NumPy. Up to `MAX_DIRECT_STATES` states, every evaluation is exact."""

    def __init__(self, mdp: MDP) -> None:
        super().__init__(mdp)
        self.transitions = matrices.convert_to_dense(mdp.transitions)

    def improve_policy(
        self, values: StateVector, policy: DeterministicPolicy
    ) -> tuple[DeterministicPolicy, StateVector]:
        q = self.transitions.dot(self.mdp.discount * values)
        q += self.rewards
        policy = q.reshape(len(values), -1).argmax(axis=1)
        return policy, q[self.pair_offsets + policy]

    def evaluate_policy(
        self, iterate: Iterate, residual: StateVector, target_span: float
    ) -> Iterate:
        """Sum the Neumann series if it is fast; otherwise solve (I − γP_π) Δv = residual − gain."""
        discount, state_count = self.mdp.discount, self.mdp.n_states
        pairs = self.pair_offsets + iterate.policy
        matrix = self.transitions.take(pairs, axis=0)
        matrix *= discount  # γP_π
        if state_count > MAX_DIRECT_STATES and not iterate.fallback_count:
            iterate = sum_neumann_series(matrix.dot, iterate, residual, target_span)
            iterate = iterate.center_values(discount)
            if not iterate.fallback_count:
                return iterate
            residual = self.rewards[pairs] - iterate.values + matrix.dot(iterate.values)
        gain = compute_offset_from_zero(residual)
        matrix.ravel()[:: state_count + 1] -= 1  # γP_π − I
        values = iterate.values + np.linalg.solve(matrix, gain - residual)
        return Iterate(values, gain, iterate.policy, iterate.fallback_count).center_values(discount)
