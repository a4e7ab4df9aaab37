"""Approximate policy iteration by least squares: a baseline, which can oscillate."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from ...core.method import Method, Row, Run
from ...core.problem import ProblemInput
from ..model import matrices
from ..model.model import require_mdp
from .features import FeatureRun, FeatureState

if TYPE_CHECKING:
    from ..types import MatrixLike, PairVector, StochasticPolicy


@dataclasses.dataclass(frozen=True, eq=False)
class ApproximatePI(Method):
    """Policy iteration with a least-squares fit of the action values. It gives no lower bound.

    Each iteration sets f = Φθ with θ = argmin ‖Φθ − Q_μ‖₂, and makes μ greedy for f.

    Attributes:
        features: Φ as `(S·A, n)`, dense or sparse, with the pair (s, a) in row s·A + a.
        iterations: the maximum number of iterations. It stops earlier if the policy is unchanged.
    """

    features: MatrixLike = dataclasses.field(repr=False)
    iterations: int = 100

    def prepare(
        self, problem: ProblemInput, *, seed: int, tolerance: float | None, initial: object
    ) -> Run:
        mdp = require_mdp(problem, "ApproximatePI")
        return ApproximateRun(mdp, self.features, self.iterations, tolerance, initial, repr(self))


class ApproximateRun(FeatureRun):
    has_lower_bound = False

    def create_initial_estimate(self, policy: StochasticPolicy) -> PairVector:
        return np.zeros(policy.size)

    def run_step(self, state: FeatureState) -> tuple[FeatureState, Row]:
        features, q = self.features, self.compute_true_action_values(state.policy)
        if matrices.is_sparse(features):
            from scipy.sparse.linalg import lsqr

            weights = lsqr(features, q, atol=1e-14, btol=1e-14)[0]
        else:  # Dense features are orthogonal.
            weights = q @ features / np.einsum("pn,pn->n", features, features)
        estimate = features @ weights
        policy = self.improve_policy(state.policy, estimate)
        is_stationary = np.array_equal(policy, state.policy)
        next_state = FeatureState(
            estimate, policy, state.active_constraints, state.iteration_count + 1, is_stationary
        )
        return next_state, self.create_row(estimate, q)
