"""Latency, and recovery from kill -9: python benchmarks/deploy.py [latency | kills]"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import ROOT, measure_min_time, record_result

import policyiter as pit

EXECUTABLE = Path(sys.executable).with_name("policyiter")
CALL_COUNT = 200_000
TIMER_SOURCE = f"""
void policy(const float *state, float *action);
int main(void) {{
    float state[2] = {{0, 0}}, action[1] = {{0}};
    for (int i = 0; i < {CALL_COUNT}; i++) {{
        state[0] += 1e-3f, state[1] = action[0];
        policy(state, action);
    }}
}}
"""


def measure_latency(output_directory):
    solution = pit.load(ROOT / "tests/data/format1/network.safetensors")
    state = np.array([3.0, 0.0])
    exported = pit.export(solution, output_directory / "policy.c")
    (output_directory / "timer.c").write_text(TIMER_SOURCE)
    subprocess.run(
        ["cc", "-O2", "policy.c", "timer.c", "-lm", "-o", "timer"], cwd=output_directory, check=True
    )
    c_seconds, _ = measure_min_time(lambda: subprocess.run(output_directory / "timer"))
    python_seconds, _ = measure_min_time(lambda: [solution.policy(state) for _ in range(1000)])
    help_seconds, _ = measure_min_time(
        lambda: subprocess.run([EXECUTABLE, "--help"], capture_output=True)
    )
    record_result(
        "deploy",
        c_microseconds=1e6 * c_seconds / CALL_COUNT,
        python_microseconds=1e3 * python_seconds,
        help_seconds=help_seconds,
        constant_bytes=exported.constant_bytes,
        stack_bytes=exported.stack_bytes,
    )


def measure_recovery(output_directory, kill_limit=20):
    def build_command(name):
        options = "--steps=200000", "--resume", "--no-plots", "--out", output_directory / name
        return [EXECUTABLE, "solve", "CartPole-v1", *options]

    subprocess.run(build_command("uninterrupted"), check=True, capture_output=True)
    kill_count = run_count = 0
    while kill_count < kill_limit or not run_count:
        process = subprocess.Popen(
            build_command(f"interrupted{run_count}"), stdout=subprocess.DEVNULL
        )
        try:
            assert process.wait(random.uniform(1, 6) if kill_count < kill_limit else None) == 0
            run_count += 1
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            kill_count += 1
    weights = [
        pit.load(path).parameters.critic for path in output_directory.glob("*/solution.safetensors")
    ]
    record_result(
        "deploy",
        kills=kill_count,
        runs=run_count,
        identical=all(np.array_equal(weights[0], w) for w in weights),
    )


with tempfile.TemporaryDirectory() as directory:
    for benchmark in sys.argv[1:] or ("latency", "kills"):
        {"latency": measure_latency, "kills": measure_recovery}[benchmark](Path(directory))
