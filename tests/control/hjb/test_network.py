import jax
import jax.numpy as jnp
import numpy as np
import pytest

import policyiter as pit
from policyiter.control.hjb.equations import LinearEquations, compute_residuals
from policyiter.control.hjb.network import Network
from policyiter.control.model.space import StateSpace


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.integration
def test_jets_match_automatic_differentiation(diagonal):
    axes = (
        pit.Angle(),
        pit.Interval(1, 2, "absorb", "log"),
        pit.Regime([0, 1], 1.0),
        pit.Parameter(0, 1),
    )
    space, rng = StateSpace(axes), np.random.default_rng(0)
    network = Network(space, False, np.full(4, 0.3), np.full(4, 0.7), 2.0)
    weights = network.initialize_weights((5, 0 if diagonal else 4), rng)
    weights = weights._replace(
        matrices=[rng.normal(size=m.shape) for m in weights.matrices], offset=1.5
    )
    y = space.sample_states(pit.Box(*space.ranges), 64, rng)
    drift, noise = rng.normal(size=(64, 4)), rng.normal(size=(64, 4, 3))
    noise = noise[..., 0] if diagonal else noise
    equations = LinearEquations(y, np.ones(64), -0.5 * space.get_combination_mask(y), drift, noise)

    def compute_reference_residual(y, drift, noise):
        def compute_value(y):
            return network.compute_value(weights, y[None])[0]

        noise = jnp.diag(noise) if diagonal else noise
        diffusion = jnp.trace(noise.T @ jax.hessian(compute_value)(y) @ noise) / 2
        return 1 - 0.5 * compute_value(y) + drift @ jax.grad(compute_value)(y) + diffusion

    with jax.enable_x64(True):
        expected = jax.jit(jax.vmap(compute_reference_residual))(y, drift, noise)
        np.testing.assert_allclose(
            compute_residuals(network, weights, equations), expected, rtol=1e-9
        )
        wider = network.widen_weights(weights, (8, 0 if diagonal else 6), rng)
        np.testing.assert_allclose(
            compute_residuals(network, wider, equations), expected, rtol=1e-9
        )
