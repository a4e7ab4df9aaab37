"""The solution of a finite MDP, and its use as the starting point of another solve."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import ProblemError
from ..core.file_format import Kinds, MDPKeys
from ..core.problem import ProblemInput
from ..core.report import Report, Status
from ..core.solution import Solution
from ..core.types import Arrays, Metadata, QueryInput, QueryResult
from .bounds import Bounds, compute_bounds, compute_expected_return, compute_relative_error
from .model import matrices
from .model.labels import LabelEncoder
from .model.model import MDP, require_mdp

if TYPE_CHECKING:
    from jaxtyping import Float, Shaped
    from numpy.typing import ArrayLike

    from .types import DeterministicPolicy, StateActionTable, StateVector

DEFAULT_TOLERANCE = 1e-8


class MDPSolution(Solution):
    """A policy for an `MDP`. Queries take one state or an array of states, as indices or labels.

    Args:
        state_encoder: the states of the model.
        action_encoder: the actions of the model.
        arrays: the tables, under the keys of `MDPKeys`.
        mdp: the model from which action values are computed on first use, if `arrays` has none.
    """

    kind = Kinds.MDP

    def __init__(
        self,
        state_encoder: LabelEncoder,
        action_encoder: LabelEncoder,
        arrays: Arrays,
        mdp: MDP | None = None,
    ) -> None:
        self._state_encoder, self._action_encoder = state_encoder, action_encoder
        self._arrays, self._mdp = arrays, mdp

    @classmethod
    def from_values(cls, mdp: MDP, values: ArrayLike) -> MDPSolution:
        """The greedy policy for estimated values, with its bounds. It can serve as `initial`.

        Args:
            mdp: the model.
            values: a finite number for each state, in the order of `mdp.states`.
        """
        mdp = require_mdp(mdp, "from_values")
        values = matrices.convert_to_floats("values", values)
        if values.shape != (mdp.n_states,) or not np.isfinite(values).all():
            raise ProblemError(
                f"values must be {mdp.n_states} finite numbers, one for each state, but has the "
                f"shape {values.shape} with {np.isfinite(values).sum()} finite entries."
            )
        q = mdp.compute_action_values(values)
        bounds = compute_bounds(mdp, values, matrices.compute_row_maxima(q))
        status: Status = "converged" if bounds.policy_gap <= DEFAULT_TOLERANCE else "finished"
        solution, report = build_greedy_solution(mdp, q.argmax(axis=1), bounds, 0, status)
        solution.report, solution.history = report, {}
        return solution

    @property
    def states(self) -> Shaped[np.ndarray, " state"]:
        """The label or index of every state, in the model's order."""
        return self._state_encoder.list_labels()

    @property
    def actions(self) -> Shaped[np.ndarray, " action"]:
        """The label or index of every action, in the order of `probabilities`."""
        return self._action_encoder.list_labels()

    def policy(self, x: QueryInput) -> QueryResult:
        """The action in each state: the most probable one, if the policy is stochastic.

        Args:
            x: a state, or an array of states.
        """
        return self._action_encoder.decode_indices(self._get_entries(MDPKeys.POLICY, x))

    def value(self, x: QueryInput) -> QueryResult:
        """The estimate of the optimal value of each state.

        Args:
            x: a state, or an array of states.
        """
        return self._get_entries(MDPKeys.VALUE, x)

    def probabilities(self, x: QueryInput) -> Float[np.ndarray, "*batch action"]:
        """The probability of each action, along a new last axis.

        Args:
            x: a state, or an array of states.
        """
        if MDPKeys.PROBABILITIES in self._arrays:
            return self._get_entries(MDPKeys.PROBABILITIES, x)
        return encode_one_hot(self._get_entries(MDPKeys.POLICY, x), self._action_encoder.count)

    def q(self, x: QueryInput, a: QueryInput) -> QueryResult:
        """The value of taking action `a` in state `x`, or −inf if that is forbidden.

        Args:
            x: a state, or an array of states.
            a: an action, or an array of actions that broadcasts with `x`.
        """
        q = self._get_action_values()
        return q[self._state_encoder.encode_labels(x), self._action_encoder.encode_labels(a)]

    def lower_bound(self, x: QueryInput) -> QueryResult:
        """A lower bound on the policy's value, proved at every state.

        Args:
            x: a state, or an array of states.
        """
        if MDPKeys.LOWER_BOUND not in self._arrays:
            return super().lower_bound(x)
        return self._get_entries(MDPKeys.LOWER_BOUND, x)

    def encode_contents(self) -> tuple[Metadata, Arrays]:
        metadata = {
            MDPKeys.STATE_LABELS: self._state_encoder.labels,
            MDPKeys.ACTION_LABELS: self._action_encoder.labels,
        }
        return metadata, self._arrays | {MDPKeys.ACTION_VALUES: self._get_action_values()}

    @classmethod
    def from_contents(
        cls, metadata: Metadata, arrays: Arrays, problem: ProblemInput | None
    ) -> MDPSolution:
        state_count, action_count = arrays[MDPKeys.ACTION_VALUES].shape
        solution = cls(
            LabelEncoder("state", state_count, metadata[MDPKeys.STATE_LABELS]),
            LabelEncoder("action", action_count, metadata[MDPKeys.ACTION_LABELS]),
            arrays,
        )
        if problem is not None:
            solution.align_values(require_mdp(problem, "This solution"))  # raises on a mismatch
        return solution

    def align_values(self, mdp: MDP) -> StateVector:
        """The values in the state order of `mdp`, matched by label if both have labels.

        Args:
            mdp: a model with the same states and the same number of actions.
        """
        state_count, action_count = self._state_encoder.count, self._action_encoder.count
        if (state_count, action_count) != mdp.rewards.shape:
            raise ProblemError(
                f"The solution has {state_count} states and {action_count} actions, so it does "
                f"not belong to this {mdp}."
            )
        if self._state_encoder.labels is None or mdp.state_encoder.labels is None:
            return self._arrays[MDPKeys.VALUE].copy()
        return self.value(mdp.states)

    def _get_entries(self, key: str, x: QueryInput) -> QueryResult:
        if _is_jax_tracer(x) and self._state_encoder.labels is None:
            import jax.numpy as jnp

            return jnp.asarray(self._arrays[key])[x]
        return self._arrays[key].take(self._state_encoder.encode_labels(x), axis=0)

    def _get_action_values(self) -> StateActionTable:
        if MDPKeys.ACTION_VALUES not in self._arrays and self._mdp is not None:
            self._mdp.require_unchanged()
            values = self._arrays[MDPKeys.VALUE]
            self._arrays[MDPKeys.ACTION_VALUES] = self._mdp.compute_action_values(values)
        return self._arrays[MDPKeys.ACTION_VALUES]


