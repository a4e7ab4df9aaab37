"""The solver loop: progress, the time limit and checkpoints for every method."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from . import storage, trees
from .errors import NotConverged, StorageError
from .file_format import CHECKPOINT_ROLE
from .method import Row, Run, State
from .progress import open_progress_bar
from .report import Report
from .solution import Solution
from .types import Arrays, PathLike

Watch = Callable[[Solution], Row]

CHECKPOINT_VERSION = 3  # Increase it whenever the meaning of a field in any run's state changes.
MIN_CHECKPOINT_INTERVAL = 2.0  # seconds
MAX_CHECKPOINT_TIME_FRACTION = 0.05


def run_solver(
    run: Run,
    method_name: str,
    *,
    time_limit: float | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = False,
    watch: Watch | None = None,
) -> Solution:
    """Step `run` until it terminates, resuming from `checkpoint` if that file exists."""
    start_time = time.perf_counter()
    checkpointer = None if checkpoint is None else _Checkpointer(Path(checkpoint), run)
    with open_progress_bar(method_name, progress) as update_progress:
        state = run.create_state()
        rows: list[Row] = []
        restored_seconds = elapsed = 0.0
        if checkpointer and checkpointer.path.exists():
            state, rows, restored_seconds = checkpointer.restore_state(state)
        while not run.is_done(state) and (time_limit is None or elapsed < time_limit):
            state, row = run.run_step(state)
            elapsed = time.perf_counter() - start_time
            if row is not None:
                extra_columns = watch(run.get_iterate(state)) if watch else {}
                start_time = time.perf_counter() - elapsed  # This excludes the time of `watch`.
                rows.append({**row, **extra_columns, "seconds": restored_seconds + elapsed})
            if update_progress:
                update_progress(*run.get_progress(state))
            if checkpointer and checkpointer.is_due():
                checkpointer.save_state(state, rows, restored_seconds + elapsed)
        if checkpointer and not run.is_done(state):
            checkpointer.save_state(state, rows, restored_seconds + elapsed)
        solution, report = run.build_solution(state)

    solution.history = _convert_to_columns(rows)
    solution.report = dataclasses.replace(
        report,
        method=method_name,
        tolerance=run.tolerance,
        iterations=len(rows),
        seconds=restored_seconds + time.perf_counter() - start_time,
    )
    if run.promises_optimum and report.status != "converged":
        raise NotConverged(_describe_failure(solution.report), solution)
    return solution


class _Checkpointer:
    def __init__(self, path: Path, run: Run) -> None:
        storage.require_writable(path.parent)
        self.path = path
        self.identity = f"{run.compute_identity()} tolerance={run.tolerance}"
        self.next_time = 0.0

    def is_due(self) -> bool:
        return time.perf_counter() >= self.next_time

    def save_state(self, state: object, rows: list[Row], seconds: float) -> None:
        start_time = time.perf_counter()
        history = _convert_to_columns(rows)
        metadata = {
            "state_version": CHECKPOINT_VERSION,
            "identity": self.identity,
            "columns": list(history),
            "seconds": seconds,
        }
        arrays = trees.flatten_tree({"state": state, "history": history})
        storage.write_file(self.path, CHECKPOINT_ROLE, metadata, arrays)
        duration = time.perf_counter() - start_time
        interval = max(MIN_CHECKPOINT_INTERVAL, duration / MAX_CHECKPOINT_TIME_FRACTION)
        self.next_time = start_time + interval

    def restore_state(self, template: State) -> tuple[State, list[Row], float]:
        """The state, the history rows and the elapsed seconds."""
        metadata, arrays = storage.read_file(self.path, CHECKPOINT_ROLE)
        version_error = StorageError(
            f"The checkpoint {self.path} was written by another version of policyiter. Resume it "
            "with that version, or use another path to restart."
        )
        if metadata.get("state_version") != CHECKPOINT_VERSION:
            raise version_error
        if metadata["identity"] != self.identity:
            raise StorageError(
                f"The checkpoint {self.path} belongs to another problem, method, seed or "
                "tolerance. Use the same ones to resume, or another path to restart."
            )
        try:
            state = trees.unflatten_tree(template, arrays, "state")
        except KeyError as error:
            raise version_error from error
        names = metadata["columns"]
        table = zip(*(arrays[f"history/{name}"].tolist() for name in names), strict=True)
        return state, [dict(zip(names, row, strict=True)) for row in table], metadata["seconds"]


def _convert_to_columns(rows: list[Row]) -> Arrays:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}


def _describe_failure(report: Report) -> str:
    cause = report.message or f"it stopped with the status {report.status}"
    return (
        f"{report.method} did not reach the tolerance {report.tolerance:g}: {cause}. The best "
        f"iterate has value error {report.value_error:.2g} and policy gap {report.policy_gap:.2g}."
    )
