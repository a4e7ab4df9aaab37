"""Accuracy and time of the control methods: python benchmarks/control.py SEEDS [CASE ...]

Every case and seed runs in a process of its own, whose time includes importing and compiling.
The first seed compiles, and later ones load the cached code.
"""

import os
import subprocess
import sys
import tempfile
import time

from common import time_solve
from measure import pop_compile_seconds, record_result, track_compile_time

import policyiter as pit

LITERATURE = (
    "merton",
    "sethi",
    "firm",
    "dividends",
    "follower",
    "controlled_noise",
    "primbs",
    "bian_jiang",
    "carex",
)
# The problem's name, its arguments, and the tolerance.
CASES = {
    "pendulum": ("pendulum", (), None),
    "pendulum-fine": ("pendulum", (), 3e-3),
    "pendulum-reliable": ("pendulum", (), None),
    "pendulum-grid": ("pendulum", (), None),
    **{f"lqr{d}-free": ("free_lqr", (d,), 1e-4) for d in (5, 10, 20)},
    **{f"lqr{d}": (f"lqr{d}", (), None) for d in (5, 10, 20)},
    "wells5": ("wells", (5,), 1e-3),
    "wells20": ("wells", (20,), 2e-3),
    "wells50": ("wells", (50, 5), 3e-3),
    "wells100": ("wells", (100, 6), 5e-3),
    "warped20": ("warped_wells", (20,), 5e-3),
    "warped100": ("warped_wells", (100,), None),
    "cartpole": ("cartpole", (), None),
    **{name: (name, (), None) for name in LITERATURE},
    **{f"{name}-fine": (name, (), 1e-5) for name in ("primbs", "bian_jiang")},
}
METHODS = {
    "pendulum-reliable": lambda: pit.PinnPI(reliable=True),
    "pendulum-grid": lambda: pit.GridPI(),
}


def measure_case(case, seed, start_time):
    import reference_problems

    track_compile_time()
    name, arguments, tolerance = CASES[case]
    create_case = reference_problems.CASES.get(name)
    reference = create_case(*arguments) if create_case else None
    problem = reference.problem if reference else getattr(pit.problems, name)()
    method = METHODS.get(case, lambda: None)()
    solution, _ = time_solve(problem, method, seed=seed, tolerance=tolerance, time_limit=600)
    results = {
        "seconds": time.time() - start_time,
        "compiling": pop_compile_seconds(),
        "estimate": solution.report.value_error,
    }
    if reference:
        results["error"] = reference.compute_value_error(solution)
    if reference and reference.policy:
        results["policy_error"] = reference.compute_policy_error(solution)
    if case == "pendulum":
        results["return_ratio"] = reference_problems.compute_pendulum_return_ratio(solution)
    if case == "pendulum-reliable":
        expected = reference.value(reference.points)
        shortfall = expected - solution.lower_bound(reference.points)
        results |= {
            "below": (shortfall >= -0.04).mean(),
            "shortfall": shortfall.mean() / abs(expected).mean(),
        }
    if name.startswith("lqr"):
        results["against_riccati"] = reference_problems.compute_gain_over_clipped_riccati(
            solution, problem.dimension
        )
    if name == "cartpole":
        results["survival_fraction"] = reference_problems.simulate_cartpole_scores(
            solution.policy, problem.start
        )[0]
        results["region_return"] = reference_problems.simulate_cartpole_scores(
            solution.policy, problem.region
        )[1]
    record_result("control", case=case, seed=seed, status=solution.report.status, **results)


if sys.argv[1] == "one":
    measure_case(sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
else:
    for case in sys.argv[2:] or CASES:
        with tempfile.TemporaryDirectory() as cache:
            for seed in range(int(sys.argv[1])):
                command = [sys.executable, __file__, "one", case, str(seed), str(time.time())]
                subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": cache}, check=True)
