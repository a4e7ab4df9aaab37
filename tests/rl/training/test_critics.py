import jax.numpy as jnp
import pytest

import policyiter as pit


def test_published_loss_matches_its_formula():
    critic = pit.ReliableCritic.published(c=1, lambda1=10, lambda2=2, q_min=1)
    loss, _ = critic.loss((), jnp.array([3.0, 0.5]), jnp.array([2.0, 4.0]))
    assert loss == pytest.approx(((-3 + 10 * 1) + (-0.5 + 2 * 0.5)) / 2)
