"""`study`: run a grid of jobs, cache each result, and tabulate them."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ..core import storage, trees
from ..core.driver import Watch
from ..core.errors import ProblemError, StorageError, validate_integer, validate_positive
from ..core.file_format import SOLUTION_ROLE, SolutionKeys
from ..core.method import Method
from ..core.problem import ProblemInput
from ..core.progress import open_progress_bar
from ..core.report import Report
from ..core.types import Arrays, PathLike
from .jobs import Job, JobSerializer, SerializedJob, format_error
from .table import Table, TableRow
from .workers import execute_locally, execute_on_ray

Entry = TypeVar("Entry")

MAX_RUNS = 100_000
RUN_PATH = "runs/{}.safetensors"  # by cache key, relative to the output directory
ESTIMATE_COLUMNS = "expected_return", "return_low", "return_high", "value_error", "policy_gap"
RESULT_COLUMNS = "status", *ESTIMATE_COLUMNS, "iterations", "seconds", "message", "file"


class RunResult(NamedTuple):
    row: TableRow
    history: Arrays


def study(
    problems: Mapping[str, ProblemInput],
    methods: Mapping[str, Method | None],
    seeds: int | Iterable[int],
    out: PathLike | None = None,
    ray: str | None = None,
    *,
    workers: int | None = None,
    tolerance: float | None = None,
    time_limit: float | None = None,
    watch: Watch | None = None,
    progress: bool | None = None,
) -> Table:
    """Solve every problem with every method and seed, and return a row for each run.

    An unconverged run keeps its status. A run that raises another exception has the status
    "failed".

    Args:
        problems: the problems by name, in any form that `solve` accepts.
        methods: the methods by name. `None` selects each problem's default.
        seeds: the seeds, or a count n for the seeds 0 to n − 1.
        out: a directory for the tables, the figures and each run's solution. A solution there
            is reused if its problem, method, seed and policyiter version are the same.
        ray: the address of a Ray cluster, to use instead of local processes.
        workers: the number of local processes. By default there is one for each core.
        tolerance: passed to `solve`.
        time_limit: passed to `solve`, so it applies to each run.
        watch: passed to `solve`.
        progress: whether to show a bar. By default, on a terminal only.
    """
    problems, methods = _validate_names("problems", problems), _validate_names("methods", methods)
    for name, method in methods.items():
        if not isinstance(method, Method | None):
            raise ProblemError(
                f"methods[{name!r}] must be an object such as PinnPI() or DQN(), but is {method!r}."
            )
    seeds = _validate_seeds(seeds, MAX_RUNS // (len(problems) * len(methods)))
    limits = {"tolerance": tolerance, "time_limit": time_limit}
    options = {
        name: None if limit is None else validate_positive(name, limit)
        for name, limit in limits.items()
    } | {"watch": watch}
    jobs = [
        Job({"problem": problem_name, "method": method_name}, problem, method, seed, options)
        for problem_name, problem in problems.items()
        for method_name, method in methods.items()
        for seed in seeds
    ]
    if out is None:
        with tempfile.TemporaryDirectory() as directory:
            runs, _ = run_jobs(jobs, Path(directory), ray, workers, progress)
        del runs["file"]
        return runs
    runs, history = run_jobs(jobs, Path(out), ray, workers, progress)
    runs.summary().to_csv(Path(out, "summary.csv"))

    from ..plots.files import write_figures  # Matplotlib is slow to import.
    from .figures import create_overview_figures

    write_figures(create_overview_figures(runs, history), out)
    return runs


def run_jobs(
    jobs: Sequence[Job],
    output_directory: Path,
    ray: str | None,
    workers: int | None,
    progress: bool | None = None,
) -> tuple[Table, Table]:
    """Execute the jobs that have no cached result, in order.

    Returns the table of runs and their concatenated histories, which it also writes as
    results.csv and history.csv.
    """
    workers = None if workers is None else validate_integer("workers", workers)
    if ray is not None and (workers or not isinstance(ray, str) or ray in ("", "local")):
        raise ProblemError(
            "ray must be the address of a running cluster, and excludes workers, but "
            f"{ray=} and {workers=}."
        )
    storage.require_writable(output_directory / "runs")
    serializer = JobSerializer()
    cache_keys = []
    results: dict[str, RunResult] = {}
    missing: dict[str, SerializedJob] = {}
    for job in jobs:
        try:
            serialized = serializer.serialize_job(job)
        except Exception as error:
            key = format_error(error)  # The message replaces the missing cache key.
            results[key] = _create_failed_result(key)
        else:
            key = serialized.cache_key
            if key not in results:
                try:
                    results[key] = _read_result(output_directory, key)
                except StorageError:
                    missing[key] = serialized
        cache_keys.append(key)

    pending = list(missing.values())
    outcomes = execute_locally(pending, workers) if ray is None else execute_on_ray(pending, ray)
    with open_progress_bar("study", progress) as update_progress, contextlib.closing(outcomes):
        for count, (serialized, outcome) in enumerate(outcomes if pending else (), start=1):
            key = serialized.cache_key
            if isinstance(outcome, str):  # Failures are not cached, so the next call retries them.
                results[key] = _create_failed_result(outcome)
            else:
                with storage.write_atomically(output_directory / RUN_PATH.format(key)) as path:
                    path.write_bytes(outcome)
                results[key] = _read_result(output_directory, key)
            if update_progress:
                update_progress(count / len(pending), f"{count:,} of {len(pending):,} runs")

    runs, history = _tabulate_results(jobs, [results[key] for key in cache_keys])
    runs.to_csv(output_directory / "results.csv")
    history.to_csv(output_directory / "history.csv")
    return runs, history


def _read_result(output_directory: Path, cache_key: str) -> RunResult:
    """Raises `StorageError` if the run's file is missing or damaged."""
    path = RUN_PATH.format(cache_key)
    metadata, arrays = storage.read_file(output_directory / path, SOLUTION_ROLE)
    report = Report.from_dict(metadata[SolutionKeys.REPORT])
    history = trees.select_subtree(arrays, SolutionKeys.HISTORY)
    estimates = *report.expected_return, report.value_error, report.policy_gap
    cells = report.status, *estimates, report.iterations, report.seconds, report.message, path
    return RunResult(
        dict(zip(RESULT_COLUMNS, cells, strict=True)),
        {name: history[name] for name in metadata[SolutionKeys.COLUMNS]},
    )


