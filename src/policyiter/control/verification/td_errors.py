"""Temporal-difference errors: the HJB residual of a value network, integrated over one step.

By Itô's formula, V^π(x) − v(x) = E Σ exp(−λ·t_k) δ_k along a path of the policy π from x. Each δ_k
has the martingale increment and the integrator's own defect removed. It is therefore near zero on
every path if v = V^π, whatever the step size, and it needs no second derivative of v.
"""

from __future__ import annotations

import jax.numpy as jnp

from ..model.model import Model
from ..model.types import Mask, Values
from ..simulation.integrator import NoiseSamples
from .rollouts import StepRecord


def compute_first_order_residual(model: Model, step: StepRecord) -> Values:
    """reward + drift·∇v − λv + the regime coupling: the residual without its diffusion term."""
    space = model.space
    jump_rates = space.get_combination_mask(step.path.y) @ space.regime_generator.astype(
        step.drift.dtype
    )
    return (
        step.reward
        + (step.drift * step.path.value_gradient).sum(-1)
        + (jump_rates * step.regime_values).sum(-1)
        - model.discount_rate * step.path.value
    )


def is_continuous_step(model: Model, step: StepRecord, successor: StepRecord) -> Mask:
    """Whether the path continues after `step` in the same regime."""
    regimes, next_regimes = (model.space.get_combination_mask(s.path.y) for s in (step, successor))
    return (successor.path.dt > 0) & (regimes == next_regimes).all(-1)


def compute_td_errors(model: Model, step: StepRecord, successor: StepRecord) -> Values:
    """δ for each path, discounted to the start of `step`; 0 for a path that has terminated."""
    path, continuous = step.path, is_continuous_step(model, step, successor)
    residual = compute_first_order_residual(model, step)
    next_residual = jnp.where(continuous, compute_first_order_residual(model, successor), residual)
    next_gradient = jnp.where(
        continuous[..., None], successor.path.value_gradient, path.value_gradient
    )
    # The residual already contains the expected regime switch, so the sampled one is excluded.
    next_value = (successor.regime_values * model.space.get_combination_mask(path.y)).sum(-1)
    # The mean of this remainder is the diffusion term plus the reflection term. It also contains
    # any discontinuity of v that lies between the two states.
    remainder = (
        next_value
        - path.value
        - ((path.value_gradient + next_gradient) / 2 * step.drift_increment).sum(-1)
        - (path.value_gradient * step.noise_increment).sum(-1)
    )
    interior = path.dt * (residual + next_residual) / 2 + remainder
    terminal = path.dt * residual / 2 + path.exit_value - next_value
    error = jnp.where(path.absorbed, terminal, interior)
    return jnp.where(path.dt > 0, jnp.exp(-model.discount_rate * path.dt / 2) * error, 0)


def reduce_noise_variance(model: Model, noise: NoiseSamples) -> NoiseSamples:
    """Replace normal increments by their signs, which makes the diagonal of the diffusion exact.

    The Brownian bridge at a boundary needs normal increments, so those problems keep them.
    """
    if model.space.has_boundary.any():
        return noise
    return noise._replace(normal=jnp.sign(noise.normal))
