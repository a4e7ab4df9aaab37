"""Execution of jobs in local processes or on a Ray cluster.

Every worker uses one thread, because the thread count changes the rounding and hence the result.
A job whose worker crashes is retried in a new worker.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Generator, Sequence
from concurrent import futures

from ..core.errors import ProblemError
from .jobs import SerializedJob, execute_job, format_error

Outcomes = Generator[tuple[SerializedJob, bytes | str], None, None]
"""Each job with the result of `execute_job`, in order of completion."""

MAX_RETRIES = 2
CRASH_MESSAGE = f"The worker crashed {MAX_RETRIES + 1} times in this run, possibly out of memory."
WORKER_ENVIRONMENT = dict.fromkeys(
    ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
) | {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # By default, loky restarts a worker that grows by 300 MB, which discards its compiled code.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}


def execute_locally(jobs: Sequence[SerializedJob], worker_count: int | None) -> Outcomes:
    """Run `jobs` in `worker_count` processes, by default one for each available core."""
    import loky

    def create_worker() -> loky.ProcessPoolExecutor:
        """Each worker has its own executor, because a crash fails all jobs of an executor."""
        return loky.ProcessPoolExecutor(
            1, env=WORKER_ENVIRONMENT, initializer=_exit_with_parent, initargs=(os.getpid(),)
        )

    pending = [(job, 0) for job in reversed(jobs)]
    idle = [create_worker() for _ in range(min(worker_count or loky.cpu_count(), len(jobs)))]
    running: dict[futures.Future, tuple[loky.ProcessPoolExecutor, SerializedJob, int]] = {}
    try:
        while pending or running:
            while pending and idle:
                worker, (job, retry_count) = idle.pop(), pending.pop()
                running[worker.submit(execute_job, job)] = worker, job, retry_count
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                worker, job, retry_count = running.pop(future)
                error = future.exception()
                has_crashed = isinstance(error, futures.BrokenExecutor)
                idle.append(create_worker() if has_crashed else worker)
                if not has_crashed:
                    yield job, format_error(error) if error else future.result()
                elif retry_count < MAX_RETRIES:
                    pending.append((job, retry_count + 1))
                else:
                    yield job, CRASH_MESSAGE
    finally:
        for worker in *idle, *(worker for worker, _, _ in running.values()):
            worker.shutdown(kill_workers=bool(running))


def execute_on_ray(jobs: Sequence[SerializedJob], address: str) -> Outcomes:
    """Run `jobs` on the cluster at `address`. It needs policyiter, but no shared file system."""
    try:
        import ray
    except ImportError:
        raise ProblemError("A study on Ray needs the extra policyiter[ray].") from None
    if owns_connection := not ray.is_initialized():
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError) as error:
            raise ProblemError(f"Cannot reach a Ray cluster at {address!r}: {error}") from error

    @ray.remote(num_cpus=1, max_retries=MAX_RETRIES, runtime_env={"env_vars": WORKER_ENVIRONMENT})
    def execute_task(problem: bytes, job: SerializedJob) -> bytes | str:
        """`problem` is separate, so that the object store holds one copy for all its jobs."""
        return execute_job(job._replace(problem=problem))

    pending = {}
    try:
        references = {problem: ray.put(problem) for problem in {job.problem for job in jobs}}
        for job in jobs:
            pending[execute_task.remote(references[job.problem], job._replace(problem=b""))] = job
        while pending:
            (ready,), _ = ray.wait(list(pending))
            try:
                outcome = ray.get(ready)
            except ray.exceptions.WorkerCrashedError:
                outcome = CRASH_MESSAGE
            except ray.exceptions.RayError as error:
                outcome = format_error(error)
            yield pending.pop(ready), outcome
    finally:
        for reference in pending:
            ray.cancel(reference, force=True)
        if owns_connection:
            ray.shutdown()


def _exit_with_parent(parent_pid: int) -> None:
    """Terminate this worker when its parent exits, so that a killed study leaves no orphans."""
    import psutil  # Only workers pay for this import.

    parent = psutil.Process(parent_pid)

    def poll_parent() -> None:
        while psutil.Process().parent() == parent:  # `parent.wait` would block on a zombie.
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()
