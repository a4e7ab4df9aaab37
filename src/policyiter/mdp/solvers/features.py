"""The base of the methods with linear features: the basis, policy evaluation and error bounds.

They approximate the action values Q_μ of a stochastic policy μ by f = Φθ. The Bellman operator of
μ on action values is T_μ f = r + γP_μ f, with (P_μ f)(s, a) = Σ P(s' | s, a) μ(a' | s') f(s', a').
"""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from ...core import storage
from ...core.errors import ProblemError, validate_integer
from ...core.file_format import MDPKeys
from ...core.method import Row, Run
from ...core.report import Report, Status
from ..bounds import Bounds, compute_backup_bounds, compute_expected_return, compute_relative_error
from ..model import matrices
from ..model.model import MDP
from ..solution import DEFAULT_TOLERANCE, MDPSolution, convert_initial_policy, encode_one_hot
from .howard import HowardRun

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ..types import (
        Indices,
        Matrix,
        MatrixLike,
        PairMask,
        PairVector,
        StateActionTable,
        StateVector,
        StochasticPolicy,
    )

MIN_DENSE_FEATURE_DENSITY = 0.05  # the fraction of nonzero entries, below which CSR is used


class FeatureState(NamedTuple):
    estimate: PairVector  # f, which is 0 at forbidden pairs
    policy: StochasticPolicy
    active_constraints: Indices  # of the last linear program
    iteration_count: int = 0
    is_stationary: bool = False  # whether further iterations would make no useful progress


class FeatureRun(Run[FeatureState]):
    """`settings` describes the method for `compute_identity`."""

    promises_optimum = False
    tolerance: float
    has_lower_bound: ClassVar[bool]
    """Whether f ≤ Q_μ is proved."""

    def __init__(
        self,
        mdp: MDP,
        features: MatrixLike,
        iterations: int,
        tolerance: float | None,
        initial: object,
        settings: str,
    ) -> None:
        self.mdp, self.tolerance, self.settings = mdp, tolerance or DEFAULT_TOLERANCE, settings
        self.max_iterations = validate_integer("iterations", iterations)
        self.is_allowed = mdp.rewards.ravel() > -np.inf
        self.rewards = np.where(self.is_allowed, mdp.rewards.ravel(), 0)
        self.features = _build_basis(features, self.is_allowed)
        self.initial_actions = (
            mdp.rewards.argmax(axis=1) if initial is None else convert_initial_policy(mdp, initial)
        )

    @abc.abstractmethod
    def create_initial_estimate(self, policy: StochasticPolicy) -> PairVector:
        """f_0, for the initial policy."""

    def create_state(self) -> FeatureState:
        policy = encode_one_hot(self.initial_actions, self.mdp.n_actions)
        return FeatureState(self.create_initial_estimate(policy), policy, np.zeros(0, int))

    def is_done(self, state: FeatureState) -> bool:
        return state.is_stationary or state.iteration_count >= self.max_iterations

    def get_progress(self, state: FeatureState) -> tuple[float, str]:
        fraction = 1.0 if self.is_done(state) else state.iteration_count / self.max_iterations
        return fraction, f"estimate {self._average_over_pairs(state.estimate):.6g}"

    def compute_identity(self) -> str:
        feature_checksum = storage.compute_checksum(matrices.get_buffers(self.features))
        return f"{self.settings} {self.mdp.compute_fingerprint()} {feature_checksum}"

    def build_solution(self, state: FeatureState) -> tuple[MDPSolution, Report]:
        mdp, values = self.mdp, average_over_actions(state.policy, state.estimate)
        policy_bounds = self.evaluate_policy(state.policy)
        value_error, policy_gap = self._bound_errors(values, policy_bounds)
        status: Status = "finished" if self.is_done(state) else "time_limit"
        message = ""
        if max(value_error, policy_gap) <= self.tolerance:
            status = "converged"
        elif state.is_stationary:
            status, message = "stalled", "the features allow no further step"

        arrays = {
            MDPKeys.POLICY: state.policy.argmax(axis=1),
            MDPKeys.VALUE: values,
            MDPKeys.ACTION_VALUES: self._convert_to_table(state.estimate),
        }
        if state.policy.max(axis=1).min() < 1:
            arrays[MDPKeys.PROBABILITIES] = state.policy
        details: dict[str, float | int | str] = {}
        if self.has_lower_bound:
            arrays[MDPKeys.LOWER_BOUND], details["bound"] = values, "proved at every state"
        mean_return = compute_expected_return(mdp, policy_bounds, policy_bounds.shift)
        report = Report(status, value_error, policy_gap, mean_return, "proved", message, details)
        return MDPSolution(mdp.state_encoder, mdp.action_encoder, arrays), report

    def improve_policy(self, policy: StochasticPolicy, estimate: PairVector) -> StochasticPolicy:
        """The greedy policy for `estimate`. A tie keeps the most probable action of `policy`."""
        q, current_actions = self._convert_to_table(estimate), policy.argmax(axis=1)
        is_greedy = q[np.arange(len(q)), current_actions] >= matrices.compute_row_maxima(q)
        actions = np.where(is_greedy, current_actions, q.argmax(axis=1))
        return encode_one_hot(actions, self.mdp.n_actions)

    def evaluate_policy(self, policy: StochasticPolicy) -> Bounds:
        """Proved bounds on V_μ, from the one-action MDP that `policy` induces."""
        averaging = build_averaging_matrix(policy)
        rewards = (averaging @ self.rewards)[:, None]
        chain = MDP(averaging @ self.mdp.transitions, rewards, self.mdp.discount)
        run = HowardRun(chain, min(self.tolerance, DEFAULT_TOLERANCE) / 1000)
        return run.compute_final_bounds(run.run_to_completion())[1]

    def compute_true_action_values(self, policy: StochasticPolicy) -> PairVector:
        """Q_μ = r + γP V_μ."""
        bounds = self.evaluate_policy(policy)
        values = bounds.backup_values + bounds.shift
        return self.rewards + self.mdp.transitions @ (self.mdp.discount * values)

    def create_row(self, estimate: PairVector, true_action_values: PairVector) -> Row:
        """The history row of one iteration."""
        return {
            "estimate": self._average_over_pairs(estimate),
            "true_value": self._average_over_pairs(true_action_values),
        }

    def _average_over_pairs(self, action_values: PairVector) -> float:
        """The mean over the allowed pairs."""
        return float(action_values[self.is_allowed].mean())

    def _bound_errors(self, values: StateVector, policy_bounds: Bounds) -> tuple[float, float]:
        """The report's value error and policy gap, from the bounds on V* at `values` and at V_μ."""
        both = [compute_backup_bounds(self.mdp, v) for v in (values, policy_bounds.backup_values)]
        upper = np.minimum(*(bounds.backup_values + bounds.upper_offset for bounds in both))
        lower = np.maximum(*(bounds.backup_values + bounds.lower_offset for bounds in both))
        norm = max(bounds.value_norm for bounds in both)
        value_error = float(np.maximum(upper - values, values - lower).max())
        policy_gap = float((upper - policy_bounds.backup_values - policy_bounds.lower_offset).max())
        return compute_relative_error(value_error, norm), compute_relative_error(policy_gap, norm)

    def _convert_to_table(self, estimate: PairVector) -> StateActionTable:
        return np.where(self.is_allowed, estimate, -np.inf).reshape(self.mdp.rewards.shape)


