"""Distillation into a small network, for a policy whose greedy step cannot be exported."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from ..control import ControlSolution
from ..control.hjb.network import Network
from ..control.model.state_constraints import find_feasible_actions
from ..control.model.types import States
from ..numerics.runtime.compilation import compile_function
from ..rl.networks.mlp import MLP, Layers, NetworkState, apply_layers, compute_flat_gradient
from .program import StateBatch

HIDDEN_WIDTHS = (48, 48, 48)
STEP_COUNT = 12_000
BATCH_SIZE = 128


def distill_policy(solution: ControlSolution, states: StateBatch) -> Callable[[Array], Array]:
    """A JAX function from states `(n, d)` to feasible actions, fitted to the policy at `states`."""
    problem, model = solution.problem, solution.problem.model
    network = Network(problem.space, False, problem.scales.center, problem.scales.length, 1.0)

    def compute_inputs(y: States) -> Float[Array, "batch input"]:
        return jnp.hstack([network.compute_features(y).T, model.space.get_combination_mask(y)])

    actions = solution.policy(states)
    center, (low, high) = np.median(actions, axis=0), np.quantile(actions, [0.05, 0.95], axis=0)
    scale = np.where(high > low, (high - low) / 2, model.action_scale)
    with jax.enable_x64(True):
        y = model.space.project_user_states(jnp.asarray(states))
        inputs = np.asarray(compute_inputs(y), np.float32)
        bounds = jax.vmap(model.get_action_bounds)(y)
        dataset = inputs, *(np.float32((array - center) / scale) for array in (actions, *bounds))
    mlp, rng = MLP((inputs.shape[1], *HIDDEN_WIDTHS, problem.action_size)), np.random.default_rng(0)
    initial_state = NetworkState.from_weights(mlp.initialize_weights(rng))
    batches = rng.integers(len(states), size=(STEP_COUNT, BATCH_SIZE))
    weights = np.asarray(_train_network(mlp, initial_state, dataset, batches).weights)

    def select_actions(x: Array) -> Array:
        y = model.space.project_user_states(x)
        predictions = center + scale * mlp(jnp.asarray(weights, x.dtype), compute_inputs(y))
        return jnp.asarray(find_feasible_actions(model, y, predictions.astype(x.dtype)))

    return select_actions


@functools.partial(compile_function, serial=True, static_argnums=0)
def _train_network(
    mlp: MLP,
    initial_state: NetworkState,
    dataset: tuple[Float[Array, "sample _"], ...],
    batches: Int[Array, "step batch"],
) -> NetworkState:
    """Minimize mean √(error² + 0.001) by Adam, with a linearly decaying learning rate.

    `dataset` holds the inputs, the target actions, and the lower and upper bounds of the actions.
    """

    def run_step(state: NetworkState, step: tuple[Array, Array]) -> tuple[NetworkState, None]:
        step_number, indices = step
        inputs, targets, low, high = (array[indices] for array in dataset)

        def compute_loss(layers: Layers) -> tuple[Array, None]:
            error = apply_layers(layers, inputs) - targets
            # A prediction beyond an active bound is projected onto the target, so its error is 0.
            error = jnp.where(jnp.where(error > 0, targets >= high, targets <= low), 0, error)
            return jnp.sqrt(error**2 + 1e-3).mean(), None

        gradient, _ = compute_flat_gradient(compute_loss, mlp.unflatten_weights(state.weights))
        learning_rate = 5e-3 * (1 - step_number / (STEP_COUNT + 1))
        return state.apply_gradient(gradient, learning_rate, step_number, 0.0), None

    step_numbers = jnp.arange(1, STEP_COUNT + 1, dtype=jnp.float32)
    return jax.lax.scan(run_step, initial_state, (step_numbers, batches))[0]
