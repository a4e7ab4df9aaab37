"""The replay buffer, and n-step minibatches from it."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from ...numerics.types import NumericArray
from ..environments.spaces import Spaces
from ..types import Actions, Observations, Scalar, Values

MAX_TRANSITIONS = 1_000_000
MAX_BUFFER_ELEMENTS = 2**30  # 4 GiB of float32


class Batch(NamedTuple):
    """n-step transitions, whose targets are reward + discount · V(next_observation).

    Attributes:
        reward: the discounted sum of n rewards.
        discount: γⁿ, or 0 if the episode terminated.
    """

    observation: Observations
    action: Actions
    reward: Values
    discount: Values
    next_observation: Observations


class ReplayBuffer(NamedTuple):
    """A ring buffer of transitions.

    Attributes:
        rows: each holds the observation, the action, the reward, 1 − terminated, `extends_return`
            and the next observation. `extends_return` is 1 if an n-step return may continue into
            this transition: it is in the same episode as the previous one, and its action is the
            policy's and not a random one.
        insert_count: the number of transitions added, including overwritten ones.
    """

    rows: Float[NumericArray, "capacity column"]
    insert_count: Scalar

    @classmethod
    def from_spaces(cls, spaces: Spaces, step_count: int) -> ReplayBuffer:
        """An empty buffer for a run of `step_count` steps."""
        column_count = 2 * spaces.observation_size + spaces.action_size + 3
        capacity = min(step_count, MAX_TRANSITIONS, MAX_BUFFER_ELEMENTS // column_count)
        return cls(np.zeros((capacity, column_count), np.float32), np.int32(0))

    def add_transition(
        self,
        observation: Observations,
        action: Actions,
        reward: Scalar,
        terminated: Scalar,
        extends_return: Scalar,
        next_observation: Observations,
    ) -> ReplayBuffer:
        scalars = jnp.stack([reward, 1 - terminated, extends_return])
        entry = jnp.concatenate([observation, action, scalars, next_observation], dtype=jnp.float32)
        index = self.insert_count % len(self.rows)
        rows = jax.lax.dynamic_update_index_in_dim(self.rows, entry, index, 0)
        return ReplayBuffer(rows, self.insert_count + 1)

    def sample_batch(
        self,
        spaces: Spaces,
        uniform_samples: Float[NumericArray, "batch"],
        discount: float,
        lookahead: int,
    ) -> Batch:
        """A transition of up to `lookahead` steps for each of the `uniform_samples` on [0, 1)."""
        reward_column = spaces.observation_size + spaces.action_size
        stored_count = jnp.minimum(self.insert_count, len(self.rows))
        age = jnp.minimum((uniform_samples * stored_count).astype(jnp.int32), stored_count - 1)
        first = self._gather_rows(self.insert_count - 1 - age)
        # `tail` holds the columns after the reward, of the last transition in the return.
        reward, tail = first[:, reward_column], first[:, reward_column + 1 :]
        weight, is_active = jnp.full_like(reward, discount), jnp.ones(reward.shape, bool)
        for offset in range(1, lookahead):
            rows = self._gather_rows(self.insert_count - 1 - age + offset)
            is_active &= (offset <= age) & (rows[:, reward_column + 2] > 0)
            reward += jnp.where(is_active, weight * rows[:, reward_column], 0)
            weight = jnp.where(is_active, weight * discount, weight)
            tail = jnp.where(is_active[:, None], rows[:, reward_column + 1 :], tail)
        return Batch(
            observation=first[:, : spaces.observation_size],
            action=first[:, spaces.observation_size : reward_column],
            reward=reward,
            discount=weight * tail[:, 0],
            next_observation=tail[:, 2:],
        )

    def get_observations_and_rewards(
        self, spaces: Spaces
    ) -> tuple[Float[np.ndarray, "step observation"], Float[np.ndarray, "step"]]:
        rows = np.asarray(self.rows)[: int(self.insert_count)]
        reward_column = spaces.observation_size + spaces.action_size
        return rows[:, : spaces.observation_size], rows[:, reward_column]

    def _gather_rows(self, indices: Int[Array, "batch"]) -> Float[Array, "batch column"]:
        return jnp.asarray(self.rows).at[indices % len(self.rows)].get(mode="promise_in_bounds")
