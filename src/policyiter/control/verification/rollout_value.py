"""The network's value, corrected by the temporal-difference errors along a rollout."""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from ...numerics.runtime.compilation import compile_function
from ..hjb.network import Network, Weights
from ..model.model import Model
from ..model.types import States, Values
from ..simulation.integrator import NoiseSamples
from .rollouts import RolloutState, StepControl, StepRecord, start_paths, step_paths
from .td_errors import compute_td_errors, reduce_noise_variance

Carry: TypeAlias = tuple[RolloutState, StepRecord, Values]


class ValueRollout(NamedTuple):
    """`path_count` paths of `step_count` steps from each state. With 0 steps, v is used as is."""

    step_count: int = 0
    path_count: int = 1


@functools.partial(compile_function, serial=True)
def compute_value_correction(
    model: Model,
    network: Network,
    weights: Weights,
    control: StepControl,
    rollout: ValueRollout,
    y: States,
) -> Values:
    """An estimate of V^π − v at the states `y`.

    All states share one fixed sequence of random numbers, so the result is a function of the state
    alone. It has no derivative: the loops have traced lengths, so that one compilation serves all.
    """
    model, network, weights, y = jax.lax.stop_gradient((model, network, weights, y))
    advance = functools.partial(step_paths, model, network, weights, control)
    root_key = jax.random.key(0, impl="threefry2x32")

    def take_step(state: RolloutState, counter: int) -> tuple[RolloutState, StepRecord]:
        noise = NoiseSamples.from_key(model, jax.random.fold_in(root_key, counter), jnp.float32, 1)
        noise = jax.tree.map(lambda row: row.astype(y.dtype).repeat(len(y), 0), noise)
        return advance(state, reduce_noise_variance(model, noise))

    initial = start_paths(model, y, control.characteristic_rate)
    shapes = jax.eval_shape(take_step, initial, 0)[1]
    no_step = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)

    def add_path(path_index: int, total: Values) -> Values:
        def add_step(step_index: int, carry: Carry) -> Carry:
            state, previous, total = carry
            state, record = take_step(state, path_index * (rollout.step_count + 1) + step_index)
            discount = jnp.exp(-model.discount_rate * previous.path.time)
            return state, record, total + discount * compute_td_errors(model, previous, record)

        return jax.lax.fori_loop(0, rollout.step_count + 1, add_step, (initial, no_step, total))[2]

    total = jax.lax.fori_loop(0, rollout.path_count, add_path, jnp.zeros(len(y), y.dtype))
    return total / rollout.path_count
