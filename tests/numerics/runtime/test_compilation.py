import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import policyiter as pit


def test_product_with_a_matrix_of_ones_is_correct_in_a_large_batch():
    ones = np.ones(30)
    problem = pit.ControlProblem(
        drift=lambda x, a: 0 * x + a,
        reward=lambda x, a: ((jnp.ones((30, 30)) @ x) * x).sum(),
        discount_rate=1,
        states=pit.Box(-ones, ones),
        actions=pit.Box([0], [0]),
    )
    x = np.random.default_rng(0).uniform(-1, 1, (4096, 30))
    run = pit.simulate(problem, lambda x: 0.0, paths=len(x), horizon=0.01, dt=0.01, start=x)
    np.testing.assert_allclose(run.returns, -np.expm1(-0.01) * x.sum(1) ** 2, atol=1e-12)


SCRIPT = """
import jax, reference_problems, policyiter as pit
from policyiter.numerics.runtime import devices

events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
case = reference_problems.create_wells(2, seed=SEED)
print(case.compute_value_error(pit.solve(case.problem)) < 1e-2)
print(len(devices.shard_rows(case.sample_states()[:512]).devices()))
print(sum(event.endswith("cache_misses") for event in events))
"""


@pytest.mark.integration
def test_points_are_sharded_and_a_second_process_compiles_nothing(tmp_path):
    settings = {"JAX_NUM_CPU_DEVICES": "2", "XDG_CACHE_HOME": str(tmp_path)}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT.replace("SEED", seed)], env=environment, text=True
        ).split()
        for seed in "01"
    )
    assert first[:2] == second[:2] == ["True", "2"]
    assert int(first[2]) > 0 == int(second[2])
