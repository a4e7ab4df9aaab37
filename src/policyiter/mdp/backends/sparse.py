"""Policy improvement and evaluation for large sparse models."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from ..model import matrices
from ..model.model import MDP
from . import kernels
from .base import Backend, Iterate, sum_neumann_series
from .bicgstab import solve_bicgstab

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ..types import CsrArrays, DeterministicPolicy, StateVector

SWEEPS_PER_EVALUATION = 30
GAUSS_SEIDEL_EVALUATIONS = 16  # before BiCGSTAB is used
BICGSTAB_EVALUATIONS = 6  # before LU is considered
MAX_LU_BANDWIDTH = 5000
MIN_ENTRIES_PER_THREAD = 500_000  # of P_π
MAX_THREADS = 8


class SparseBackend(Backend):
    """Evaluates by the Neumann series while it is fast, then by Gauss-Seidel, BiCGSTAB and LU.

    Attributes:
        chain: P_π for the last selected policy. Each row has capacity for any of its actions.
        chain_pairs: the row of `transitions` that each row of `chain` holds.
        q_bounds: with `q_bound_offset` added, upper bounds on the action values at the last backup.
        discounted_values: γv at the last backup.
    """

    def __init__(self, mdp: MDP) -> None:
        super().__init__(mdp)
        matrix = mdp.transitions
        self.transitions = _view_csr(
            matrix if matrices.is_sparse(matrix) else matrices.create_csr(matrix)
        )
        self.q_bounds, self.q_bound_offset = self.rewards.copy(), 0.0
        self.discounted_values = np.zeros(mdp.n_states)

        indptr, indices, _ = self.transitions
        row_lengths = np.diff(indptr).reshape(mdp.rewards.shape)
        chain_indptr = np.zeros(mdp.n_states + 1, indptr.dtype)
        chain_indptr[1:] = matrices.compute_row_maxima(row_lengths).cumsum()
        entry_count = int(chain_indptr[-1])
        self.chain = chain_indptr, np.empty(entry_count, indices.dtype), np.empty(entry_count)
        self.chain_pairs = np.full(mdp.n_states, -1)

        thread_count = _select_thread_count(entry_count)
        boundaries = (mdp.n_states * index // thread_count for index in range(thread_count + 1))
        self.state_ranges = list(itertools.pairwise(boundaries))

    def improve_policy(
        self, values: StateVector, policy: DeterministicPolicy
    ) -> tuple[DeterministicPolicy, StateVector]:
        # No action value has increased by more than max(γv − γv_previous), plus rounding.
        current, previous = self.mdp.discount * values, self.discounted_values
        magnitude = np.abs(current).max() + np.abs(previous).max() + abs(self.q_bound_offset)
        self.q_bound_offset += (current - previous).max()
        self.q_bound_offset += 4 * self.mdp.rounding_error * (magnitude + self.mdp.reward_norm)
        self.discounted_values = current
        self._select_policy(policy)
        policy, backup_values = policy.copy(), np.empty_like(values)
        self._run_parallel(
            kernels.improve_policy,
            self.transitions,
            self.chain,
            self.rewards,
            self.discounted_values,
            self.q_bounds,
            self.q_bound_offset,
            policy,
            backup_values,
        )
        return policy, backup_values

    def evaluate_policy(
        self, iterate: Iterate, residual: StateVector, target_span: float
    ) -> Iterate:
        """After the Neumann series has been too slow, greedy sweeps also update the policy."""
        discount, gain = self.mdp.discount, iterate.gain
        if not iterate.fallback_count:
            rewards = self._select_policy(iterate.policy)
            iterate = sum_neumann_series(self._multiply_float32, iterate, residual, target_span)
            iterate = iterate.center_values(discount)
            if not iterate.fallback_count:
                return iterate
            # This gain makes the estimate a lower bound, from which one greedy sweep propagates
            # high values across all states.
            gain = float(self._compute_residual(rewards, iterate.values).min())
        values, policy = iterate.values.copy(), iterate.policy.copy()
        for direction in 1, -1:
            kernels.run_greedy_sweep(
                self.transitions, self.rewards, discount, gain, values, policy, direction
            )
        rewards = self._select_policy(policy) - gain
        bicgstab_count = iterate.fallback_count - GAUSS_SEIDEL_EVALUATIONS
        if bicgstab_count > BICGSTAB_EVALUATIONS and self._has_small_bandwidth:
            values += self._solve_lu(policy, self._compute_residual(rewards, values))
        elif bicgstab_count > 0:
            values += self._solve_bicgstab(self._compute_residual(rewards, values), target_span)
        else:
            self._run_gauss_seidel(rewards, values)
        return Iterate(values, gain, policy, iterate.fallback_count + 1).center_values(discount)

    def _select_policy(self, policy: DeterministicPolicy) -> StateVector:
        """Set `chain` to P_π, and return r_π."""
        pairs = self.pair_offsets + policy
        self._run_parallel(
            kernels.update_chain, self.transitions, pairs, self.chain_pairs, self.chain
        )
        return self.rewards[pairs]

    def _run_gauss_seidel(self, rewards: StateVector, values: StateVector) -> None:
        """Update `values` in place, sweeping against the chain's dominant direction, if any."""
        upper_fraction = kernels.compute_upper_fraction(self.chain)
        directions = [-1] if upper_fraction > 0.7 else [1] if upper_fraction < 0.3 else [1, -1]
        for direction in directions * (SWEEPS_PER_EVALUATION // len(directions)):
            kernels.run_evaluation_sweep(self.chain, self.mdp.discount, rewards, values, direction)

    def _solve_bicgstab(self, residual: StateVector, target_span: float) -> StateVector:
        """Approximately solve (I − γP_π)x = `residual`."""
        discount, inverse_pivots = self.mdp.discount, np.empty_like(residual)
        kernels.factor_preconditioner(self.chain, discount, inverse_pivots)

        def apply_preconditioner(vector: StateVector) -> StateVector:
            result = np.empty_like(vector)
            kernels.apply_preconditioner(self.chain, discount, inverse_pivots, vector, result)
            return result

        return solve_bicgstab(
            lambda x: x - self._multiply_chain(x), apply_preconditioner, residual, target_span
        )

    def _solve_lu(self, policy: DeterministicPolicy, residual: StateVector) -> StateVector:
        """Solve (I − γP_π)x = `residual`."""
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import splu

        chain = matrices.create_csr(self.mdp.transitions[self.pair_offsets + policy])
        system = eye_array(len(policy)) - self.mdp.discount * chain
        return splu(system.tocsc(), diag_pivot_thresh=0).solve(residual)

    @functools.cached_property
    def _has_small_bandwidth(self) -> bool:
        """Whether the state graph is like a 1-D or 2-D lattice, so that LU factors stay sparse."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        state_count, (indptr, indices, _) = self.mdp.n_states, self.transitions
        state_indptr = indptr[:: self.mdp.n_actions].astype(np.int64)
        edges = np.ones(len(indices), bool), indices.astype(np.int64), state_indptr
        graph = matrices.create_csr(edges, shape=(state_count, state_count))
        graph.sum_duplicates()
        # A state with many predecessors, such as a terminal state, fills in only one column.
        graph = graph.multiply(graph.sum(0) < 10 * np.sqrt(state_count)).tocsr()
        graph.eliminate_zeros()
        ranks = np.argsort(reverse_cuthill_mckee(graph))
        sources, targets = graph.nonzero()
        bandwidth = np.abs(ranks[sources] - ranks[targets]).max(initial=0)
        return bool(bandwidth <= min(MAX_LU_BANDWIDTH, 30 * np.sqrt(state_count)))

    def _compute_residual(self, rewards: StateVector, values: StateVector) -> StateVector:
        """r + γP_π v − v."""
        return rewards + self._multiply_chain(values) - values

    def _multiply_chain(self, vector: StateVector, scale: float = 1.0) -> StateVector:
        """`scale` · γP_π · `vector`."""
        product, factor = np.empty(len(vector)), scale * self.mdp.discount
        self._run_parallel(kernels.multiply_chain, self.chain, factor, vector, product)
        return product

    def _multiply_float32(self, vector: StateVector) -> StateVector:
        """`_multiply_chain` to seven digits. In float32, more of `vector` fits in the CPU cache."""
        scale = max(vector.max(), -vector.min())
        return self._multiply_chain((vector / scale).astype(np.float32), scale)

    def _run_parallel(self, kernel: Callable[..., None], *arguments: object) -> None:
        """Call `kernel(*arguments, state_range)` for each state range, each in its own thread."""
        if len(self.state_ranges) == 1:
            kernel(*arguments, self.state_ranges[0])
        else:
            list(self._executor.map(functools.partial(kernel, *arguments), self.state_ranges))

    @functools.cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(len(self.state_ranges))


def _select_thread_count(entry_count: int) -> int:
    useful_count = min(MAX_THREADS, entry_count // MIN_ENTRIES_PER_THREAD)
    if useful_count <= 1:
        return 1
    import psutil  # Only large models pay for this import.

    core_count = len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count()
    return min(useful_count, core_count or 1)


def _view_csr(matrix: csr_array) -> CsrArrays:
    """Read-only views with unsigned indices, so that one compiled kernel serves every model."""
    indptr, indices = (
        array.view(f"u{array.itemsize}") for array in (matrix.indptr, matrix.indices)
    )
    views = indptr, indices, matrix.data.view()
    for view in views:
        view.flags.writeable = False
    return views
