"""Timing and recording. It does not import policyiter, so the peers' environments can use it."""

import functools
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
_compile_events = []  # end times and durations


def measure_min_time(function, repeats=3):
    """The minimum duration of `repeats` calls, and the function's result."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


@functools.cache
def measure_peak_flops():
    """The float32 operations per second of a large matrix product, on the available cores."""
    matrix = np.random.default_rng(0).random((1536, 1536), np.float32)
    return 2 * 1536**3 / measure_min_time(lambda: matrix @ matrix)[0]


def track_compile_time():
    """Add to later rows the seconds that JAX spends tracing, compiling or loading cached code."""
    import jax

    def record_event(event, seconds, **_):
        if event.startswith("/jax/core/compile/"):
            now = time.perf_counter()
            while _compile_events and _compile_events[-1][0] > now - seconds:  # nested events
                _compile_events.pop()
            _compile_events.append((now, seconds))

    jax.monitoring.register_event_duration_secs_listener(record_event)


def pop_compile_seconds():
    """The seconds of compilation since the previous call."""
    total_seconds = sum(seconds for _, seconds in _compile_events)
    _compile_events.clear()
    return total_seconds


def record_result(benchmark, **row):
    """Print `row` with the process's peak memory, and append it to results/BENCHMARK.jsonl."""
    if _compile_events:
        row.setdefault("compiling", pop_compile_seconds())
    unit = 2**30 if sys.platform == "darwin" else 2**20
    row.setdefault("gigabytes", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)
    cells = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items())
    print(*cells, flush=True)
    (ROOT / "results").mkdir(exist_ok=True)
    with (ROOT / "results" / f"{benchmark}.jsonl").open("a") as file:
        print(json.dumps(row), file=file)
