"""The semi-Lagrangian chain on a lattice: follow the drift, branch by the noise, interpolate."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...mdp import MDP
from ...mdp.model import matrices
from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.devices import map_batches
from ...numerics.types import NumericArray, Scalar
from ..model.model import Model
from ..model.space import OUTWARD_SIGNS
from ..model.state_constraints import get_constraint_normal, is_action_feasible
from ..model.types import Action, State, States
from .lattice import BATCH_SIZE, Lattice


def count_successors(model: Model) -> int:
    """The number of stored transitions of one state-action pair."""
    space = model.space
    return 2 * model.noise_size * 2 ** len(space.continuous_axes) * space.combination_count


def build_mdp(
    model: Model,
    lattice: Lattice,
    dt: float,
    y: States,
    actions: Float[np.ndarray, "node candidate action"],
) -> MDP:
    """The MDP on the nodes `y`.

    Steps that would cross a boundary are shortened. If any are, the extra discount of the others
    becomes the probability of moving to an additional last state, whose reward is 0.
    """
    node_count, action_count = actions.shape[:2]
    pairs = y.repeat(action_count, 0), actions.reshape(node_count * action_count, -1)
    rewards, discounts, columns, probabilities = map_batches(
        functools.partial(_compute_transitions, model, lattice, dt), BATCH_SIZE, *pairs
    )
    rewards = rewards.reshape(node_count, action_count)
    discount = float(discounts.max())
    if discounts.min() < discount:
        survival = (discounts / discount)[:, None]
        terminal = [np.zeros((action_count, probabilities.shape[1])), np.ones((action_count, 1))]
        probabilities = np.block([[probabilities * survival, 1 - survival], terminal])
        columns = np.pad(columns, ((0, action_count), (0, 1)), constant_values=node_count)
        rewards = np.pad(rewards, ((0, 1), (0, 0)))
    row_starts = np.arange(0, probabilities.size + 1, probabilities.shape[1], dtype=np.int32)
    transitions = matrices.create_csr(
        (probabilities.ravel(), columns.ravel(), row_starts), shape=(rewards.size, len(rewards))
    )
    transitions.sum_duplicates()
    return MDP(transitions, rewards, discount)


@compile_function
@functools.partial(jax.vmap, in_axes=(None, None, None, 0, 0))
def _compute_transitions(
    model: Model, lattice: Lattice, dt: Scalar, y: State, action: Action
) -> tuple[NumericArray, ...]:
    """The reward, the discount, the successors' rows and their probabilities.

    With k noises, the successors are y + drift·dt ± √(k·dt)·(each column of the noise).
    """
    space, rate = model.space, model.discount_rate
    start = model.compute_terms(y, action)
    branches = np.sqrt(model.noise_size) * start.noise_matrix.T
    if (is_limit := space.is_absorbing | space.is_confining).any():
        # The time t at which speed·t + deviation·√t equals the distance to the boundary.
        distance = jnp.where(is_limit, OUTWARD_SIGNS * (space.boundaries - y), jnp.inf)
        speed, deviation = jnp.maximum(OUTWARD_SIGNS * start.drift, 0), jnp.abs(branches).max(0)
        time = (2 * distance / (deviation + jnp.sqrt(deviation**2 + 4 * speed * distance))) ** 2
        time = jnp.where((distance > 0) & (distance < jnp.inf), time, dt)
        dt = jnp.clip(time.min(), 1e-4 * dt, dt)

    midpoint = model.compute_terms(space.project_states(y + dt / 2 * start.drift), action)
    is_defined = jnp.isfinite(midpoint.drift).all() & jnp.isfinite(midpoint.reward)
    # On a confining boundary, only the drift at the start is known to be feasible.
    uses_midpoint = is_defined & (get_constraint_normal(model, y) == 0)
    drift = jnp.where(uses_midpoint, midpoint.drift, start.drift)
    next_y = space.project_states(y + dt * drift) + jnp.sqrt(dt) * jnp.vstack([branches, -branches])
    for side, boundary in enumerate(space.boundaries):
        is_crossed = space.is_reflecting[side] & (OUTWARD_SIGNS[side] * (next_y - boundary) > 0)
        next_y = jnp.where(is_crossed, 2 * boundary - next_y, next_y)
    # Paths stop on a truncated edge, which would otherwise act as a reflecting boundary.
    is_stopped = lattice.is_on_truncated_edge(y)
    successors = jnp.where(is_stopped, y, space.project_states(next_y))
    rows, weights = jax.vmap(lattice.compute_base_stencil)(successors)

    mask = space.get_combination_mask(y)
    exit_rate = -(mask @ np.diag(space.regime_generator))
    holding_time = jnp.where(exit_rate > 0, -jnp.expm1(-exit_rate * dt) / exit_rate, 0)
    regime_probabilities = mask + mask @ space.regime_generator * holding_time
    rows = rows.ravel() + np.arange(mask.size)[:, None] * lattice.size ** len(lattice.center)
    probabilities = (regime_probabilities[:, None] * weights.ravel() / len(next_y)).ravel()
    reward_rate = jnp.where(is_defined & ~is_stopped, midpoint.reward, start.reward)
    reward, discount = -jnp.expm1(-rate * dt) / rate * reward_rate, jnp.exp(-rate * dt)

    is_valid = jnp.isfinite(probabilities).all() & jnp.isfinite(reward)
    if space.is_confining.any():
        is_valid &= is_action_feasible(model, y, action)
    reward = jnp.where(is_valid, reward, -jnp.inf)
    probabilities = jnp.where(is_valid, probabilities, 0)
    if space.is_absorbing.any():
        absorbed = (space.is_absorbing & (y == space.boundaries)).any()
        reward = jnp.where(absorbed, model.compute_exit_value(y), reward)
        discount = jnp.where(absorbed, 0, discount)
    return reward, discount, jnp.where(is_valid, rows.ravel(), 0).astype(jnp.int32), probabilities
