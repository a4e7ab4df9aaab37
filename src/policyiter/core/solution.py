"""The result type of every method."""

from __future__ import annotations

import abc
from typing import ClassVar, NoReturn

from . import storage, trees
from .errors import ProblemError
from .file_format import SOLUTION_ROLE, SolutionKeys
from .problem import ProblemInput
from .report import Estimate, Report
from .types import Arrays, Metadata, PathLike, QueryInput, QueryResult


class Solution(abc.ABC):
    """A policy, its value function, and error estimates for both.

    Attributes:
        report: the termination status and the error estimates.
        history: column name to array, with a row for each iteration or evaluation.
    """

    kind: ClassVar[str]
    """The key of the solution's family in the registry and in saved files."""

    report: Report
    history: Arrays

    @abc.abstractmethod
    def policy(self, x: QueryInput) -> QueryResult:
        """The action in each state."""

    @abc.abstractmethod
    def value(self, x: QueryInput) -> QueryResult:
        """The value of each state, in the problem's units and sign."""

    def gradient(self, x: QueryInput) -> QueryResult:
        """The gradient of `value`."""
        self._raise_unsupported("gradient", "solutions of a ControlProblem")

    def q(self, x: QueryInput, a: QueryInput) -> QueryResult:
        """The value of taking action `a` in state `x`."""
        self._raise_unsupported("q", "solutions of MDPs, and agents")

    def lower_bound(self, x: QueryInput) -> QueryResult:
        """A lower bound on the policy's expected reward. Its guarantee depends on the method."""
        self._raise_unsupported("lower_bound", "reliable methods on problems with a reward")

    def upper_bound(self, x: QueryInput) -> QueryResult:
        """An upper bound on the policy's expected cost. Its guarantee depends on the method."""
        self._raise_unsupported("upper_bound", "PinnPI(reliable=True) on problems with a cost")

    def save(self, path: PathLike) -> None:
        """Write one file for `policyiter.load`. A failed write leaves an existing file intact."""
        contents, arrays = self.encode_contents()
        metadata = {
            SolutionKeys.KIND: self.kind,
            SolutionKeys.REPORT: self.report.to_dict(),
            SolutionKeys.COLUMNS: list(self.history),
            SolutionKeys.CONTENTS: contents,
        }
        tree = {SolutionKeys.CONTENTS: arrays, SolutionKeys.HISTORY: self.history}
        storage.write_file(path, SOLUTION_ROLE, metadata, trees.flatten_tree(tree))

    def estimate_return(
        self, episode_count: int, seed: int, dt: float | None, horizon: float | None
    ) -> Estimate:
        """The implementation of `policyiter.evaluate`. By default it is the report's estimate."""
        if dt is not None or horizon is not None:
            raise ProblemError("dt and horizon are for solutions of a ControlProblem.")
        return self.report.expected_return

    @abc.abstractmethod
    def encode_contents(self) -> tuple[Metadata, Arrays]:
        """The input of `from_contents`, under the keys of `file_format`."""

    @classmethod
    @abc.abstractmethod
    def from_contents(
        cls, metadata: Metadata, arrays: Arrays, problem: ProblemInput | None
    ) -> Solution:
        """The inverse of `encode_contents`. The caller sets `report` and `history`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{self.report}"

    def _repr_html_(self) -> str:
        return f"<b>{type(self).__name__}</b>{self.report._repr_html_()}"

    def _raise_unsupported(self, name: str, supported: str) -> NoReturn:
        raise ProblemError(f"This solution has no {name}(): it is defined for {supported}.")
