"""Confining boundaries, where an action is feasible only if it keeps the state inside."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from .model import ACTION_ARGUMENT, Model
from .sets import Finite
from .space import OUTWARD_SIGNS
from .types import Action, Actions, State, States

PROJECTION_STEP_COUNT = 5


def get_constraint_normal(model: Model, y: State) -> State:
    """The outward sign on each axis where `y` is on a confining boundary; 0 on the others."""
    space = model.space
    boundaries = np.where(space.is_confining, space.boundaries, 0)
    slack = 4 * jnp.finfo(y.dtype).eps * np.abs(boundaries)
    is_active = space.is_confining & (OUTWARD_SIGNS * (y - boundaries) >= -slack)
    return (is_active * OUTWARD_SIGNS).sum(0).astype(y.dtype)


def compute_constraint_violation(model: Model, y: State, action: Action) -> Float[Array, "2"]:
    """The squared outward drift and the normal variance, in units of the axes' widths."""
    normal = get_constraint_normal(model, y)
    normal /= np.where(model.space.is_dynamic, model.space.widths, 1).astype(y.dtype)
    terms = model.compute_terms(y, action)
    drift = jnp.where(normal != 0, jnp.maximum(normal * terms.drift, 0), 0)
    return jnp.stack([drift @ drift, jnp.where(normal != 0, normal**2 * terms.variance, 0).sum()])


def is_action_feasible(model: Model, y: State, action: Action) -> Bool[Array, ""]:
    squared_drift, variance = compute_constraint_violation(model, y, action)
    max_rate = jnp.sqrt(jnp.finfo(y.dtype).eps) * model.discount_rate
    return (squared_drift <= max_rate**2) & (variance <= max_rate)


def find_feasible_action(model: Model, y: State, action: Action) -> Action:
    """A feasible action near `action`, by projected Newton steps on the constraint violation."""
    action = model.project_action(y, action)
    if not model.space.is_confining.any():
        return action
    if isinstance(model.functions.actions, Finite):
        rows = jnp.asarray(model.functions.actions.rows, y.dtype)
        is_feasible = jax.vmap(is_action_feasible, (None, None, 0))(model, y, rows)
        return rows[jnp.argmin(jnp.where(is_feasible, ((rows - action) ** 2).sum(-1), jnp.inf))]
    low, high = model.get_action_bounds(y)
    scale = model.action_scale.astype(y.dtype)

    @jax.value_and_grad
    def linearize_violation(action: Action, index: int) -> Array:
        return compute_constraint_violation(model, y, action)[index]

    def reduce_violation(_: int, action: Action) -> Action:
        for index in range(1 + model.has_controlled_noise):
            violation, gradient = linearize_violation(action, index)
            is_blocked = jnp.where(gradient > 0, action <= low, action >= high)
            gradient = jnp.where(is_blocked, 0, gradient * scale)
            step = 2 * violation * gradient * scale / (gradient @ gradient)
            action = model.project_action(y, action - jnp.where(jnp.isfinite(step), step, 0))
        return action

    if model.functions.drift.compute_degree(ACTION_ARGUMENT) <= 1 and action.size == 1:
        return reduce_violation(0, action)  # One step is exact.
    return jax.lax.fori_loop(0, PROJECTION_STEP_COUNT, reduce_violation, action)


def find_feasible_actions(model: Model, y: States, actions: Actions) -> Actions:
    """`find_feasible_action` for each row of `y` and `actions`."""
    return jax.vmap(find_feasible_action, (None, 0, 0))(model, y, actions)
