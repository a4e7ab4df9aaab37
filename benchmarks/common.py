"""Helpers for policyiter's own benchmarks. Importing it adds tests/ to the import path."""

import sys
import time

from measure import ROOT

import policyiter as pit

sys.path.insert(0, str(ROOT / "tests"))


def time_solve(problem, method=None, **options):
    """The solution, converged or not, and the duration of the solve in seconds."""
    start_time = time.perf_counter()
    try:
        solution = pit.solve(problem, method, **options)
    except pit.NotConverged as error:
        solution = error.solution
    return solution, time.perf_counter() - start_time
