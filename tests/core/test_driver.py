import itertools

import numpy as np
import pytest
from reference_environments import make_perturbed_cartpole
from reference_problems import create_follower

import policyiter as pit
from policyiter.core import storage

FEATURES = np.random.default_rng(0).normal(size=(100, 8))
# Each case has a problem, a method, and the state dimension unless the problem is an MDP.
CASES = {
    "howard": lambda: (pit.problems.gridworld(20), None, None),
    "reliable": lambda: (pit.problems.chain_walk(), pit.ReliablePI(FEATURES), None),
    "pinn": lambda: (create_follower().problem, pit.PinnPI(reliable=True), 1),
    "grid": lambda: (create_follower().problem, pit.GridPI(), 1),
    "compiled": lambda: ("CartPole-v1", pit.DQN(steps=3000, hidden=(16,)), 4),
    "gymnasium": lambda: (make_perturbed_cartpole(noise=1.0), pit.DQN(steps=3000, hidden=(16,)), 4),
}


@pytest.mark.integration
@pytest.mark.xdist_group("checkpoints")
@pytest.mark.parametrize("name", CASES)
def test_a_resumed_and_reloaded_run_equals_an_uninterrupted_one(name, tmp_path, monkeypatch):
    problem, method, dimension = CASES[name]()
    expected = pit.solve(problem, method)
    call_counter, write_file = itertools.count(), storage.write_file

    def write_then_interrupt(*arguments):
        write_file(*arguments)
        if next(call_counter) < 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(storage, "write_file", write_then_interrupt)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            pit.solve(problem, method, checkpoint=tmp_path / "checkpoint")
    pit.solve(problem, method, checkpoint=tmp_path / "checkpoint").save(tmp_path / "solution")
    loaded = pit.load(tmp_path / "solution", problem)
    x = np.random.default_rng(0).normal(size=(20, dimension)) if dimension else expected.states
    np.testing.assert_array_equal(loaded.policy(x), expected.policy(x))
    np.testing.assert_array_equal(loaded.value(x), expected.value(x))
    assert loaded.report.expected_return == expected.report.expected_return
    assert loaded.report.iterations == expected.report.iterations


@pytest.fixture
def checkpoint(tmp_path):
    """The checkpoint of a solve of `gridworld(20)` that reached its time limit."""
    with pytest.raises(pit.NotConverged):
        pit.solve(pit.problems.gridworld(20), time_limit=1e-9, checkpoint=tmp_path / "checkpoint")
    return tmp_path / "checkpoint"


def test_a_checkpoint_resumes_only_its_own_problem(checkpoint):
    with pytest.raises(pit.StorageError, match="another problem"):
        pit.solve(pit.problems.gridworld(21), checkpoint=checkpoint)
    assert pit.solve(pit.problems.gridworld(20), checkpoint=checkpoint).report.status == "converged"


@pytest.mark.parametrize("change", ["version", "field"])
def test_a_checkpoint_of_another_version_raises_storage_error(change, checkpoint):
    metadata, arrays = storage.read_file(checkpoint, "checkpoint")
    if change == "version":
        del metadata["state_version"]
    else:
        arrays = {key.replace("state/", "state/old_"): array for key, array in arrays.items()}
    storage.write_file(checkpoint, "checkpoint", metadata, arrays)
    with pytest.raises(pit.StorageError, match="another version"):
        pit.solve(pit.problems.gridworld(20), checkpoint=checkpoint)
