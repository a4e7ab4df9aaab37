import numpy as np
import pytest

from policyiter.control.verification.rollout_estimator import estimate_signal_fraction


@pytest.mark.parametrize("noise_std", [0.0, 1.0, 3.0])
def test_signal_fraction_is_the_signal_variance_over_the_total(noise_std):
    rng = np.random.default_rng(0)
    pairs = rng.normal(size=(20, 2000, 1)) + noise_std * rng.normal(size=(20, 2000, 2))
    pairs[:, 1000:] = 0  # States without an adjoint.
    assert estimate_signal_fraction(pairs) == pytest.approx(1 / (1 + noise_std**2), abs=0.025)
