import numpy as np

from policyiter.studies.table import compute_bootstrap_interval


def test_bootstrap_intervals_cover_the_mean():
    samples = np.random.default_rng(0).normal(size=(40, 500))
    _, low, high = compute_bootstrap_interval(samples)
    assert 0.91 < ((low < 0) & (high > 0)).mean() < 0.97
    assert np.isnan(compute_bootstrap_interval(samples[:1])[1]).all()
