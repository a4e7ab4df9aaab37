"""Time steps of one path: diffusion, boundaries and regime jumps."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, PRNGKeyArray

from ...numerics.types import NumericArray, Scalar
from ..model.model import Model, Terms
from ..model.space import OUTWARD_SIGNS
from ..model.state_constraints import find_feasible_action
from ..model.types import Action, Mask, State, States, Values


class NoiseSamples(NamedTuple):
    """The random numbers of one step, after any batch axes.

    Attributes:
        uniform: on (0, 1]: one for each axis if there are boundaries, and one for each regime axis.
    """

    normal: Float[NumericArray, "*batch noise"]
    uniform: Float[NumericArray, "*batch uniform"]

    @staticmethod
    def get_shapes(model: Model, *batch_shape: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        space = model.space
        uniform_count = space.dimension * bool(space.has_boundary.any()) + len(space.regimes)
        return (*batch_shape, model.noise_size), (*batch_shape, uniform_count)

    @classmethod
    def from_generator(
        cls, model: Model, rng: np.random.Generator, *batch_shape: int
    ) -> NoiseSamples:
        normal_shape, uniform_shape = cls.get_shapes(model, *batch_shape)
        return cls(rng.standard_normal(normal_shape), 1 - rng.random(uniform_shape))

    @classmethod
    def from_key(
        cls, model: Model, key: PRNGKeyArray, dtype: DTypeLike, *batch_shape: int
    ) -> NoiseSamples:
        normal_shape, uniform_shape = cls.get_shapes(model, *batch_shape)
        normal_key, uniform_key = jax.random.split(key)
        uniform = 1 - jax.random.uniform(uniform_key, uniform_shape, dtype)
        return cls(jax.random.normal(normal_key, normal_shape, dtype), uniform)


class EulerStep(NamedTuple):
    y: States
    reflection: States  # the displacement that reflecting boundaries added
    absorbed: Mask


class Transition(NamedTuple):
    y: States
    reward: Values  # discounted to the start, with any exit value
    absorbed: Mask


def take_euler_step(
    model: Model, y: State, terms: Terms, dt: Scalar, noise: NoiseSamples
) -> EulerStep:
    """y + drift·dt + noise·√dt·normal. A Brownian bridge detects the boundaries within the step."""
    space = model.space
    increment = terms.drift * dt + terms.compute_diffusion_increment(noise.normal) * jnp.sqrt(dt)
    reflection, absorbed = jnp.zeros_like(y), jnp.array(False)
    next_y = y + increment
    if (space.is_reflecting | space.is_absorbing).any():
        # The bridge's extrema are y + (increment ± extent) / 2.
        extent = jnp.sqrt(increment**2 - 2 * terms.variance * dt * jnp.log(noise.uniform[: y.size]))
        outward, boundaries = OUTWARD_SIGNS.astype(y.dtype), space.boundaries.astype(y.dtype)
        overshoot = jnp.maximum(outward * (y + increment / 2 - boundaries) + extent / 2, 0)
        reflection = -(outward * overshoot * space.is_reflecting).sum(0)
        is_hit = space.is_absorbing & (overshoot > 0)
        next_y = jnp.where(
            is_hit[0], boundaries[0], jnp.where(is_hit[1], boundaries[1], next_y + reflection)
        )
        absorbed = is_hit.any()
    for count, (axis, regime) in enumerate(space.regimes.items(), start=1):
        rates = space.get_regime_mask(y, axis).astype(y.dtype) @ regime.rates.astype(y.dtype)
        exit_rate = jnp.maximum(rates.sum(), 1e-30)
        cumulative_probabilities = -jnp.expm1(-exit_rate * dt) * jnp.cumsum(rates) / exit_rate
        is_below = noise.uniform[-count] <= cumulative_probabilities
        target = jnp.asarray(regime.values, y.dtype)[jnp.argmax(is_below)]
        next_y = jnp.where((np.arange(y.size) == axis) & is_below[-1], target, next_y)
    return EulerStep(space.project_states(next_y), reflection, absorbed)


def integrate_constant_action(
    model: Model, y: State, action: Action, dt: Scalar, noise: NoiseSamples
) -> Transition:
    """Hold `action` for `dt`, in one Heun substep for each row of `noise`."""
    h = jnp.asarray(dt / len(noise.normal), y.dtype)
    rate = jnp.asarray(model.discount_rate, y.dtype)
    decay = jnp.exp(-rate * h)
    # These weights integrate a discounted reward that is linear in time, to third order in h.
    total_weight = -jnp.expm1(-rate * h) / rate
    end_weight = total_weight * (0.5 - jnp.minimum(rate * h, 3) / 12)

    def compute_terms(y: State) -> Terms:
        return model.compute_terms(y, find_feasible_action(model, y, action))

    def take_substep(
        carry: tuple[Transition, Array], noise: NoiseSamples
    ) -> tuple[tuple[Transition, Array], None]:
        (y, total_reward, absorbed), discount = carry
        start = compute_terms(y)
        predictor = compute_terms(take_euler_step(model, y, start, h, noise).y)
        corrector = start._replace(drift=(start.drift + predictor.drift) / 2)
        step = take_euler_step(model, y, corrector, h, noise)
        end = compute_terms(step.y)
        reward = (total_weight - end_weight) * start.reward + end_weight * end.reward
        if model.space.is_absorbing.any():
            exit_value = model.compute_exit_value(step.y)
            exit_reward = total_weight / 2 * start.reward + jnp.sqrt(decay) * exit_value
            reward = jnp.where(step.absorbed, exit_reward, reward)
        total_reward += jnp.where(absorbed, 0, discount * reward)
        y = jnp.where(absorbed, y, step.y)
        return (Transition(y, total_reward, absorbed | step.absorbed), discount * decay), None

    zero = jnp.zeros((), y.dtype)
    initial = Transition(y, zero, jnp.array(False)), zero + 1
    return jax.lax.scan(take_substep, initial, noise)[0][0]