def average_over_actions(policy: StochasticPolicy, action_values: PairVector) -> StateVector:
    """v(s) = Σ_a μ(a | s) f(s, a)."""
    return np.einsum("sa,sa->s", policy, action_values.reshape(policy.shape))


def build_averaging_matrix(policy: StochasticPolicy) -> csr_array:
    """The `(S, S·A)` matrix of `average_over_actions`."""
    pairs = np.flatnonzero(policy)
    states = pairs // policy.shape[1]
    return matrices.create_csr(
        (policy.flat[pairs], (states, pairs)), shape=(len(policy), policy.size)
    )


def _build_basis(features: MatrixLike, is_allowed: PairMask) -> Matrix:
    """Columns of maximum norm 1, orthogonal if dense, with the same span on allowed pairs."""
    matrix = matrices.convert_to_matrix("features", features)
    is_sparse = matrices.is_sparse(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != is_allowed.size or not matrix.shape[1]:
        raise ProblemError(
            f"features must have the shape (S·A, n) = ({is_allowed.size}, n), with the pair (s, a) "
            f"in row s·A + a, but has the shape {matrix.shape}."
        )
    matrix = matrices.repack_csr(matrix, copy=True) if is_sparse else matrix
    matrices.scale_rows(matrix, is_allowed.astype(float))
    if not np.isfinite(matrices.get_buffers(matrix)["data"]).all():
        raise ProblemError("features must be finite, but contains NaN or infinity.")
    norms = matrices.convert_to_dense(abs(matrix).max(axis=0)).ravel()
    if not norms.any():
        raise ProblemError("features is zero at every allowed pair.")
    matrix = matrix[:, np.flatnonzero(norms)] * (1 / norms[norms > 0])
    if is_sparse or np.count_nonzero(matrix) < MIN_DENSE_FEATURE_DENSITY * matrix.size:
        return matrices.create_csr(matrix)
    basis, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    basis = basis[:, singular_values > 1e-12 * singular_values[0]]
    return np.ascontiguousarray(basis / np.abs(basis).max(axis=0))
