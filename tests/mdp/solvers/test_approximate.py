import numpy as np
import pytest
from small_mdps import create_random_mdp

import policyiter as pit


def test_solution_has_no_lower_bound():
    features = np.random.default_rng(0).normal(size=(18, 3))
    solution = pit.solve(create_random_mdp(2), pit.ApproximatePI(features))
    with pytest.raises(pit.ProblemError, match="lower_bound"):
        solution.lower_bound(0)
