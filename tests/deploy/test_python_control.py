import control
import numpy as np
import pytest

import policyiter as pit


@pytest.mark.integration
def test_closed_loop_response_matches_lqr():
    A, B = np.array([[0, 1], [1.0, 0]]), np.array([[0], [1.0]])
    plant = control.ss(A, B, np.eye(2), 0)
    problem = pit.from_state_space(plant, [1, 1], 1, region=1, discount_rate=0.5)
    controller = pit.as_system(pit.solve(problem, tolerance=1e-4))
    closed_loop = control.interconnect([plant, controller], inputs=0, outputs=["y[0]", "y[1]"])
    times = np.linspace(0, 3, 10)
    gain, _, _ = control.lqr(A - np.eye(2) / 4, B, np.eye(2), 1)
    expected = control.initial_response(control.ss(A - B @ gain, B, np.eye(2), 0), times, [1, 0])
    actual = control.input_output_response(closed_loop, times, 0, [1, 0])
    np.testing.assert_allclose(actual.outputs, expected.outputs, atol=3e-3)
