"""Built-in finite MDPs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import ProblemError, validate_integer
from ..mdp import MDP
from ..mdp.model import matrices

if TYPE_CHECKING:
    from jaxtyping import Float, Int

    from ..mdp.types import StateActionTable


def inventory(
    capacity: int = 49,
    price: float = 10.0,
    unit_cost: float = 5.0,
    holding_cost: float = 1.0,
    discount: float = 0.9,
) -> MDP:
    """Order stock each day to meet a uniformly distributed demand.

    The state is the stock, and the action is the order quantity. Units that would exceed the
    capacity are paid for and lost.

    Args:
        capacity: the maximum stock, order and demand. The minimum of each is 0.
        price: the revenue per unit sold.
        unit_cost: the cost per unit ordered.
        holding_cost: the cost per unit that remains at the end of a day.
        discount: in [0, 1).
    """
    state_count = validate_integer("capacity", capacity) + 1
    units = np.arange(state_count)
    sold = np.minimum.outer(units, units)  # by stock after the order, and demand
    unsold = units[:, None] - sold
    transitions = (
        np.array([np.bincount(row, minlength=state_count) for row in unsold]) / state_count
    )
    profits = (price * sold - holding_cost * unsold).mean(axis=1)
    stock_after_order = np.minimum(np.add.outer(units, units), state_count - 1)
    rewards = profits[stock_after_order] - unit_cost * units
    return MDP(transitions[stock_after_order], rewards, discount)


def chain_walk(states: int = 50, success: float = 0.9, discount: float = 0.9) -> MDP:
    """Move left (action 0) or right (action 1) along a chain with two rewarding states.

    The reward is 1 for entering a state that is a quarter of the length from either end.

    Args:
        states: the length of the chain.
        success: the probability of moving in the selected direction, and not in the opposite one.
        discount: in [0, 1).
    """
    state_count = validate_integer("states", states, minimum=2)
    neighbors = np.clip(np.arange(state_count)[:, None] + [-1, 1], 0, state_count - 1)
    successors = np.stack([neighbors, neighbors[:, ::-1]], axis=-1)
    probabilities = np.array([_validate_probability("success", success), 1 - success])
    rewarding_states = [state_count // 4, state_count - 1 - state_count // 4]
    rewards = np.isin(successors, rewarding_states) @ probabilities
    return _build_sparse_mdp(successors, probabilities, rewards, discount)


def forest(
    ages: int = 3,
    fire: float = 0.1,
    old_reward: float = 4.0,
    cut_reward: float = 2.0,
    discount: float = 0.96,
) -> MDP:
    """Let a forest grow (action 0) at the risk of fire, or cut it (action 1).

    The state is the age, which a fire or a cut resets to 0. The reward for cutting is 1 at every
    age but the first and the last.

    Args:
        ages: the number of states.
        fire: the probability of a fire in each step.
        old_reward: the reward for waiting at the last age.
        cut_reward: the reward for cutting at the last age.
        discount: in [0, 1).
    """
    state_count = validate_integer("ages", ages, minimum=2)
    successors = np.zeros((state_count, 2, 2), dtype=int)
    successors[:, 0, 1] = np.minimum(np.arange(state_count) + 1, state_count - 1)
    rewards = np.zeros((state_count, 2))
    rewards[1:, 1] = 1
    rewards[-1] = old_reward, cut_reward
    probabilities = [_validate_probability("fire", fire), 1 - fire]
    return _build_sparse_mdp(successors, probabilities, rewards, discount)


def gridworld(size: int = 10, slip: float = 0.2, discount: float = 0.99) -> MDP:
    """Cross a square grid from state 0 to the opposite corner, with a reward of −1 per step.

    The state is row · size + column. The actions move up, right, down and left.

    Args:
        size: the number of rows, and of columns.
        slip: the probability of moving perpendicular to the selected direction instead.
        discount: in [0, 1).
    """
    size = validate_integer("size", size, minimum=2)
    row, column = np.divmod(np.arange(size * size)[:, None], size)
    neighbors = np.clip(row + [-1, 0, 1, 0], 0, size - 1) * size
    neighbors += np.clip(column + [0, 1, 0, -1], 0, size - 1)
    successors = np.stack([np.roll(neighbors, turn, axis=1) for turn in (0, 1, -1)], axis=-1)
    rewards = np.full(neighbors.shape, -1.0)
    successors[-1], rewards[-1] = size * size - 1, 0
    probabilities = [1 - _validate_probability("slip", slip), slip / 2, slip / 2]
    return _build_sparse_mdp(successors, probabilities, rewards, discount, start=0)


def garnet(
    states: int = 100, actions: int = 5, successors: int = 5, discount: float = 0.95, seed: int = 0
) -> MDP:
    """A random sparse MDP, with rewards uniform on [0, 1).

    Args:
        states: the number of states.
        actions: the number of actions.
        successors: the number of next states of each pair. They are drawn with replacement, and
            their probabilities uniformly from the simplex.
        discount: in [0, 1).
        seed: the same seed gives the same MDP.
    """
    reward_shape = validate_integer("states", states), validate_integer("actions", actions)
    successor_shape = (*reward_shape, validate_integer("successors", successors))
    rng = np.random.default_rng(validate_integer("seed", seed, minimum=0))
    next_states = rng.integers(reward_shape[0], size=successor_shape, dtype=np.int32)
    probabilities = rng.standard_exponential(successor_shape)
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    return _build_sparse_mdp(next_states, probabilities, rng.random(reward_shape), discount)


def _build_sparse_mdp(
    successors: Int[np.ndarray, "state action successor"],
    probabilities: Float[np.ndarray, "*pair successor"] | list[float],
    rewards: StateActionTable,
    discount: float,
    start: int | None = None,
) -> MDP:
    """The MDP in which (s, a) leads to `successors[s, a, k]` with `probabilities[s, a, k]`."""
    data = np.ascontiguousarray(np.broadcast_to(probabilities, successors.shape)).ravel()
    index_dtype = np.int32 if successors.size < 2**31 else np.int64
    indptr = np.arange(0, successors.size + 1, successors.shape[-1], dtype=index_dtype)
    indices = successors.astype(index_dtype, copy=False).ravel()
    transitions = matrices.create_csr((data, indices, indptr), shape=(rewards.size, len(rewards)))
    return MDP(transitions, rewards, discount, start)


def _validate_probability(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ProblemError(f"{name} must be a probability, from 0 to 1, but is {value!r}.")
    return value
