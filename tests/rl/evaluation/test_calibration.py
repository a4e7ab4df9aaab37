import numpy as np
import pytest
import reference_environments

import policyiter as pit

pytestmark = pytest.mark.integration


@pytest.mark.xdist_group("safe_or_risky")  # The cases share compiled code.
@pytest.mark.parametrize(
    ("loss_probability", "optimal_action", "optimal_value"), [(0.02, 0, 5.0), (0.002, 1, 7.98)]
)
def test_rare_losses_count_by_their_mean(loss_probability, optimal_action, optimal_value):
    agent = pit.DQN(steps=40_000, discount=0.9, hidden=(16,))
    solution = pit.solve(reference_environments.make_safe_or_risky(loss_probability), agent)
    assert solution.policy([1.0]) == optimal_action
    assert 0.7 * optimal_value < solution.lower_bound([1.0]) < optimal_value


def test_bound_is_close_to_the_exact_value_on_frozen_lake():
    solution = pit.solve("FrozenLake-v1", pit.DQN(steps=40_000))
    values, visits = reference_environments.evaluate_frozen_lake_policy(solution)
    bounds, is_frequent = solution.lower_bound(np.arange(16)), visits > 0.02
    assert 0.85 * visits @ values < visits @ bounds < visits @ values
    assert np.corrcoef(bounds[is_frequent], values[is_frequent])[0, 1] > 0.8
