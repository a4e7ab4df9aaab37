"""Conversion of other libraries' layouts to the transitions and rewards that `MDP` takes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.errors import ProblemError
from . import matrices

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..types import Indices, Matrix, MatrixLike, StateActionTable, StateVector

MAX_PAIRS = 2**28


def create_reward_table(state_count: int, action_count: int) -> StateActionTable:
    """A table of −inf, in which every action is forbidden."""
    if state_count * action_count > MAX_PAIRS:
        raise ProblemError(
            f"{state_count:,} states times {action_count:,} actions exceeds the limit of "
            f"{MAX_PAIRS:,} pairs. Reuse the same action labels or indices in all states."
        )
    return np.full((state_count, action_count), -np.inf)


def read_pairs(
    rewards: ArrayLike, transitions: MatrixLike, states: ArrayLike, actions: ArrayLike
) -> tuple[Matrix, StateActionTable]:
    """The transitions and rewards for `MDP.from_pairs`."""
    rewards = matrices.convert_to_floats("rewards", rewards)
    matrix = _validate_matrix("transitions", transitions)
    states, actions = _validate_indices("states", states), _validate_indices("actions", actions)
    shapes = rewards.shape, states.shape, actions.shape
    if set(shapes) != {matrix.shape[:1]} or not rewards.size or states.max() >= matrix.shape[1]:
        raise ProblemError(
            "rewards, states and actions need one entry for each row of transitions, and each "
            f"state needs a column, but their shapes are {shapes} and {matrix.shape}."
        )
    action_count = int(actions.max()) + 1
    reward_table = create_reward_table(matrix.shape[1], action_count)
    pairs = states * action_count + actions
    for pair in np.flatnonzero(np.bincount(pairs) > 1):
        raise ProblemError(
            f"The pair of state {pair // action_count} and action {pair % action_count} is "
            f"given more than once, in the rows {np.flatnonzero(pairs == pair).tolist()}."
        )
    reward_table.flat[pairs] = rewards
    return _scatter_rows(matrix, pairs, reward_table.size), reward_table


def read_toolbox(P: Any, R: Any) -> tuple[Matrix, StateActionTable]:
    """The transitions and rewards for `MDP.from_toolbox`, whose arguments are not yet validated."""
    requirement = "P must hold one (S, S) matrix for each action"
    if matrices.is_sparse(P) or not np.iterable(P):
        raise ProblemError(f"{requirement}, but is a {type(P).__name__}.")
    transitions = [_validate_matrix("Each matrix of P", matrix) for matrix in P]
    shapes = {matrix.shape for matrix in transitions}
    state_count, action_count = transitions[0].shape[0] if transitions else 0, len(transitions)
    if shapes != {(state_count, state_count)}:
        raise ProblemError(f"{requirement}, but has the shapes {shapes}.")
    rewards = _read_toolbox_rewards(R, transitions)
    if rewards.shape != (state_count, action_count):
        raise ProblemError(
            f"R must have the shape {(state_count, action_count)}, but has {rewards.shape}."
        )
    if not any(map(matrices.is_sparse, transitions)):
        return np.stack(transitions, axis=1), rewards
    from scipy.sparse import vstack

    row_order = np.arange(rewards.size).reshape(action_count, state_count).T.ravel()
    return vstack(list(map(matrices.create_csr, transitions)), format="csr")[row_order], rewards


def read_gymnasium(env: Any) -> tuple[Matrix, StateActionTable, StateVector]:
    """The transitions, rewards and start distribution for `MDP.from_gymnasium`.

    Gymnasium declares no interface for the attributes of toy-text environments, so each is probed.
    """
    if isinstance(env, str):
        import gymnasium

        try:
            env = gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise ProblemError(f"Gymnasium cannot make env={env!r}: {error}") from None
    unwrapped = getattr(env, "unwrapped", env)
    if not hasattr(unwrapped, "P"):
        raise ProblemError(f"env={env} has no transition table P, as toy-text environments do.")
    if getattr(unwrapped, "fickle_passenger", False):
        raise ProblemError(
            f"env={env} has fickle_passenger=True, which its transition table P does not model."
        )
    terminal_state, action_count = len(unwrapped.P), int(unwrapped.action_space.n)
    entries = [
        (terminal_state * action_count + action, terminal_state, 1.0, 0.0)
        for action in range(action_count)
    ]
    entries += [
        (state * action_count + action, terminal_state if terminated else next_state, p, p * reward)
        for state in range(terminal_state)
        for action, outcomes in unwrapped.P[state].items()
        for p, next_state, reward, terminated in outcomes
    ]
    pairs, next_states, probabilities, weighted_rewards = map(np.array, zip(*entries, strict=True))
    rewards = create_reward_table(terminal_state + 1, action_count)
    rewards.flat[pairs] = np.bincount(pairs, weighted_rewards)[pairs]
    uniform = np.full(terminal_state, 1 / terminal_state)
    start = np.append(getattr(unwrapped, "initial_state_distrib", uniform), 0)
    shape = rewards.size, len(rewards)
    return matrices.assemble_matrix(pairs, next_states, probabilities, shape), rewards, start


def _read_toolbox_rewards(R: Any, transitions: list[Matrix]) -> StateActionTable:
    """The expected rewards, from rewards by state, by pair or by transition."""
    if matrices.is_sparse(R) or not len(R) or np.ndim(R[0]) < 2:
        rewards = matrices.convert_to_floats("R", R)
        return np.tile(rewards[:, None], len(transitions)) if rewards.ndim == 1 else rewards
    reward_matrices = [_validate_matrix("Each matrix of R", matrix) for matrix in R]
    shapes = [matrix.shape for matrix in reward_matrices]
    if shapes != [matrix.shape for matrix in transitions]:
        raise ProblemError(
            f"R must have the shape (S,), (S, A) or that of P, but holds matrices of {shapes}."
        )
    return np.column_stack(
        [(p * r).sum(axis=1) for p, r in zip(transitions, reward_matrices, strict=True)]
    )


def _validate_matrix(name: str, values: MatrixLike) -> Matrix:
    matrix = matrices.convert_to_matrix(name, values)
    if matrix.ndim != 2:
        raise ProblemError(f"{name} must be a matrix, but has the shape {matrix.shape}.")
    return matrix


def _validate_indices(name: str, values: ArrayLike) -> Indices:
    numbers = matrices.convert_to_floats(name, values)
    is_valid = (numbers >= 0) & (numbers <= MAX_PAIRS) & (numbers == numbers.round())
    if not is_valid.all():
        raise ProblemError(
            f"{name} must be integers from 0 to {MAX_PAIRS:,}, but holds {numbers[~is_valid][0]}."
        )
    return numbers.astype(np.int64)


def _scatter_rows(matrix: Matrix, rows: Indices, row_count: int) -> Matrix:
    """A matrix of `row_count` rows, which is `matrix` at `rows` and zero elsewhere."""
    shape = row_count, matrix.shape[1]
    if matrices.is_sparse(matrix):
        entries = matrix.tocoo()
        return matrices.create_csr((entries.data, (rows[entries.row], entries.col)), shape=shape)
    result = np.zeros(shape)
    result[rows] = matrix
    return result
