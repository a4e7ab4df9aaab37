"""Reliable Policy Iteration with a known model (arXiv 2506.07134).

Each evaluation maximizes the mean of f subject to T_μ f ≥ f ≥ f_k. The first inequality implies
f ≤ Q_μ, and it still holds after the greedy step, so f_k is always feasible. The estimates are
therefore nondecreasing lower bounds.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from ...core.method import Method, Row, Run
from ...core.problem import ProblemInput
from ..bounds import compute_backup_bounds, compute_backup_error
from ..model import matrices
from ..model.matrices import EPSILON
from ..model.model import MDP, require_mdp
from .features import FeatureRun, FeatureState, average_over_actions, build_averaging_matrix
from .linear_program import LinearProgram

if TYPE_CHECKING:
    from ..types import DenseMatrix, Indices, Matrix, MatrixLike, PairVector, StochasticPolicy

MAX_BACKUP_SWEEPS = 2000
MAX_OCCUPANCY_SWEEPS = 20_000


@dataclasses.dataclass(frozen=True, eq=False)
class ReliablePI(Method):
    """Policy iteration whose estimate is a proved, nondecreasing lower bound on the policy's value.

    Each iteration maximizes the mean of f = Φθ subject to T_μ f ≥ f ≥ f_k, where T_μ is the
    Bellman operator of the policy μ and f_k is the last estimate. It then makes μ greedy for f.

    Attributes:
        features: Φ as `(S·A, n)`, dense or sparse, with the pair (s, a) in row s·A + a.
        grow: whether each iteration adds a constant, f_k and backups of f_k to the features, which
            prevents stalling. `False` is the published method.
        conservative: whether to move only partway to the greedy policy in each iteration.
        iterations: the maximum number of iterations.
    """

    features: MatrixLike = dataclasses.field(repr=False)
    grow: bool = True
    conservative: bool = False
    iterations: int = 100

    def prepare(
        self, problem: ProblemInput, *, seed: int, tolerance: float | None, initial: object
    ) -> Run:
        return ReliableRun(require_mdp(problem, "ReliablePI"), self, tolerance, initial)


class ReliableRun(FeatureRun):
    has_lower_bound = True

    def __init__(
        self, mdp: MDP, method: ReliablePI, tolerance: float | None, initial: object
    ) -> None:
        super().__init__(mdp, method.features, method.iterations, tolerance, initial, repr(method))
        self.method, self.horizon = method, 1 / (1 - mdp.discount)

    def create_initial_estimate(self, policy: StochasticPolicy) -> PairVector:
        """f_0 = min r / (1 − γ), which is a lower bound for every policy."""
        min_value = self.rewards[self.is_allowed].min() * self.horizon
        return self._enforce_feasibility(policy, min_value * self.is_allowed)

    def run_step(self, state: FeatureState) -> tuple[FeatureState, Row]:
        estimate, active_constraints = self._update_estimate(state)
        policy = self.improve_policy(state.policy, estimate)
        if self.method.conservative:
            step_size = self._compute_step_size(state.policy, policy, estimate)
            policy = state.policy + step_size * (policy - state.policy) if step_size < 1 else policy

        values = average_over_actions(state.policy, estimate)
        bounds = compute_backup_bounds(self.mdp, values)
        max_gap = (bounds.backup_values + bounds.upper_offset - values).max()
        has_converged = max_gap <= self.tolerance * bounds.value_norm / 2
        change = np.abs(estimate - state.estimate).max() if state.iteration_count else math.inf
        min_change = 0 if self.method.grow else 1e-7 * np.abs(estimate).max()
        has_stalled = change <= min_change and np.abs(policy - state.policy).max() < 1e-6
        is_stationary = bool(has_converged or has_stalled)
        next_state = FeatureState(
            estimate, policy, active_constraints, state.iteration_count + 1, is_stationary
        )
        return next_state, self.create_row(estimate, self.compute_true_action_values(state.policy))

    def _update_estimate(self, state: FeatureState) -> tuple[PairVector, Indices]:
        """The policy evaluation step: f_{k+1}, and the active constraints of its linear program.

        The program's variable is g = f − f_k, with g − γP_μ g ≤ T_μ f_k − f_k and g ≥ 0.
        """
        policy, previous = state.policy, state.estimate
        if not state.iteration_count and not self.method.grow:
            # Start from the best feasible estimate in the span of the features, if there is one.
            first, active = self._solve_program(
                state, self.features, self.rewards, nonnegative=False
            )
            if first is not None:
                return self._enforce_feasibility(policy, first), active
        slack = np.maximum(self._compute_residual(policy, previous), 0)
        features, estimate = self.features, previous
        if self.method.grow:
            increment = self._compute_multistep_residual(policy, slack)
            estimate = np.maximum(previous, self._enforce_feasibility(policy, previous + increment))
            columns = np.column_stack([self.is_allowed, previous, slack, increment])
            features = _append_features(features, columns)
        g, active = self._solve_program(state, features, slack, nonnegative=True)
        if g is not None:
            # The maximum of two feasible estimates is feasible, because T_μ is monotone.
            estimate = np.maximum(estimate, self._enforce_feasibility(policy, previous + g))
        return estimate, active

    def _solve_program(
        self, state: FeatureState, features: Matrix, slack: PairVector, *, nonnegative: bool
    ) -> tuple[PairVector | None, Indices]:
        """`LinearProgram.solve` for the policy of `state`. A non-finite g becomes `None`."""
        state_features = self.mdp.discount * (build_averaging_matrix(state.policy) @ features)
        program = LinearProgram(
            features, self.mdp.transitions, state_features, slack, self.is_allowed, nonnegative
        )
        g, active = program.solve(state.active_constraints, max_objective=2 * self.horizon)
        return (g if g is not None and np.isfinite(g).all() else None), active

    def _enforce_feasibility(self, policy: StochasticPolicy, f: PairVector) -> PairVector:
        """f − max(f − T_μ f, 0) / (1 − γ), so T_μ f ≥ f despite solver tolerance and rounding."""
        violation = (f - self.rewards - self._compute_continuation(policy, f))[
            self.is_allowed
        ].max()
        rounding_error = self.mdp.rounding_error + self.mdp.n_actions * EPSILON
        magnitude = np.abs(f).max() + abs(violation) * self.horizon
        violation += 2 * compute_backup_error(rounding_error, magnitude)
        return (f - max(violation, 0) * self.horizon * (1 + 4 * EPSILON)) * self.is_allowed

    def _compute_continuation(self, policy: StochasticPolicy, f: PairVector) -> PairVector:
        """γP_μ f."""
        return self.mdp.transitions @ (self.mdp.discount * average_over_actions(policy, f))

    def _compute_residual(self, policy: StochasticPolicy, f: PairVector) -> PairVector:
        """T_μ f − f."""
        return self.rewards + self._compute_continuation(policy, f) - f

    def _compute_multistep_residual(
        self, policy: StochasticPolicy, residual: PairVector
    ) -> PairVector:
        """T_μⁿ f − f for n about twice the horizon, given `residual` = T_μ f − f."""
        total = residual
        for _ in range(min(math.ceil(2 * self.horizon), MAX_BACKUP_SWEEPS)):
            total = residual + self._compute_continuation(policy, total)
        return total

    def _compute_step_size(
        self, policy: StochasticPolicy, greedy_policy: StochasticPolicy, f: PairVector
    ) -> float:
        """The weight α of the greedy policy g that maximizes a bound on the increase in return.

        With the start distribution ν over pairs, the occupancy dᵀ = (1 − γ)νᵀ(I − γP_μ)⁻¹, its
        next-state distribution δ = dᵀP and the advantage a(x) = (P_g − P_μ)x:

            η₁ = (1 − γ) dᵀa(f),    η₂ = (1 − γ)² νᵀa(T_μ f − f),
            D = γ · Σ_s δ(s) ‖g(· | s) − μ(· | s)‖₁ · span a(f),
            α = (η₁ + η₂) / D if that is positive, and otherwise η₁ / D, clipped to [0, 1].
        """
        transitions, gamma = self.mdp.transitions, self.mdp.discount
        policy_change = greedy_policy - policy

        def compute_advantage(x: PairVector) -> PairVector:
            return transitions @ average_over_actions(policy_change, x)

        is_allowed = self.is_allowed.reshape(policy.shape)
        nu = (self.mdp.start[:, None] * is_allowed / is_allowed.sum(1, keepdims=True)).ravel()
        occupancy = nu
        for _ in range(min(math.ceil(12 * self.horizon), MAX_OCCUPANCY_SWEEPS)):
            delta = occupancy @ transitions
            occupancy = (1 - gamma) * nu + gamma * (delta[:, None] * policy).ravel()
        advantage = compute_advantage(f)
        eta1 = (1 - gamma) * occupancy @ advantage
        eta2 = (1 - gamma) ** 2 * nu @ compute_advantage(self._compute_residual(policy, f))
        D = gamma * (delta @ np.abs(policy_change).sum(1)) * np.ptp(advantage[self.is_allowed])
        if D <= 0:
            return 1.0
        return float(np.clip((eta1 + eta2 if eta1 + eta2 > 0 else eta1) / D, 0, 1))


def _append_features(features: Matrix, columns: DenseMatrix) -> Matrix:
    """`features`, followed by `columns` scaled to maximum norm 1."""
    columns = columns / np.maximum(np.abs(columns).max(axis=0), 1e-300)
    if not matrices.is_sparse(features):
        return np.hstack([features, columns])
    from scipy.sparse import hstack

    return hstack([features, matrices.create_csr(columns)], format="csr")
