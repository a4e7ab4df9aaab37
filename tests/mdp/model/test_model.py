import numpy as np
import pytest

import policyiter as pit


@pytest.mark.parametrize(
    ("transitions", "rewards", "discount", "message"),
    [
        ([[[0.9]]], [[1]], 0.9, "state 0, action 0 sum to 0.9"),
        ([[[1.5, -0.5]], [[0, 1]]], [[1], [1]], 0.9, "is -0.5"),
        ([[[1]]], [[np.nan]], 0.9, "state 0, action 0 is nan"),
        ([[[1]]], [[-np.inf]], 0.9, "no action in state 0"),
        ([[[1]]], [[1]], 1, "discount"),
    ],
)
def test_invalid_model_raises_with_the_cause(transitions, rewards, discount, message):
    with pytest.raises(pit.ProblemError, match=message):
        pit.MDP(transitions, rewards, discount)
