"""The interface of policies that the simulator compiles into its loop."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TypeAlias

from jax import Array

from ...core.errors import ProblemError
from ...core.types import Tree
from ..problem.problem import ControlProblem

BatchFunction: TypeAlias = Callable[[Tree, Array], Array]
"""A JAX function of `(data, states)`, with the states of shape (batch, d) in user coordinates."""

StateFunction: TypeAlias = tuple[BatchFunction, Tree]
"""A `BatchFunction` and its `data`. They are separate so that new data compile nothing."""


class CompilablePolicy(abc.ABC):
    @abc.abstractmethod
    def compile_policy(self, problem: ControlProblem) -> StateFunction:
        """The function from states to actions.

        Raises `ProblemError` if the policy's states or actions are not those of `problem`.
        """


def require_same_shape(solved: ControlProblem, simulated: ControlProblem) -> None:
    if (solved.dimension, solved.action_size) != (simulated.dimension, simulated.action_size):
        raise ProblemError(f"The solution belongs to a {solved}, not a {simulated}.")
