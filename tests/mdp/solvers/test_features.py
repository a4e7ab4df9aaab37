import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from small_mdps import compute_howard_iterates, create_random_mdp

import policyiter as pit


@pytest.mark.integration
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([np.eye, scipy.sparse.eye_array]))
def test_tabular_features_reproduce_exact_policy_iteration(seed, create_identity):
    mdp, features = create_random_mdp(seed), create_identity(18)
    expected = [q[mdp.rewards > -np.inf].mean() for q in compute_howard_iterates(mdp)]
    for method in pit.ReliablePI(features, grow=False), pit.ApproximatePI(features):
        solution = pit.solve(mdp, method)
        estimates = solution.history["estimate"][: len(expected)]
        np.testing.assert_allclose(estimates, expected, rtol=1e-7)
        assert solution.report.status == "converged"


def test_features_of_the_wrong_shape_raise():
    with pytest.raises(pit.ProblemError, match=r"\(18, n\)"):
        pit.solve(create_random_mdp(0), pit.ReliablePI(np.ones((6, 2))))
