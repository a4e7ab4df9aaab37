"""The finite Markov decision process. Its constructor validates it, so methods need not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, SupportsInt

import numpy as np

from ...core import storage
from ...core.errors import ProblemError, validate_discount
from ...core.file_format import Kinds
from ...core.problem import Environment, Problem
from ...core.types import PathLike, QueryInput
from . import matrices, readers
from .labels import LabelEncoder
from .matrices import EPSILON, SUM_TOLERANCE

if TYPE_CHECKING:
    from jaxtyping import Shaped
    from numpy.typing import ArrayLike

    from ..types import Matrix, MatrixLike, PairMask, PairVector, StateActionTable, StateVector

MAX_VALUE = 1e300
MAX_COPIED_ENTRIES = 2**25  # A larger CSR matrix shares the caller's memory.


class MDP(Problem):
    """A finite Markov decision process: maximize E[Σ_t γ^t r(s_t, a_t)].

    It has S states and A actions, and the pair (s, a) has the index s·A + a.

    Args:
        transitions: the probabilities P(s' | s, a), dense `(S, A, S)` or sparse `(S·A, S)`. Rows
            whose sum differs from 1 by rounding are normalized.
        rewards: r as `(S, A)`, with −inf for a forbidden action, whose transitions are ignored.
        discount: γ, in [0, 1).
        start: the initial state, or a probability for each state. Uniform by default.
        states: labels to use in place of state indices.
        actions: labels to use in place of action indices.

    Attributes:
        n_states: S.
        n_actions: A.
        rounding_error: a bound on the error of a computed entry of `transitions @ v`, if |v| ≤ 1.
        reward_norm: max_s |max_a r(s, a)|.
    """

    kind = Kinds.MDP

    def __init__(
        self,
        transitions: MatrixLike,
        rewards: MatrixLike,
        discount: float,
        start: QueryInput = None,
        *,
        states: Iterable[object] | None = None,
        actions: Iterable[object] | None = None,
    ) -> None:
        self._discount = validate_discount(discount)
        self._rewards = matrices.convert_to_floats("rewards", rewards)
        if self._rewards.ndim != 2 or self._rewards.size == 0:
            raise ProblemError(
                "rewards must have the shape (states, actions), with at least one of each, but "
                f"has the shape {self._rewards.shape}."
            )
        self.n_states, self.n_actions = self._rewards.shape
        self.state_encoder = LabelEncoder("state", self.n_states, states)
        self.action_encoder = LabelEncoder("action", self.n_actions, actions)
        self.reward_norm = self._validate_rewards()
        self._transitions, self._shares_memory = self._convert_transitions(transitions)
        self.rounding_error = self._normalize_transitions()
        self._start = self._convert_start(start)
        for array in self._rewards, self._start, *matrices.get_buffers(self._transitions).values():
            array.flags.writeable = False
        self._initial_fingerprint = self.compute_fingerprint() if self._shares_memory else None

    @property
    def transitions(self) -> Matrix:
        """The `(S·A, S)` transition matrix: a CSR array if it was given sparse."""
        return self._transitions

    @property
    def rewards(self) -> StateActionTable:
        """The `(S, A)` rewards."""
        return self._rewards

    @property
    def discount(self) -> float:
        """The discount factor γ."""
        return self._discount

    @property
    def start(self) -> StateVector:
        """The distribution of the initial state."""
        return self._start

    @property
    def states(self) -> Shaped[np.ndarray, " state"]:
        """The label or index of every state, in the order of the arrays."""
        return self.state_encoder.list_labels()

    @property
    def actions(self) -> Shaped[np.ndarray, " action"]:
        """The label or index of every action, in the order of the arrays."""
        return self.action_encoder.list_labels()

    @classmethod
    def from_pairs(
        cls,
        rewards: ArrayLike,
        transitions: MatrixLike,
        discount: float,
        states: ArrayLike,
        actions: ArrayLike,
    ) -> MDP:
        """Read QuantEcon's layout, which lists the L allowed state-action pairs.

        Args:
            rewards: the reward of each pair, `(L,)`.
            transitions: the next-state probabilities of each pair, `(L, S)`, dense or sparse.
            discount: in [0, 1).
            states: the state index of each pair, `(L,)`.
            actions: the action index of each pair, `(L,)`.
        """
        return cls(*readers.read_pairs(rewards, transitions, states, actions), discount)

    @classmethod
    def from_toolbox(
        cls,
        P: ArrayLike | Sequence[MatrixLike],
        R: MatrixLike | Sequence[MatrixLike],
        discount: float,
    ) -> MDP:
        """Read pymdptoolbox's layout.

        Args:
            P: an `(S, S)` transition matrix for each action, dense or sparse.
            R: the rewards, as `(S,)`, as `(S, A)` or in the layout of `P`.
            discount: in [0, 1).
        """
        return cls(*readers.read_toolbox(P, R), discount)

    @classmethod
    def from_gymnasium(cls, env: str | Environment, discount: float) -> MDP:
        """Read the transition table of a toy-text environment.

        Terminal transitions lead to an additional, last state, which is absorbing with reward 0.

        Args:
            env: the environment, or its id.
            discount: in [0, 1).
        """
        transitions, rewards, start = readers.read_gymnasium(env)
        return cls(transitions, rewards, discount, start)

    @classmethod
    def from_csv(cls, path: PathLike, discount: float, start: QueryInput = None) -> MDP:
        """Read a table with the columns state, action, next_state, probability and reward.

        Args:
            path: the CSV file, in UTF-8.
            discount: in [0, 1).
            start: the initial state, or a probability for each state. Uniform by default.
        """
        from .csv_reader import read_csv  # It compiles regular expressions on import.

        validate_discount(discount)
        transitions, rewards, states, actions = read_csv(path)
        return cls(transitions, rewards, discount, start, states=states, actions=actions)

    def compute_action_values(self, values: StateVector) -> StateActionTable:
        """Q(s, a) = r(s, a) + γ Σ_s' P(s' | s, a) v(s').

        Args:
            values: v, in the order of `states`.
        """
        q = (self._transitions @ (self._discount * values)).reshape(self._rewards.shape)
        q += self._rewards
        return q

    def describe_pair(self, pair: SupportsInt) -> str:
        """Text for an error message, such as "state 3, action 0".

        Args:
            pair: the index s·A + a.
        """
        state, action = divmod(int(pair), self.n_actions)
        state_text = self.state_encoder.describe_index(state)
        return f"{state_text}, {self.action_encoder.describe_index(action)}"

    def compute_fingerprint(self) -> str:
        """A digest of the arrays, the discount and the labels."""
        buffers = matrices.get_buffers(self._transitions)
        arrays = buffers | {"r": self._rewards, "start": self._start}
        labels = self.state_encoder.labels, self.action_encoder.labels
        return storage.compute_checksum(arrays, ascii((self._discount, labels)))

    def require_unchanged(self) -> None:
        """Raise `ProblemError` if the caller modified a transition matrix that is shared."""
        if self._shares_memory and self.compute_fingerprint() != self._initial_fingerprint:
            raise ProblemError(
                "transitions was modified after the MDP was created. A matrix of more than "
                f"{MAX_COPIED_ENTRIES:,} entries is shared, not copied: create a new MDP from it."
            )

    def __repr__(self) -> str:
        return f"MDP({self.n_states} states, {self.n_actions} actions, discount {self._discount})"

    def _validate_rewards(self) -> float:
        """Return `reward_norm`, if every state has a finite value."""
        best_rewards = matrices.compute_row_maxima(self._rewards)
        reward_norm = float(np.abs(best_rewards).max())
        if reward_norm <= MAX_VALUE * (1 - self._discount):
            return reward_norm
        for pair in np.flatnonzero(~(self._rewards < np.inf)):
            raise ProblemError(
                f"The reward of {self.describe_pair(pair)} is {self._rewards.flat[pair]}. rewards "
                "must be finite, or -inf for a forbidden action."
            )
        if best_rewards.min() == -np.inf:
            state = self.state_encoder.describe_index(int(best_rewards.argmin()))
            raise ProblemError(
                f"There is no action in {state}: all its rewards are -inf. To make it terminal, "
                "add an action that leads from it to itself with reward 0."
            )
        raise ProblemError(
            f"rewards of magnitude {reward_norm:g} with discount={self._discount} give values "
            f"above {MAX_VALUE:g}. Use a larger unit."
        )

    def _convert_transitions(self, transitions: MatrixLike) -> tuple[Matrix, bool]:
        """`transitions` as `(S·A, S)`, and whether that shares the caller's memory."""
        matrix_shape = self._rewards.size, self.n_states
        tensor_shape = self.n_states, self.n_actions, self.n_states
        is_sparse = matrices.is_sparse(transitions)
        array: Matrix = (
            transitions if is_sparse else matrices.convert_to_floats("transitions", transitions)
        )
        if array.shape not in (matrix_shape, tensor_shape):
            raise ProblemError(
                f"For rewards of shape {self._rewards.shape}, transitions must have the shape "
                f"(S, A, S) = {tensor_shape} or (S·A, S) = {matrix_shape}, but has {array.shape}. "
                "For the layout (A, S, S), use MDP.from_toolbox."
            )
        if not matrices.is_sparse(array):
            return array.reshape(matrix_shape), False
        matrix = matrices.validate_sparse("transitions", array.reshape(matrix_shape))
        shares_memory = array.format == "csr" and matrix.nnz > MAX_COPIED_ENTRIES
        return matrices.repack_csr(matrix, copy=not shares_memory), shares_memory

    def _normalize_transitions(self) -> float:
        """Make allowed rows sum to 1 and forbidden rows zero, and return `rounding_error`."""
        is_allowed = self._rewards.ravel() > -np.inf
        with np.errstate(invalid="ignore", over="ignore"):
            row_sums = self._transitions @ np.ones(self.n_states)
        entries = matrices.get_buffers(self._transitions)["data"]
        sum_error = float(np.abs(row_sums - is_allowed).max())
        if not (sum_error <= 8 * EPSILON and entries.min() >= 0):
            if self._shares_memory:
                self._transitions = matrices.repack_csr(self._transitions, copy=True)
                self._shares_memory = False
            self._validate_probabilities(row_sums, is_allowed)
            factors = np.divide(1, row_sums, out=np.zeros_like(row_sums), where=is_allowed)
            matrices.scale_rows(self._transitions, factors)
            sum_error = EPSILON
        return sum_error + (matrices.compute_max_row_length(self._transitions) + 3) * EPSILON

    def _validate_probabilities(self, row_sums: PairVector, is_allowed: PairMask) -> None:
        pairs, states = matrices.find_negative_or_nan(self._transitions)
        for pair, state in zip(pairs[is_allowed[pairs]], states[is_allowed[pairs]], strict=True):
            raise ProblemError(
                f"The probability that {self.describe_pair(pair)} leads to "
                f"{self.state_encoder.describe_index(state)} is {self._transitions[pair, state]}, "
                "but must be between 0 and 1."
            )
        for pair in np.flatnonzero(is_allowed & (np.abs(row_sums - 1) > SUM_TOLERANCE)):
            hint = " To forbid the action, set its reward to -inf." if row_sums[pair] == 0 else ""
            raise ProblemError(
                f"The probabilities of {self.describe_pair(pair)} sum to {row_sums[pair]:.9g}, "
                f"not 1.{hint}"
            )

    def _convert_start(self, start: QueryInput) -> StateVector:
        """The distribution for one state, a mapping from states to probabilities, or a vector."""
        if start is None:
            return np.full(self.n_states, 1 / self.n_states)
        if isinstance(start, Mapping) or np.ndim(start) == 0:
            by_state = start if isinstance(start, Mapping) else {np.asarray(start).item(): 1.0}
            start = np.zeros(self.n_states)
            start[self.state_encoder.encode_labels(list(by_state))] = list(by_state.values())
        probabilities = matrices.convert_to_floats("start", start)
        total = probabilities.sum()
        if probabilities.shape != (self.n_states,) or not (
            probabilities.min() >= 0 and abs(total - 1) <= SUM_TOLERANCE
        ):
            raise ProblemError(
                f"start must be one state, or {self.n_states} nonnegative probabilities that sum "
                f"to 1, but has the shape {probabilities.shape}, the minimum "
                f"{probabilities.min(initial=np.inf):g} and the sum {total:.9g}."
            )
        return probabilities / total


def require_mdp(problem: object, caller: str) -> MDP:
    """`problem`, if it is an unmodified `MDP`. `caller` is the subject of the error message."""
    if not isinstance(problem, MDP):
        raise ProblemError(f"{caller} needs an MDP, but the problem is a {type(problem).__name__}.")
    problem.require_unchanged()
    return problem