def build_greedy_solution(
    mdp: MDP,
    policy: DeterministicPolicy,
    bounds: Bounds,
    shift: float,
    status: Status,
    message: str = "",
) -> tuple[MDPSolution, Report]:
    """The solution with the values Th + `shift`, where `policy` is greedy for h."""
    arrays = {
        MDPKeys.POLICY: policy,
        MDPKeys.VALUE: bounds.backup_values + shift,
        MDPKeys.LOWER_BOUND: bounds.backup_values + bounds.lower_offset,
    }
    max_error = max(bounds.upper_offset - shift, shift - bounds.lower_offset)
    value_error = compute_relative_error(max_error, bounds.value_norm)
    expected_return = compute_expected_return(mdp, bounds, shift)
    report = Report(status, value_error, bounds.policy_gap, expected_return, "proved", message)
    return MDPSolution(mdp.state_encoder, mdp.action_encoder, arrays, mdp), report


def convert_initial_policy(mdp: MDP, initial: QueryInput) -> DeterministicPolicy:
    """The policy for a solution, or for a sequence, mapping or function from states to actions."""
    if isinstance(initial, MDPSolution):
        return mdp.compute_action_values(initial.align_values(mdp)).argmax(axis=1)
    if isinstance(initial, Mapping):
        states = mdp.state_encoder.encode_labels(list(initial))
        action_by_state = dict(zip(states, initial.values(), strict=True))
        initial = [action_by_state[state] for state in sorted(action_by_state)]
    elif callable(initial):
        initial = [initial(state) for state in mdp.states.tolist()]
    if np.shape(initial) != (mdp.n_states,):
        raise ProblemError(
            "initial must be a solution of an MDP, or a policy with one action for each of the "
            f"{mdp.n_states} states, but has the shape {np.shape(initial)}."
        )
    policy = mdp.action_encoder.encode_labels(initial).astype(np.int64)
    pairs = np.arange(mdp.n_states) * mdp.n_actions + policy
    for pair in pairs[mdp.rewards.ravel()[pairs] == -np.inf]:
        raise ProblemError(f"initial selects {mdp.describe_pair(pair)}, which is forbidden.")
    return policy


def encode_one_hot(actions: DeterministicPolicy, action_count: int) -> StateActionTable:
    """Action indices as probabilities, along a new last axis."""
    return (actions[..., None] == np.arange(action_count)).astype(float)


def _is_jax_tracer(value: object) -> bool:
    """`isinstance(value, jax.core.Tracer)` without the import: none exists before JAX loads."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)
