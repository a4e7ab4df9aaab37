import ctypes
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import reference_problems

import policyiter as pit

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def pendulum_solution():
    return pit.load(Path(__file__).parents[1] / "data/format1/network.safetensors")


def run_exported_files(solution, directory, states, **options):
    """The actions of the ONNX file and of the C file, and the `Export` of the C file."""
    states = np.ascontiguousarray(states, np.float32)
    pit.export(solution, directory / "policy.onnx", **options)
    session = onnxruntime.InferenceSession(directory / "policy.onnx")
    (onnx_actions,) = session.run(["action"], {"state": states})
    report = pit.export(solution, directory / "policy.c", name="select_action", **options)
    flags = "-std=c99 -pedantic -Wall -Wextra -Werror -O2 -shared -fPIC"
    subprocess.run(f"gcc {flags} policy.c -lm -o policy.so".split(), cwd=directory, check=True)
    library, c_actions = ctypes.CDLL(directory / "policy.so"), np.empty_like(onnx_actions)
    for state, action in zip(states, c_actions, strict=True):
        library.select_action(state.ctypes, action.ctypes)
    return onnx_actions, c_actions, report


def assert_export_is_exact(solution, directory, states, **options):
    expected = solution.policy(np.float32(states)).reshape(len(states), -1)
    *results, report = run_exported_files(solution, directory, states, **options)
    assert report.exact
    assert min(report.constant_bytes, report.stack_bytes) > 0
    for actions in results:
        np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-4 * abs(expected).max())


@pytest.mark.xdist_group("export_pendulum")
def test_export_wraps_angles(pendulum_solution, tmp_path):
    states = np.random.default_rng(0).uniform(-10, 10, (500, 2))
    assert_export_is_exact(pendulum_solution, tmp_path, states, dt=0.01)


@pytest.mark.parametrize(
    ("environment_id", "agent_class"), [("CartPole-v1", pit.DQN), ("Pendulum-v1", pit.SAC)]
)
def test_agent_export_is_exact(tmp_path, environment_id, agent_class):
    solution = pit.solve(environment_id, agent_class(steps=600, hidden=(16,)))
    assert_export_is_exact(solution, tmp_path, solution.example_observations[:200])


@pytest.mark.parametrize(
    "actions",
    [pit.Finite([-1, 0, 1]), lambda x: pit.Box(-1, 1 + x[1])],
    ids=["finite", "state_dependent"],
)
def test_export_supports_action_sets_regimes_and_c_syntax_in_names(tmp_path, actions):
    problem = pit.ControlProblem(
        drift=lambda x, a: jnp.array([a[0] - jnp.tanh(x[0]) + x[1], 0]),
        cost=lambda x, a: x[0] ** 2 + a @ a / 4,
        noise=0.3,
        discount_rate=2,
        states=[pit.Interval(-1, 1, name="*/ #error ??/\n"), pit.Regime([0, 0.5], 1.0)],
        actions=actions,
    )
    states = np.column_stack([np.linspace(-2, 2, 200), np.arange(200) % 2 / 2])
    assert_export_is_exact(pit.solve(problem, tolerance=0.05), tmp_path, states)


def test_grid_policy_is_distilled(tmp_path):
    problem = reference_problems.create_bian_jiang().problem
    solution = pit.solve(problem, pit.GridPI(), tolerance=0.03)
    states = np.array([[0.3, -0.6], [0.5, 0.8]])
    *results, report = run_exported_files(solution, tmp_path, states)
    assert not report.exact
    assert report.return_lost < 0.01
    np.testing.assert_allclose(results, [-states[:, 1:]] * 2, atol=0.05)


@pytest.mark.xdist_group("export_pendulum")
@pytest.mark.parametrize(
    ("file_name", "options", "message"),
    [
        ("a.c", {"dt": 0.5}, "dt=0.5 is too long"),
        ("a.c", {"name": "a; b"}, "identifier"),
        ("a.txt", {}, ".onnx or .c"),
    ],
)
def test_rejected_export_writes_no_file(pendulum_solution, tmp_path, file_name, options, message):
    with pytest.raises(pit.ProblemError, match=message):
        pit.export(pendulum_solution, tmp_path / file_name, **options)
    assert not list(tmp_path.iterdir())
