import numpy as np
import pytest

import policyiter as pit


@pytest.mark.integration
@pytest.mark.xdist_group("mdp_kernels")
def test_slowly_mixing_ring_is_solved_by_lu():
    state_count, discount = 3000, 1 - 1e-6
    order = np.random.default_rng(0).permutation(state_count)
    transitions = np.zeros((state_count, 1, state_count))
    transitions[order, 0, np.roll(order, 1)] = transitions[order, 0, np.roll(order, -1)] = 0.5
    rewards = np.cos(2 * np.pi * np.argsort(order) / state_count)  # an eigenvector of the chain
    solution = pit.solve(pit.MDP(transitions, rewards[:, None], discount), tolerance=1e-6)
    expected = rewards / (1 - discount * np.cos(2 * np.pi / state_count))
    values = solution.value(range(state_count))
    np.testing.assert_allclose(values, expected, atol=1e-6 * expected.max())
    assert solution.report.iterations < 30
