import numpy as np
import pytest

import policyiter as pit

OPTIMAL_CARTPOLE_RETURN = 99.34  # Σ 0.99ᵗ over 500 steps


@pytest.mark.integration
def test_default_agent_solves_cartpole_and_bounds_its_return():
    solution, x = pit.solve("CartPole-v1"), np.zeros(4)
    assert solution.report.details["undiscounted_return"] >= 490
    assert 0.85 * OPTIMAL_CARTPOLE_RETURN < solution.lower_bound(x) < OPTIMAL_CARTPOLE_RETURN
    assert set(solution.history) >= {"step", "return", "discounted_return", "critic"}
    assert solution.report.value_error is None
    assert solution.q(x, [0, 1]).max() == pytest.approx(solution.value(x))
