"""The default solver on nonlinear plants: python benchmarks/plants.py SEEDS [NAME[-noisy] ...]

SEEDS is a comma-separated list. Each solve runs in its own process with an empty compilation cache.
The suffix -noisy adds noise of 2.5% of each state's range. Errors are relative RMS over the starts.
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
from common import time_solve
from measure import record_result

import policyiter as pit


def measure_plant(case, seed):
    import reference_plants as plants
    from reference_problems import compute_relative_error

    name = case.removesuffix("-noisy")
    problem = (plants.PLANTS | plants.OTHER_PLANTS)[name]()
    if name != case:
        problem = problem.replace(noise=0.025 * problem.space.widths)
    solution, seconds = time_solve(problem, seed=seed, time_limit=240)
    report = solution.report
    results = {"reported_gap": report.policy_gap, "reported_error": report.value_error}
    record_result("plants", case=case, seed=seed, status=report.status, seconds=seconds, **results)

    if case in plants.PLANTS:
        starts, optimum = plants.load_reference(name)
        costs, final_states = plants.simulate_costs(problem, solution, starts)
        best = np.minimum(costs, optimum)
        results = {
            "policy_gap": compute_relative_error(costs, best),
            "value_error": compute_relative_error(solution.value(starts), best),
            "final_offset": float(np.abs(final_states / problem.space.widths).max()),
            "mean_cost": costs.mean(),
            "open_loop_cost": optimum.mean(),
        }
        lqr_policy = plants.create_lqr_policy(problem)
        results["lqr_cost"] = plants.simulate_costs(problem, lqr_policy, starts)[0].mean()
    else:
        starts = problem.space.sample_states(problem.region, 8, np.random.default_rng(1))
        starts = problem.space.to_user(starts)
        if problem.scales.is_deterministic and isinstance(problem.actions, pit.Box):
            costs, refined = plants.refine_open_loop_costs(problem, solution.policy, starts)
            results = {"local_gap": compute_relative_error(costs, np.minimum(costs, refined))}
        else:
            repeat_count = 1 if problem.scales.is_deterministic else 48
            costs, results = plants.simulate_costs(problem, solution, starts, repeat_count)[0], {}
        results["value_against_simulation"] = compute_relative_error(solution.value(starts), costs)
    record_result("plant_costs", case=case, seed=seed, **results)


if sys.argv[1] == "one":
    measure_plant(sys.argv[2], int(sys.argv[3]))
else:
    from reference_plants import PLANTS

    for case in sys.argv[2:] or PLANTS:
        for seed in sys.argv[1].split(","):
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, "one", case, seed]
                subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": cache}, check=True)
