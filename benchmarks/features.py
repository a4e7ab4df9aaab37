"""Features at a typical size and at ten times that: python benchmarks/features.py PART"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from measure import measure_min_time, record_result, track_compile_time

import policyiter as pit

EXECUTABLE = Path(sys.executable).with_name("policyiter")
STUDY_SCRIPT = """
import policyiter as pit

problems, methods, seeds = {"acrobot": "Acrobot-v1"}, {"DQN": pit.DQN(steps=60_000)}, 8
"""


def measure_feature(feature, size, function, repeats=1):
    seconds, result = measure_min_time(function, repeats)
    record_result("features", feature=feature, size=size, seconds=seconds)
    return result


def measure_control():
    track_compile_time()
    problem = pit.problems.wells(3, seed=11)
    solution = measure_feature("solve", "wells3", lambda: pit.solve(problem))
    measure_feature(
        "solve again", "other numbers", lambda: pit.solve(pit.problems.wells(3, seed=12))
    )
    for count in 1000, 10_000:
        options = {"paths": count, "horizon": 10, "dt": 0.02}
        measure_feature(
            "simulate", count, lambda options=options: pit.simulate(problem, solution, **options), 2
        )
        x = np.zeros((100 * count, 3))
        measure_feature("policy", len(x), lambda x=x: solution.policy(x), 2)
    measure_feature("sampled", len(x), lambda: solution.sampled(0.02)(x), 2)
    measure_feature("save", "wells3", lambda: solution.save("solution"))
    measure_feature("load", "wells3", lambda: pit.load("solution"))


def measure_csv():
    rng = np.random.default_rng(5)
    for state_count in 10_000, 100_000:
        rows = (
            f"s{pair // 2},a{pair % 2},s{successor},0.2,{pair % 7}\n"
            for pair in range(2 * state_count)
            for successor in (rng.integers(state_count) + 37 * np.arange(5)) % state_count
        )
        path = Path("table.csv")
        path.write_text("state,action,next_state,probability,reward\n" + "".join(rows))
        measure_feature(
            "from_csv", 10 * state_count, lambda path=path: pit.MDP.from_csv(path, 0.95)
        )
        measure_feature(
            "policyiter solve table.csv",
            10 * state_count,
            lambda: run_command("solve table.csv --discount 0.95"),
        )


def measure_agent():
    track_compile_time()
    for steps in 2000, 50_000, 500_000:
        measure_feature(
            "DQN on Acrobot", steps, lambda n=steps: pit.solve("Acrobot-v1", pit.DQN(steps=n))
        )


def measure_commands():
    for arguments in [
        "--help",
        "solve forest --no-plots",
        "solve lqr10 --out first",
        "solve lqr10 --out again --seed 1",
        "evaluate first",
        "plot first",
        "export first policy.c",
        "export first policy.onnx",
        "solve CartPole-v1 --steps 20000",
    ]:
        measure_feature(f"policyiter {arguments}", "", functools.partial(run_command, arguments))


def measure_study():
    """A first study fills the compilation cache. The CPU affinity sets the worker count."""
    Path("study.py").write_text(STUDY_SCRIPT)
    run_command("study study.py --seeds 1 --out first")
    cores, seconds = psutil.Process().cpu_affinity(), []
    for worker_count in 1, 2:
        psutil.Process().cpu_affinity(cores[:worker_count])
        run_study = functools.partial(run_command, f"study study.py --out {worker_count}")
        seconds.append(measure_min_time(run_study, 1)[0])
    record_result(
        "features", feature="study", one=seconds[0], two=seconds[1], ratio=np.divide(*seconds)
    )


def run_command(arguments):
    subprocess.run([EXECUTABLE, *arguments.split()], check=True, stdout=subprocess.DEVNULL)


PARTS = {
    "paths": measure_control,
    "table": measure_csv,
    "agent": measure_agent,
    "commands": measure_commands,
    "study": measure_study,
}
with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    PARTS[sys.argv[1]]()
