"""The base class of solutions of a control problem: a value function and its greedy policy."""

from __future__ import annotations

import abc
import functools

import jax.numpy as jnp
import numpy as np

from ..core import trees
from ..core.errors import ProblemError, validate_positive
from ..core.file_format import Kinds, ProbeKeys, SolutionKeys
from ..core.problem import ProblemInput
from ..core.report import Estimate
from ..core.solution import Solution
from ..core.types import Arrays, Metadata, QueryInput, QueryResult
from ..numerics.runtime.queries import Query
from .model.model import Model
from .model.types import States
from .problem.fingerprint import compute_probe, require_matching_probe
from .problem.problem import ControlProblem, require_control_problem
from .simulation.closed_loop import simulate_returns
from .simulation.compilable_policy import CompilablePolicy, StateFunction, require_same_shape
from .simulation.sampled_policy import SampledPolicy


class ControlSolution(Solution, CompilablePolicy):
    """Queries take states of shape `(..., d)`, as lists, NumPy arrays or traced JAX arrays.

    Attributes:
        problem: the problem that was solved.
    """

    kind = Kinds.CONTROL

    def __init__(self, problem: ControlProblem) -> None:
        self.problem = problem

    def policy(self, x: QueryInput) -> QueryResult:
        """The greedy actions, of shape `(..., m)`.

        Args:
            x: states of shape `(..., d)`.
        """
        return self._policy_query(x)

    def value(self, x: QueryInput) -> QueryResult:
        """The values, of shape `(...)`, in the problem's units and sign.

        Args:
            x: states of shape `(..., d)`.
        """
        return self._value_query(x)

    def gradient(self, x: QueryInput) -> QueryResult:
        """The gradients of the value, of shape `(..., d)`.

        Args:
            x: states of shape `(..., d)`.
        """
        return self._gradient_query(x)

    def sampled(self, dt: float) -> SampledPolicy:
        """A policy for a zero-order hold. It looks one sample time ahead.

        Args:
            dt: the time for which each action is held.
        """
        functions = self.get_policy_function(), self.get_direct_value_function()
        return SampledPolicy(self.problem, validate_positive("dt", dt), *functions)

    def compile_policy(self, problem: ControlProblem) -> StateFunction:
        require_same_shape(self.problem, problem)
        return self.get_policy_function()

    def estimate_return(
        self, episode_count: int, seed: int, dt: float | None, horizon: float | None
    ) -> Estimate:
        returns = simulate_returns(self.problem, self, episode_count, dt, horizon, seed)
        return Estimate.from_samples(returns)

    @abc.abstractmethod
    def get_policy_function(self) -> StateFunction:
        """The implementation of `policy`."""

    @abc.abstractmethod
    def get_gradient_function(self) -> StateFunction:
        """The implementation of `gradient`."""

    @abc.abstractmethod
    def get_direct_value_function(self) -> StateFunction:
        """The value without a rollout, for callers that evaluate it in a loop."""

    def get_value_function(self) -> StateFunction:
        """The implementation of `value`."""
        return self.get_direct_value_function()

    def _encode_problem(self, form: str) -> tuple[Metadata, Arrays]:
        """The saved contents that identify the problem, and the solution's class as `form`."""
        metadata = {SolutionKeys.BUILT_IN: self.problem.built_in, SolutionKeys.FORM: form}
        return metadata, trees.flatten_tree(compute_probe(self.problem.scales), ProbeKeys.PREFIX)

    def _create_query(self, function: StateFunction) -> Query:
        return Query(*function, self.problem.dimension, np.float64)

    @functools.cached_property
    def _policy_query(self) -> Query:
        return self._create_query(self.get_policy_function())

    @functools.cached_property
    def _value_query(self) -> Query:
        return self._create_query(self.get_value_function())

    @functools.cached_property
    def _gradient_query(self) -> Query:
        return self._create_query(self.get_gradient_function())


def validate_solved_problem(problem: ProblemInput | None, arrays: Arrays) -> ControlProblem:
    """`problem`, if it is the one whose probe is among a saved solution's `arrays`."""
    if problem is None:
        raise ProblemError(
            "A saved solution contains no code, so the ControlProblem that was solved must be "
            "given again: load(path, problem), or --model on the command line."
        )
    problem = require_control_problem(problem, "This solution")
    require_matching_probe(problem.scales, trees.select_subtree(arrays, ProbeKeys.PREFIX))
    return problem


def convert_to_user_gradient(model: Model, y: States, gradient: States) -> States:
    """A gradient in working coordinates, converted to the user's coordinates and sign."""
    space = model.space
    return model.functions.sign * gradient / jnp.where(space.is_log, space.to_user(y), 1)
