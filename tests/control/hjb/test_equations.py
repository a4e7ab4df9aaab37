import numpy as np

import policyiter as pit
from policyiter.control.hjb.equations import MAX_NOISE_COLUMNS, LinearEquations


def test_sampled_noise_is_unbiased_and_independent_of_the_probes():
    d, count, rng = 30, 20_000, np.random.default_rng(0)
    model = pit.problems.wells(d).model
    noise = rng.choice([-1, 1], (count, d, MAX_NOISE_COLUMNS)) / np.sqrt(MAX_NOISE_COLUMNS)
    equations, probes = LinearEquations(None, None, None, None, noise).split_probes(model, 2, rng)
    variances = [(columns.sum(1) ** 2).sum(1) / d for columns in (equations.noise, probes)]
    np.testing.assert_allclose(np.mean(variances, axis=1), 1, atol=0.03)
    assert abs(np.corrcoef(variances)[0, 1]) < 0.03
