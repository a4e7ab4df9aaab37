import numpy as np
import pytest
import scipy.linalg
from quadratic_networks import A, B, create_linear_problem, create_quadratic_candidate

from policyiter.control.pinn.evaluation.equilibria import correct_equilibria
from policyiter.numerics.runtime.precision import use_float64


@pytest.mark.integration
def test_the_action_at_an_offset_equilibrium_is_made_exact():
    problem = create_linear_problem(set_point=0.3)
    P = scipy.linalg.solve_continuous_are(A - 0.25 * np.eye(2), B, np.eye(2), 0.2)
    closed_loop = A - B @ B.T @ P / 0.2
    linear = np.linalg.solve(closed_loop.T - 0.5 * np.eye(2), [0.3, 0])
    expected = np.linalg.solve(closed_loop, B @ B.T @ linear / 0.2)
    candidate = create_quadratic_candidate(problem, P)
    with use_float64():
        corrected = correct_equilibria(
            problem, candidate, np.zeros((1, 2)), problem.scales.sampled_states
        )
        before, after = (
            c.improve_policy(expected[None]).equations.drift for c in (candidate, corrected)
        )
    assert np.abs(before).max() > 0.1
    assert np.abs(after).max() < 1e-6
