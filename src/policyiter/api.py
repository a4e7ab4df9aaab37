"""`solve`, `evaluate` and `load`, for every kind of problem."""

from __future__ import annotations

from .core import registry, storage, trees
from .core.driver import Watch, run_solver
from .core.errors import ProblemError, StorageError, validate_integer, validate_positive
from .core.file_format import SOLUTION_ROLE, SolutionKeys
from .core.method import Method
from .core.problem import Problem, ProblemInput, is_environment
from .core.report import Estimate, Report
from .core.solution import Solution
from .core.types import PathLike
from .problems.catalog import create_built_in_problem


def solve(
    problem: ProblemInput,
    method: Method | None = None,
    *,
    seed: int = 0,
    tolerance: float | None = None,
    initial: object = None,
    time_limit: float | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    watch: Watch | None = None,
) -> Solution:
    """Find a policy for `problem`, with its value function and error estimates for both.

    Args:
        problem: a `ControlProblem`, an `MDP`, a Gymnasium id, or a function that makes an
            environment.
        method: by default `PinnPI()`, `Howard()`, or `DQN()` or `TD3()` by action space.
        seed: the same seed gives the same result.
        tolerance: for the report's `value_error` and `policy_gap`. By default 1e-2 for a
            `ControlProblem` and 1e-8 for an `MDP`.
        initial: an earlier solution, or an initial policy.
        time_limit: in seconds. The current step and the final error estimate still complete.
        checkpoint: a file to which the state is saved periodically. If it exists, the run resumes.
        progress: whether to show a bar. By default, on a terminal only.
        watch: given the latest iterate for each row of the history, it returns more columns as
            a dict. Its time is not counted.

    Raises:
        ProblemError: the problem or an argument is invalid.
        NotConverged: a method that solves for the optimum did not reach `tolerance`.
    """
    seed = validate_integer("seed", seed, minimum=0)
    if tolerance is not None:
        tolerance = validate_positive("tolerance", tolerance)
    if time_limit is not None:
        time_limit = validate_positive("time_limit", time_limit)
    if method is None:
        method = select_default_method(problem)
    if not isinstance(method, Method):
        raise ProblemError(
            f"method must be an object such as PinnPI(), Howard() or DQN(), but is {method!r}."
        )
    run = method.prepare(problem, seed=seed, tolerance=tolerance, initial=initial)
    name = type(method).__name__
    return run_solver(
        run, name, time_limit=time_limit, checkpoint=checkpoint, progress=progress, watch=watch
    )


def select_default_method(problem: ProblemInput) -> Method:
    """The method that `solve` uses when given none."""
    if not (isinstance(problem, Problem) or is_environment(problem)):
        raise ProblemError(
            "problem must be a ControlProblem, an MDP, a Gymnasium id or a function that makes an "
            f"environment, but is a {type(problem).__name__}."
        )
    return registry.select_default_method(problem)


def evaluate(
    solution: Solution,
    *,
    episodes: int = 1000,
    dt: float | None = None,
    horizon: float | None = None,
    seed: int = 0,
) -> Estimate:
    """The policy's discounted return from the problem's start, on new episodes.

    For an MDP it is the report's, which is proved.

    Args:
        solution: the result of `solve` or `load`.
        episodes: the number of episodes or paths.
        dt: for a `ControlProblem`, the time for which each action is held. The default
            approximates continuous time.
        horizon: for a `ControlProblem`, the duration of each path. The default approximates an
            infinite horizon.
        seed: the same seed gives the same result.
    """
    episodes = validate_integer("episodes", episodes, minimum=2)
    return solution.estimate_return(episodes, validate_integer("seed", seed, 0), dt, horizon)


def load(path: PathLike, problem: ProblemInput | None = None) -> Solution:
    """Read a saved solution. No code in the file is run.

    Args:
        path: the file that `Solution.save` wrote.
        problem: the `ControlProblem` that was solved, unless it is built in.

    Raises:
        StorageError: the file is damaged, foreign or from a newer release.
        ProblemError: `problem` is missing, or is not the one that was solved.
    """
    metadata, arrays = storage.read_file(path, SOLUTION_ROLE)
    try:
        contents = metadata[SolutionKeys.CONTENTS]
        if problem is None and contents.get(SolutionKeys.BUILT_IN):
            problem = create_built_in_problem(contents[SolutionKeys.BUILT_IN])
        solution_class = registry.get_solution_class(
            metadata[SolutionKeys.KIND], contents.get(SolutionKeys.FORM)
        )
        solution = solution_class.from_contents(
            contents, trees.select_subtree(arrays, SolutionKeys.CONTENTS), problem
        )
        solution.report = Report.from_dict(metadata[SolutionKeys.REPORT])
        history = trees.select_subtree(arrays, SolutionKeys.HISTORY)
        solution.history = {name: history[name] for name in metadata[SolutionKeys.COLUMNS]}
    except KeyError as error:
        raise StorageError(
            f"{path} is not a complete solution: {error} is missing or unknown."
        ) from error
    return solution
