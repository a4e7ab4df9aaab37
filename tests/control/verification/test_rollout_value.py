import jax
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
from policyiter.control import NetworkSolution
from policyiter.control.verification.rollout_value import ValueRollout
from policyiter.numerics.runtime.precision import use_float64


@pytest.mark.parametrize(
    "create_case", [reference_problems.create_reflected_noise, reference_problems.create_dividends]
)
@pytest.mark.integration
def test_td_errors_include_boundaries(create_case):
    case = create_case()
    problem = case.problem
    if (
        create_case is reference_problems.create_dividends
    ):  # The dividend rate is fixed at 2, so the drift is −1.
        problem = problem.replace(actions=pit.Box([2], [2]))
        expected = 20 * (1 - np.exp((1 - np.sqrt(1.2)) * 0.9))
    else:
        expected = case.value(np.array([[0.9]]))[0]
    candidate = create_quadratic_candidate(
        problem, np.zeros((1, 1 + problem.space.is_absorbing.sum()))
    )
    rollout = ValueRollout(3000, 1024)
    solution = NetworkSolution(problem, candidate.network, candidate.weights, None, rollout)
    with use_float64():
        function, data = solution.get_value_function()
        assert function(data, np.array([[0.9]]))[0] == pytest.approx(expected, rel=0.08)


@pytest.mark.integration
def test_a_rollout_value_is_the_policys_cost_under_jit_and_grad():
    problem, exact = create_linear_problem(), compute_policy_cost_matrix()
    candidate = create_quadratic_candidate(problem, INEXACT_COST)
    rollout = ValueRollout(400, 1)
    solution = NetworkSolution(problem, candidate.network, candidate.weights, None, rollout)
    x = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    np.testing.assert_allclose(solution.value(x), ((x @ exact) * x).sum(1), rtol=3e-3)
    np.testing.assert_allclose(jax.jit(solution.value)(x), solution.value(x), rtol=1e-4)
    np.testing.assert_allclose(jax.grad(solution.value)(x[0]), solution.gradient(x[0]), rtol=1e-4)