def _create_failed_result(message: str) -> RunResult:
    cells = {"status": "failed", "message": message, "file": ""}
    return RunResult(dict.fromkeys(RESULT_COLUMNS) | cells, {})


def _tabulate_results(jobs: Sequence[Job], results: Sequence[RunResult]) -> tuple[Table, Table]:
    runs, history = [], []
    for job, result in zip(jobs, results, strict=True):
        labels: TableRow = {**job.labels, "seed": job.seed}
        runs.append(labels | result.row)
        rows = enumerate(Table(result.history).rows(), start=1)
        history += [labels | {"iteration": iteration} | row | labels for iteration, row in rows]
    empty_columns = {name: np.empty(0) for name in (*labels, "iteration")}
    return Table.from_rows(runs), Table(empty_columns | Table.from_rows(history))


def _validate_names(parameter: str, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """`entries` with its keys converted to strings."""
    if not isinstance(entries, Mapping) or not entries:
        raise ProblemError(
            f"{parameter} must be a dict from names to {parameter}, with at least one entry, but "
            f"is {entries!r:.80}."
        )
    named_entries = {str(name): entry for name, entry in entries.items()}
    if len(named_entries) < len(entries):
        raise ProblemError(f"Two names in {parameter} are equal as strings: {list(entries)}.")
    return named_entries


def _validate_seeds(seeds: int | Iterable[int], max_count: int) -> list[int]:
    validated: list[int] = []
    for seed in seeds if np.iterable(seeds) else range(validate_integer("seeds", seeds)):
        validated.append(validate_integer("Each seed", seed, minimum=0))
        if len(validated) > max_count:
            raise ProblemError(
                f"problems × methods × seeds is more than the limit of {MAX_RUNS:,} runs."
            )
    if not validated or len(set(validated)) < len(validated):
        raise ProblemError(f"seeds must be nonempty and distinct, but is {validated!r:.80}.")
    return validated
