"""Resolution of command-line arguments to problems, methods, saved solutions and directories.

No top-level import loads NumPy, so that --help is fast.
"""

from __future__ import annotations

import dataclasses
import runpy
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import policyiter as pit

from ..core.errors import ProblemError
from ..core.problem import ProblemInput, is_environment
from ..problems.catalog import PROBLEM_DESCRIPTIONS

if TYPE_CHECKING:
    from ..core.method import Method
    from ..core.solution import Solution

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

SOLUTION_FILE = "solution.safetensors"
METHODS = {
    "pinn": lambda: pit.PinnPI(),
    "reliable": lambda: pit.PinnPI(reliable=True),
    "published": lambda: pit.PinnPI.published(),
    "grid": lambda: pit.GridPI(),
    "howard": lambda: pit.Howard(),
    "dqn": lambda: pit.DQN(),
    "ddpg": lambda: pit.DDPG(),
    "td3": lambda: pit.TD3(),
    "sac": lambda: pit.SAC(),
}


def resolve_problem(target: str, discount: float | None) -> ProblemInput:
    """A built-in problem, a model file's `problem`, a table's MDP, or a Gymnasium id."""
    suffix = Path(target).suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        if discount is None:
            raise ProblemError(f"{target} needs a discount factor, such as --discount 0.95.")
        return pit.MDP.from_csv(target, discount)
    if suffix == ".py":
        problem = run_model_file(Path(target), "problem")["problem"]
    elif target in PROBLEM_DESCRIPTIONS:
        problem = getattr(pit.problems, target)()
    elif "-v" in target:
        problem = target
    else:
        raise ProblemError(
            f"{target!r} is not a built-in problem (see policyiter list), a .py model, a .csv "
            "table or a Gymnasium id such as CartPole-v1."
        )
    if discount is not None and not is_environment(problem):
        raise ProblemError(f"--discount is for tables and environments; {target} sets its own.")
    return problem


def run_model_file(path: Path, *required_names: str) -> dict[str, Any]:
    """Execute the Python file at `path`, and return its global variables."""
    if not path.is_file():
        raise ProblemError(f"There is no model file {path}.")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        variables = runpy.run_path(str(path))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f"{path}, line {line_numbers[-1]}" if line_numbers else str(path)
        prefix = "" if isinstance(error, ProblemError) else f"{type(error).__name__}: "
        raise ProblemError(f"{location}: {prefix}{error}") from None
    for name in required_names:
        if name not in variables:
            raise ProblemError(f"{path} must define a variable named {name}.")
    return variables


def resolve_method(name: str | None, problem: ProblemInput, **settings: object) -> Method:
    """The named or default method, with those `settings` that are not `None`."""
    from ..api import select_default_method

    if name is not None and name.lower() not in METHODS:
        raise ProblemError(f"--method must be one of {', '.join(METHODS)}, but is {name!r}.")
    method: Any = select_default_method(problem) if name is None else METHODS[name.lower()]()
    settings = {key: value for key, value in settings.items() if value is not None}
    for key in settings.keys() - {field.name for field in dataclasses.fields(method)}:
        raise ProblemError(f"--{key} is for agents, not for {type(method).__name__}.")
    return dataclasses.replace(method, **settings)


def load_solution(path: Path, model_path: Path | None) -> Solution:
    """`path` is a solution's file, or the output directory of `solve`."""
    problem = None if model_path is None else run_model_file(model_path, "problem")["problem"]
    return pit.load(path / SOLUTION_FILE if path.is_dir() else path, problem)


def select_output_directory(target: str, resume: bool) -> Path:
    """The first unused one of results/NAME, results/NAME-2, ...; with `resume`, the last used."""
    name = (
        Path(target).stem if Path(target).is_file() else target.replace("/", "-").replace(":", "-")
    )
    directory = last_used = Path("results", name)
    index = 1
    while directory.is_dir() and any(directory.iterdir()):
        index += 1
        last_used, directory = directory, Path("results", f"{name}-{index}")
    return last_used if resume else directory
