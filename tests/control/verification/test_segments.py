import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference_problems
from quadratic_networks import (
    INEXACT_COST,
    compute_policy_cost_matrix,
    create_linear_problem,
    create_quadratic_candidate,
)

import policyiter as pit
from policyiter.control.config import CONFIG
from policyiter.control.verification import segments
from policyiter.control.verification.rollouts import StepControl, start_paths
from policyiter.numerics.runtime.precision import use_float64


def integrate_errors(problem, candidate, starts, segment_count=70):
    """V^π − v and its gradient at `starts`, from one path each."""
    rng = np.random.default_rng(0)
    control = StepControl.from_scales(problem.scales, refinement=3.0)
    arguments = problem.model, candidate.network, candidate.weights
    arguments += (segments.SegmentSettings(control, np.inf, 1.0),)
    noise_samples = [
        segments.sample_segment_noise(problem.model, rng) for _ in range(segment_count)
    ]
    states, error, gradient = (
        [start_paths(problem.model, starts, control.characteristic_rate)],
        0,
        0 * starts,
    )
    with use_float64():
        for noise in noise_samples:
            state, segment = segments.simulate_segment(*arguments, states[-1], noise, gradient)
            states.append(jax.device_get(state))
            discount = np.exp(-problem.discount_rate * segment.path.time)
            error += np.sum(np.asarray(discount * segment.td_error), 0)
        for state, noise in reversed(list(zip(states, noise_samples, strict=False))):
            segment = segments.simulate_segment(*arguments, state, noise, gradient)[1]
            gradient = np.asarray(segment.errors.gradient[0])
    return error, gradient


@pytest.mark.parametrize("noise", [0.0, 0.2])
@pytest.mark.integration
def test_multistep_errors_match_the_lyapunov_equation(noise):
    problem, exact = create_linear_problem(noise), compute_policy_cost_matrix()
    starts = np.tile([0.8, -0.5], (segments.PATH_COUNT, 1))
    candidate = create_quadratic_candidate(problem, INEXACT_COST)
    error, gradient = integrate_errors(problem, candidate, starts)
    difference = INEXACT_COST - exact
    expected = starts[0] @ difference @ starts[0] - noise**2 * np.trace(exact) / 0.5
    assert error.mean() == pytest.approx(expected, rel=0.03)
    assert (
        reference_problems.compute_relative_error(gradient.mean(0), 2 * difference @ starts[0])
        < 0.05
    )


@pytest.mark.integration
def test_multistep_errors_include_regimes():
    problem = pit.ControlProblem(
        drift=lambda x, a: jnp.array([-x[1] * x[0], 0]),
        cost=lambda x, a: x[0] ** 2,
        discount_rate=0.5,
        states=[pit.Interval(-1, 1), pit.Regime([0.2, 1.0], [1.0, 2.0])],
        actions=pit.Box([-1], [1]),
    )
    exact = np.linalg.solve(np.diag([0.9, 2.5]) - problem.space.regime_generator, np.ones(2))
    candidate = create_quadratic_candidate(problem, np.ones((1, 1)))
    candidate.weights.matrices[-2][:, 1] = -exact + 0.1
    starts = np.tile([0.8, 0.2], (segments.PATH_COUNT, 1))
    error, gradient = integrate_errors(problem, candidate, starts)
    assert error.mean() == pytest.approx(-0.1 * 0.8**2, rel=0.05)
    assert gradient.mean(0) == pytest.approx([-0.2 * 0.8, 0], rel=0.05)


@pytest.mark.integration
def test_the_adjoint_jumps_where_a_finite_action_switches():
    """With v = t·y, the action changes from −1 to 1 at t = 0. Before that, V^π = y − 1 + 2eᵗ."""
    problem = pit.ControlProblem(
        drift=lambda x, a: jnp.array([1.0, a[0]]),
        reward=lambda x, a: x[1],
        discount_rate=1.0,
        states=pit.Box([-1, -1], [1, 1]),
        actions=pit.Finite([-1, 1]),
    )
    candidate = create_quadratic_candidate(problem, -np.array([[0, 0.5], [0.5, 0]]))
    starts = np.column_stack([np.linspace(-0.6, -0.4, 128), np.zeros(128)])
    _, gradient = integrate_errors(problem, candidate, starts, segment_count=20)
    expected = CONFIG.multistep.switch_weight * 2 * np.exp(starts[:, 0])
    np.testing.assert_allclose(gradient[:, 0], expected, rtol=0.05)
