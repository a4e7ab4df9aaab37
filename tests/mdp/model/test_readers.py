import numpy as np
import pytest
import scipy.sparse

import policyiter as pit


def test_terminal_gymnasium_transitions_end_the_episode():
    solution = pit.solve(pit.MDP.from_gymnasium("CliffWalking-v1", 0.9))
    assert solution.report.expected_return.mean == pytest.approx(-(1 - 0.9**13) / 0.1)


def test_toolbox_layouts_give_the_same_value():
    mdp = pit.problems.forest()
    dense = mdp.transitions.toarray().reshape(3, 2, 3).transpose(1, 0, 2)
    sparse = [scipy.sparse.csr_matrix(matrix) for matrix in dense]
    transition_rewards = np.repeat(mdp.rewards.T[:, :, None], 3, axis=2)
    for P, R in (dense, mdp.rewards), (sparse, transition_rewards):
        assert pit.solve(pit.MDP.from_toolbox(P, R, 0.96)).value(0) == pytest.approx(74.6496)
