"""The one table of implementations. They are import paths, so that MDP work imports no JAX."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from .file_format import Forms, Kinds
from .method import Method
from .problem import Problem, ProblemInput
from .solution import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Family(NamedTuple):
    """The implementations for one kind of problem.

    Attributes:
        select_method: a function from the problem to its default method.
        solution_classes: by saved form.
        create_figures: a function from a solution to its figures by name, besides the history's.
    """

    select_method: str
    solution_classes: dict[str | None, str]
    create_figures: str | None = None


FAMILIES = {
    Kinds.MDP: Family("policyiter.mdp:select_default_method", {None: "policyiter.mdp:MDPSolution"}),
    Kinds.CONTROL: Family(
        "policyiter.control:select_default_method",
        {
            Forms.NETWORK: "policyiter.control:NetworkSolution",
            Forms.GRID: "policyiter.control:GridSolution",
        },
        "policyiter.plots.control:create_figures",
    ),
    Kinds.AGENT: Family(
        "policyiter.rl:select_default_method", {None: "policyiter.rl:AgentSolution"}
    ),
}

_resolve_name = functools.cache(pkgutil.resolve_name)


def select_default_method(problem: ProblemInput) -> Method:
    """The method that `solve` uses when given none. Anything but a `Problem` is an environment."""
    kind = problem.kind if isinstance(problem, Problem) else Kinds.AGENT
    return _resolve_name(FAMILIES[kind].select_method)(problem)


def get_solution_class(kind: str, form: str | None) -> type[Solution]:
    """Raises `KeyError` if `kind` or `form` is unknown."""
    return _resolve_name(FAMILIES[kind].solution_classes[form])


def get_figure_factory(solution: Solution) -> Callable[[Solution], dict[str, Figure]] | None:
    path = FAMILIES[solution.kind].create_figures
    return None if path is None else _resolve_name(path)
