import functools
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from small_mdps import compute_optimal_values, compute_policy_values, create_random_mdp

import policyiter as pit

MDP_FACTORIES = {
    **{
        env_id: functools.partial(pit.MDP.from_gymnasium, env_id, 0.99)
        for env_id in ("FrozenLake-v1", "Taxi-v4", "CliffWalking-v1")
    },
    "garnet": functools.partial(pit.problems.garnet, 300),
    "gridworld": functools.partial(pit.problems.gridworld, 20),
}


def test_puterman_two_state_example():
    transitions = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]]
    solution = pit.solve(pit.MDP(transitions, [[5, 10], [-1, -np.inf]], 0.95))
    np.testing.assert_allclose(solution.value([0, 1]), [-60 / 7, -20], rtol=1e-9)
    assert solution.policy([0, 1]).tolist() == [0, 0]
    assert solution.q(1, 1) == -np.inf


def test_forest_values_match_the_reference():
    values = pit.solve(pit.problems.forest()).value([0, 1, 2])
    np.testing.assert_allclose(values, [74.6496, 78.1056, 82.1056], rtol=1e-9)


@pytest.mark.parametrize(
    ("create_mdp", "expected"),
    [(pit.problems.inventory, 1007.6940962492), (pit.problems.chain_walk, 2.3973982826)],
)
def test_mean_action_value_matches_the_reference(create_mdp, expected):
    mdp = create_mdp()
    q = pit.solve(mdp).q(mdp.states[:, None], mdp.actions)
    assert q.mean() == pytest.approx(expected, rel=1e-8)


@pytest.mark.integration
@pytest.mark.xdist_group("mdp_kernels")
@pytest.mark.parametrize("name", MDP_FACTORIES)
def test_values_match_quantecon(name):
    import quantecon  # slow to import

    mdp = MDP_FACTORIES[name]()
    states, actions = np.divmod(np.arange(mdp.rewards.size), mdp.n_actions)
    transitions = scipy.sparse.csr_matrix(mdp.transitions)
    arguments = mdp.rewards.ravel(), transitions, mdp.discount, states, actions
    expected = quantecon.markov.DiscreteDP(*arguments).solve("mpi", epsilon=1e-10, max_iter=10**5).v
    for model in mdp, pit.MDP.from_pairs(*arguments):
        values = pit.solve(model).value(model.states)
        np.testing.assert_allclose(values, expected, atol=1e-8 * abs(expected).max())


@pytest.mark.integration
@pytest.mark.xdist_group("mdp_kernels")
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6), st.sampled_from([0.0, 0.5, 0.9, 0.999]), st.sampled_from([1e-2, 1e-8])
)
def test_reported_bounds_hold(seed, discount, tolerance):
    state_count = int(np.random.default_rng(seed).choice([3, 150]))
    mdp = create_random_mdp(seed, discount, state_count)
    solution, optimal_values = pit.solve(mdp, tolerance=tolerance), compute_optimal_values(mdp)
    policy_values = compute_policy_values(mdp, solution.probabilities(mdp.states))
    report, norm = solution.report, abs(optimal_values).max()
    value_error = abs(solution.value(mdp.states) - optimal_values).max()
    assert value_error <= (report.value_error + 1e-11) * norm
    assert (optimal_values - policy_values).max() <= (report.policy_gap + 1e-11) * norm
    assert (solution.lower_bound(mdp.states) <= policy_values + 1e-11 * norm).all()
    assert max(report.value_error, report.policy_gap) <= tolerance


def test_unreachable_tolerance_raises():
    with pytest.raises(pit.NotConverged, match="rounding") as error:
        pit.solve(pit.problems.garnet(), tolerance=1e-20)
    assert error.value.solution.report.value_error < 1e-10


@pytest.mark.integration
def test_solving_imports_no_jax():
    code = (
        "import sys, policyiter as p; p.solve(p.problems.forest()); sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.integration
def test_solving_a_dense_mdp_imports_no_slow_library():
    code = (
        "import sys, policyiter as p; p.solve(p.problems.inventory()).value(0); "
        "print(*{'jax', 'jaxtyping', 'numba', 'psutil', 'scipy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
