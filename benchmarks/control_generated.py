"""The default PinnPI on generated problems: python benchmarks/control_generated.py [FIRST END]"""

import sys

import jax
from common import time_solve
from generated import generate_problem
from measure import record_result

for seed in range(*map(int, sys.argv[1:] or [100])):
    case, traits = generate_problem(seed)
    solution, seconds = time_solve(case.problem, seed=seed, time_limit=120)
    record_result(
        "control_generated",
        seed=seed,
        **traits._asdict(),
        discount=case.problem.discount_rate,
        status=solution.report.status,
        estimate=solution.report.value_error,
        error=case.compute_value_error(solution),
        iterations=solution.report.iterations,
        seconds=seconds,
    )
    jax.clear_caches()
