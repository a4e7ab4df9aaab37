"""What `solve` accepts as a problem."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import ClassVar, Protocol, TypeAlias, runtime_checkable


class Problem(abc.ABC):
    """A problem with a known model."""

    kind: ClassVar[str]
    """The key of the problem's family in the registry."""

    @abc.abstractmethod
    def compute_fingerprint(self) -> str:
        """A digest that changes with the problem's contents."""


@runtime_checkable
class Environment(Protocol):
    """A Gymnasium environment, recognized without importing Gymnasium."""

    @property
    def observation_space(self) -> object: ...


EnvironmentInput: TypeAlias = str | Environment | Callable[[], Environment]
"""A Gymnasium id, an environment, or a function that creates one."""

ProblemInput: TypeAlias = Problem | EnvironmentInput


def is_environment(problem: object) -> bool:
    """Whether `problem` is an `EnvironmentInput`."""
    return isinstance(problem, str | Environment) or callable(problem)
