"""The interface between a solution method and the driver."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import ClassVar, Generic, TypeVar

from .problem import ProblemInput
from .report import Report
from .solution import Solution

State = TypeVar("State")
Row = Mapping[str, float]


class Run(abc.ABC, Generic[State]):
    """One method applied to one problem.

    All mutable data is in the state: nested named tuples, lists and dicts of arrays and Python
    numbers, including the random state. The driver can therefore store a run between any two
    steps, and the resumed run gives the result of an uninterrupted one. The state's tree structure
    must stay that of `create_state`; array shapes may change.
    """

    promises_optimum: ClassVar[bool] = True
    """Whether a status other than "converged" raises `NotConverged`."""

    tolerance: float | None = None

    @abc.abstractmethod
    def create_state(self) -> State:
        """The state before the first step."""

    @abc.abstractmethod
    def run_step(self, state: State) -> tuple[State, Row | None]:
        """The next state and its history row, if any. A step takes at most a few seconds."""

    @abc.abstractmethod
    def is_done(self, state: State) -> bool:
        """Whether the run has terminated."""

    @abc.abstractmethod
    def build_solution(self, state: State) -> tuple[Solution, Report]:
        """The best solution so far. Its status is "time_limit" unless `is_done`.

        The driver sets the report's method, tolerance, iterations and seconds.
        """

    def get_iterate(self, state: State) -> Solution:
        """The latest iterate, which need not be the best. It needs no report or history."""
        return self.build_solution(state)[0]

    @abc.abstractmethod
    def get_progress(self, state: State) -> tuple[float, str]:
        """The completed fraction, and a description for the progress bar."""

    @abc.abstractmethod
    def compute_identity(self) -> str:
        """A string that changes with the problem, the settings and the seed, for checkpoints."""


class Method(abc.ABC):
    """The settings of a solution method. Subclasses are frozen dataclasses."""

    @abc.abstractmethod
    def prepare(
        self, problem: ProblemInput, *, seed: int, tolerance: float | None, initial: object
    ) -> Run:
        """Create the run. Raises `ProblemError` if `problem` or `initial` is not supported."""
