"""One run of a study: its serialization, and its execution in a worker."""

from __future__ import annotations

import functools
import importlib.metadata
import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from ..api import solve
from ..core.errors import NotConverged, ProblemError
from ..core.method import Method
from ..core.problem import Problem, ProblemInput
from .cache_keys import compute_digest, compute_problem_digest


class Job(NamedTuple):
    """`labels` are the first columns of the run's row, and `options` are passed to `solve`."""

    labels: Mapping[str, str]
    problem: ProblemInput
    method: Method | None
    seed: int = 0
    options: Mapping[str, object] = {}


class SerializedJob(NamedTuple):
    """`cache_key` is equal for jobs that give the same result."""

    cache_key: str
    problem: bytes
    arguments: bytes
    seed: int


class JobSerializer:
    """Computes the digest and the pickle of each problem and method once, for all their jobs."""

    def __init__(self) -> None:
        self._version = importlib.metadata.version("policyiter")
        self._cache: dict[int | tuple[int, int], tuple[str, bytes]] = {}

    def serialize_job(self, job: Job) -> SerializedJob:
        """Propagates any exception from the user's problem or method."""
        problem_id, arguments_id = id(job.problem), (id(job.method), id(job.options))
        if problem_id not in self._cache:
            digest, spec = compute_problem_digest(job.problem), None
            if isinstance(job.problem, str):  # A worker lacks the ids that the user registered.
                import gymnasium

                spec = gymnasium.registry.get(job.problem)
            self._cache[problem_id] = digest, _pickle_value((job.problem, spec, digest))
        if arguments_id not in self._cache:
            arguments = {"method": job.method, **job.options}
            self._cache[arguments_id] = compute_digest(arguments), _pickle_value(arguments)
        problem_digest, problem_pickle = self._cache[problem_id]
        arguments_digest, arguments_pickle = self._cache[arguments_id]
        cache_key = compute_digest((self._version, problem_digest, arguments_digest, job.seed))
        return SerializedJob(cache_key, problem_pickle, arguments_pickle, job.seed)


def execute_job(job: SerializedJob) -> bytes | str:
    """The contents of the solution's file, converged or not, or else an error message."""
    try:
        try:
            problem, arguments = _load_problem(job.problem), pickle.loads(job.arguments)
            solution = solve(problem, seed=job.seed, progress=False, **arguments)
        except NotConverged as error:
            solution = error.solution
        with tempfile.TemporaryDirectory() as directory:
            solution.save(path := Path(directory, "solution"))
            return path.read_bytes()
    except Exception as error:
        return format_error(error)


def format_error(error: BaseException) -> str:
    return str(error) if isinstance(error, ProblemError) else f"{type(error).__name__}: {error}"


@functools.lru_cache(maxsize=1)
def _load_problem(contents: bytes) -> ProblemInput:
    problem, spec, digest = pickle.loads(contents)
    if spec:
        import gymnasium

        gymnasium.registry[problem] = spec
    if isinstance(problem, Problem) and compute_problem_digest(problem) != digest:
        raise ProblemError(
            "The problem differs in the worker process: its functions read a module variable that "
            "was modified after the module's import. Pass that value in params."
        )
    return problem


def _pickle_value(value: object) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise ProblemError(f"The problem or method cannot be sent to a worker: {error}.") from error
