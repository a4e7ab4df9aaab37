import jax.numpy as jnp
import numpy as np
import pytest

import policyiter as pit


def get_zero_action(x):
    return 0.0


def create_scalar_problem(axis, drift=lambda x, a: 0 * x, reward=lambda x, a: x[0], **arguments):
    return pit.ControlProblem(
        drift=drift,
        reward=reward,
        discount_rate=1,
        states=[axis],
        actions=pit.Box([-1], [1]),
        **arguments,
    )


def assert_mean(samples, expected, bias=0.0):
    assert abs(samples.mean() - expected) < 4 * samples.std() / np.sqrt(samples.size) + bias


def test_substeps_are_second_order():
    problem = create_scalar_problem(pit.Interval(0, 2), drift=lambda x, a: -x)
    errors = [
        abs(
            pit.simulate(problem, get_zero_action, paths=1, horizon=1, dt=dt, start=[1]).returns[0]
            - (1 - np.exp(-2)) / 2
        )
        for dt in (0.02, 0.01)
    ]
    assert 3.5 < errors[0] / errors[1] < 4.5


def test_absorption_has_the_exact_laplace_transform():
    problem = create_scalar_problem(
        pit.Interval(-1, 1, "absorb"), reward=lambda x, a: 0.0, noise=1, exit_value=lambda x: 1.0
    )
    result = pit.simulate(problem, get_zero_action, paths=8000, horizon=8, dt=0.05, start=[0])
    assert_mean(result.returns, 1 / np.cosh(np.sqrt(2)))


def test_reflection_gives_the_folded_normal():
    problem = create_scalar_problem(pit.Interval(0, 5, ("reflect", "open")), noise=1)
    result = pit.simulate(problem, get_zero_action, paths=8000, horizon=1, dt=0.25, start=[0])
    assert_mean(result.states[:, -1, 0], np.sqrt(2 / np.pi))


def test_a_log_axis_stays_positive_and_keeps_its_mean():
    problem = create_scalar_problem(pit.Interval(0.5, 2, scale="log"), noise=lambda x, a: x)
    final_states = pit.simulate(
        problem, get_zero_action, paths=8000, horizon=1, dt=0.5, start=[1]
    ).states[:, -1, 0]
    assert final_states.min() > 0
    assert_mean(final_states, 1)


def test_regimes_reach_their_stationary_distribution():
    result = pit.simulate(
        create_scalar_problem(pit.Regime([0, 1], [1, 3])),
        get_zero_action,
        paths=4000,
        horizon=3,
        dt=0.1,
    )
    assert_mean(result.states[:, -1, 0], 0.25, bias=0.01)


def test_a_confining_boundary_overrides_the_policy():
    problem = create_scalar_problem(pit.Interval(0, 1, "confine"), drift=lambda x, a: a)
    result = pit.simulate(problem, lambda x: -1.0, paths=1, horizon=1, dt=0.1, start=[0.25])
    assert result.states.min() == 0
    assert abs(result.actions[0, -1, 0]) < 1e-12


@pytest.mark.integration
def test_policies_in_numpy_and_jax_receive_the_same_noise():
    problem = pit.problems.pendulum()
    policies = lambda x: -jnp.tanh(x[1:]), lambda x: [-np.tanh(x[1])], lambda x: -np.tanh(x[:, 1:])
    results = [pit.simulate(problem, policy, paths=5, horizon=1, dt=0.05) for policy in policies]
    for result in results[1:]:
        np.testing.assert_allclose(result.returns, results[0].returns, rtol=1e-9)
    assert results[0].states.shape == (5, 21, 2)


def test_a_huge_simulation_raises_problem_error():
    with pytest.raises(pit.ProblemError, match="limit"):
        pit.simulate(pit.problems.pendulum(), get_zero_action, paths=10**7, horizon=100, dt=0.01)


def test_many_paths_each_get_their_own_action():
    problem = create_scalar_problem(pit.Interval(-1, 1), drift=lambda x, a: a)
    result = pit.simulate(problem, lambda x: -x, paths=3001, horizon=0.2, dt=0.1)
    np.testing.assert_allclose(result.actions, -result.states[:, :-1])


@pytest.mark.integration
def test_a_sampled_policy_selects_finite_actions_and_does_not_overshoot():
    problem = create_scalar_problem(pit.Interval(-1, 1), lambda x, a: a, lambda x, a: -x @ x)
    x = np.array([[-0.8], [-0.1], [0.1], [0.8]])
    smooth = pit.solve(problem, pit.GridPI()).sampled(0.4)
    np.testing.assert_allclose(smooth(x)[:, 0], [1, 0.37, -0.37, -1], atol=0.13)
    switched = pit.solve(problem.replace(actions=pit.Finite([-1, 1])), pit.GridPI()).sampled(0.4)
    np.testing.assert_array_equal(switched(x), -np.sign(x))
