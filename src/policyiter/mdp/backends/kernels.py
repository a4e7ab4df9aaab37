"""Compiled loops over CSR matrices. Index arrays are unsigned, so that Numba omits a sign check.

`transitions` is the model's `(S·A, S)` matrix P, and `chain` is one policy's `(S, S)` matrix P_π.
A kernel with a `state_range` writes only to those states, so threads can run disjoint ranges.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numba
import numpy as np

if TYPE_CHECKING:
    from ..types import CsrArrays, DeterministicPolicy, Indices, PairVector, StateVector, Vector

STATES_PER_BLOCK = 256

# The error bounds hold for any order of summation, so the compiler may fuse multiplications.
compile_kernel = numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")


@numba.njit(inline="always")
def _multiply_row(
    indptr: Indices, indices: Indices, data: Vector, row: int, vector: StateVector
) -> float:
    total = 0.0
    for k in range(indptr[row], indptr[row + 1]):
        total += data[k] * vector[indices[k]]
    return total


@compile_kernel
def improve_policy(
    transitions: CsrArrays,
    chain: CsrArrays,
    rewards: PairVector,
    discounted_values: StateVector,
    q_bounds: PairVector,
    q_bound_offset: float,
    policy: DeterministicPolicy,
    backup_values: StateVector,
    state_range: tuple[int, int],
) -> None:
    """Make `policy`, whose matrix is `chain`, greedy, and write max_a Q(s, a) to `backup_values`.

    `q_bounds` + `q_bound_offset` ≥ Q, which eliminates most actions without computing their
    values. The bounds of the other actions are tightened. A tie keeps the current action.
    """
    indptr, indices, data = transitions
    action_count = len(rewards) // len(policy)
    candidate_pairs, candidate_states = np.empty(
        (2, STATES_PER_BLOCK * action_count + 1), np.uint64
    )
    for block_start in range(state_range[0], state_range[1], STATES_PER_BLOCK):
        # Candidates are collected without a branch, so that loads of their rows can overlap.
        count = 0
        for state in range(block_start, min(block_start + STATES_PER_BLOCK, state_range[1])):
            current_pair = state * action_count + policy[state]
            current_q = rewards[current_pair] + _multiply_row(
                chain[0], chain[1], chain[2], state, discounted_values
            )
            backup_values[state], q_bounds[current_pair] = current_q, current_q - q_bound_offset
            for pair in range(state * action_count, (state + 1) * action_count):
                candidate_pairs[count], candidate_states[count] = pair, state
                may_improve = q_bounds[np.uint64(pair)] + q_bound_offset >= current_q
                count += (pair != current_pair) & may_improve
        for candidate in range(count):
            row, row_state = candidate_pairs[candidate], candidate_states[candidate]
            q = rewards[row] + _multiply_row(indptr, indices, data, int(row), discounted_values)
            q_bounds[row] = q - q_bound_offset
            if q > backup_values[row_state]:
                backup_values[row_state] = q
                policy[row_state] = np.int64(row) - np.int64(row_state) * action_count


@compile_kernel
def run_greedy_sweep(
    transitions: CsrArrays,
    rewards: PairVector,
    discount: float,
    gain: float,
    values: StateVector,
    policy: DeterministicPolicy,
    direction: int,
) -> None:
    """One Gauss-Seidel sweep of value iteration in place, backward if `direction` is -1.

    v(s) ← max_a (r(s, a) − gain + γ Σ_{s' ≠ s} P(s' | s, a) v(s')) / (1 − γ P(s | s, a))
    """
    indptr, indices, data = transitions
    state_count = len(policy)
    action_count = len(rewards) // state_count
    for index in range(state_count):
        state = index if direction > 0 else state_count - 1 - index
        best_q, best_action = -np.inf, 0
        for action in range(action_count):
            pair = state * action_count + action
            off_diagonal = diagonal = 0.0
            for k in range(indptr[pair], indptr[pair + 1]):
                if indices[k] == state:
                    diagonal += data[k]
                else:
                    off_diagonal += data[k] * values[indices[k]]
            q = rewards[pair] - gain + discount * off_diagonal
            if diagonal > 0:
                q /= 1 - discount * diagonal
            if q > best_q:
                best_q, best_action = q, action
        values[state], policy[state] = best_q, best_action


@compile_kernel
def update_chain(
    transitions: CsrArrays,
    pairs: Indices,
    chain_pairs: Indices,
    chain: CsrArrays,
    state_range: tuple[int, int],
) -> None:
    """Copy the rows `pairs` of `transitions` to `chain`, padded with zeros.

    `chain_pairs` records the rows that `chain` holds, so that only changed rows are copied.
    """
    indptr, indices, data = transitions
    chain_indptr, chain_indices, chain_data = chain
    for state in range(*state_range):
        if pairs[state] != chain_pairs[state]:
            chain_pairs[state], offset = pairs[state], np.int64(chain_indptr[state])
            for k in range(indptr[pairs[state]], indptr[pairs[state] + 1]):
                chain_indices[offset], chain_data[offset] = indices[k], data[k]
                offset += 1
            for k in range(offset, np.int64(chain_indptr[state + 1])):
                chain_indices[k], chain_data[k] = state, 0.0


@compile_kernel
def multiply_chain(
    chain: CsrArrays,
    factor: float,
    vector: StateVector,
    product: StateVector,
    state_range: tuple[int, int],
) -> None:
    """product ← factor · P_π · vector."""
    indptr, indices, data = chain
    for state in range(*state_range):
        product[state] = factor * _multiply_row(indptr, indices, data, state, vector)


@compile_kernel
def compute_upper_fraction(chain: CsrArrays) -> float:
    """The fraction of the off-diagonal probability of P_π that is above the diagonal."""
    indptr, indices, data = chain
    upper, off_diagonal = 0.0, 1e-300
    for state in range(len(indptr) - 1):
        for k in range(indptr[state], indptr[state + 1]):
            upper += data[k] * (indices[k] > state)
            off_diagonal += data[k] * (indices[k] != state)
    return upper / off_diagonal


@compile_kernel
def run_evaluation_sweep(
    chain: CsrArrays, discount: float, rewards: StateVector, values: StateVector, direction: int
) -> None:
    """One Gauss-Seidel sweep v ← r_π + γP_π v in place, backward if `direction` is -1."""
    indptr, indices, data = chain
    for index in range(len(values)):
        state = index if direction > 0 else len(values) - 1 - index
        expected_value = _multiply_row(indptr, indices, data, state, values)
        values[state] = rewards[state] + discount * expected_value


@compile_kernel
def factor_preconditioner(chain: CsrArrays, discount: float, inverse_pivots: StateVector) -> None:
    """Write D⁻¹ such that M = (D − L)D⁻¹(D − U) has the row sums of I − γP_π.

    L and U are the strictly lower and upper triangles of γP_π.
    """
    indptr, indices, data = chain
    upper_sums = np.empty(len(inverse_pivots))  # the row sums of D⁻¹U
    for state in range(len(inverse_pivots)):
        lower = upper = 0.0
        for k in range(indptr[state], indptr[state + 1]):
            if indices[k] > state:
                upper += data[k]
            else:
                lower += data[k] * (upper_sums[indices[k]] if indices[k] < state else 1.0)
        inverse_pivots[state] = 1 / (1 - discount * lower)
        upper_sums[state] = discount * upper * inverse_pivots[state]


@compile_kernel
def apply_preconditioner(
    chain: CsrArrays,
    discount: float,
    inverse_pivots: StateVector,
    vector: StateVector,
    result: StateVector,
) -> None:
    """result ← M⁻¹ · vector for the M of `factor_preconditioner`, by two triangular solves."""
    indptr, indices, data = chain
    for state in range(len(inverse_pivots)):
        total = 0.0
        for k in range(indptr[state], indptr[state + 1]):
            if indices[k] < state:
                total += data[k] * result[indices[k]]
        result[state] = (vector[state] + discount * total) * inverse_pivots[state]
    for state in range(len(inverse_pivots) - 1, -1, -1):
        total = 0.0
        for k in range(indptr[state], indptr[state + 1]):
            if indices[k] > state:
                total += data[k] * result[indices[k]]
        result[state] += discount * total * inverse_pivots[state]
