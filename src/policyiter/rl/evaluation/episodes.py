"""Batched episodes of the greedy policy."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray, Shaped

from ...numerics.runtime.compilation import compile_function
from ...numerics.types import NumericArray
from ..environments.factory import EnvironmentFactory, flatten_observation
from ..environments.jax_dynamics import Dynamics
from ..networks.policy import PolicyArchitecture, PolicyParameters
from ..types import KeyData, Observations

EPISODE_BATCH_SIZE = 16
SEGMENT_LENGTH = 100  # steps in one compiled call


class Episode(NamedTuple):
    """`observations` includes the final one. Unless `terminated`, the episode was truncated."""

    observations: Float[np.ndarray, "step+1 observation"]
    rewards: Float[np.ndarray, "step"]
    terminated: bool

    def compute_return(self, discount: float) -> float:
        """G₀ = Σₜ γᵗ rₜ."""
        return float(self.rewards @ discount ** np.arange(len(self.rewards)))

    def compute_returns_to_go(self, discount: float) -> Float[np.ndarray, "step"]:
        """Gₜ = rₜ + γ Gₜ₊₁ for each step t."""
        returns, total = self.rewards.tolist(), 0.0
        for step in reversed(range(len(returns))):
            total = returns[step] = returns[step] + discount * total
        return np.array(returns)


class _Segment(NamedTuple):
    observations: Float[NumericArray, "step episode observation"]
    next_observations: Float[NumericArray, "step episode observation"]
    rewards: Float[NumericArray, "step episode"]
    terminated: Bool[NumericArray, "step episode"]


class EpisodeRunner:
    """Runs the greedy policy, without disturbing the environment instance that training uses."""

    def __init__(
        self, factory: EnvironmentFactory, architecture: PolicyArchitecture, discount: float
    ) -> None:
        self.factory, self.architecture, self.discount = factory, architecture, discount
        self.max_steps = factory.max_episode_steps or max(1000, math.ceil(7 / (1 - discount)))

    def run_episodes(
        self,
        parameters: PolicyParameters,
        count: int,
        rng: np.random.Generator,
        max_steps: int | None = None,
    ) -> list[Episode]:
        """Run `count` episodes. `max_steps` truncates them before the environment's time limit."""
        max_steps = min(max_steps or self.max_steps, self.max_steps)
        run_batch = self._run_gymnasium if self.factory.jax_dynamics is None else self._run_compiled
        parameters = jax.device_put(parameters)
        episodes: list[Episode] = []
        while len(episodes) < count:
            batch_size = min(count - len(episodes), EPISODE_BATCH_SIZE)
            episodes += run_batch(parameters, batch_size, rng, max_steps)
        for episode in episodes:
            self.factory.require_finite(episode.observations, episode.rewards)
        return episodes

    def _run_compiled(
        self, parameters: PolicyParameters, count: int, rng: np.random.Generator, max_steps: int
    ) -> list[Episode]:
        dynamics, states, segments = self.factory.jax_dynamics, None, []
        has_terminated = np.zeros(count, bool)
        for _ in range(math.ceil(max_steps / SEGMENT_LENGTH)):
            key_data = sample_key_data(rng)
            if states is None:
                states = sample_initial_states(dynamics, key_data)
            states, segment = _run_segment(
                self.architecture, dynamics, parameters, states, key_data
            )
            segments.append(jax.device_get(segment))
            has_terminated |= segments[-1].terminated.any(0)[:count]
            if has_terminated.all():
                break
        observations, next_observations, rewards, terminated = (
            np.concatenate(field)[:max_steps] for field in zip(*segments, strict=True)
        )
        observations = np.concatenate([observations[:1], next_observations])
        lengths = np.where(terminated.any(0), terminated.argmax(0) + 1, len(rewards))
        return [
            Episode(
                observations[: length + 1, index].copy(),
                rewards[:length, index].astype(float),
                bool(terminated[length - 1, index]),
            )
            for index, length in enumerate(lengths[:count])
        ]

    def _run_gymnasium(
        self, parameters: PolicyParameters, count: int, rng: np.random.Generator, max_steps: int
    ) -> list[Episode]:
        spaces = self.architecture.spaces
        environments = self.factory.get_environments(count + 1)[1:]  # Training uses the first.
        observations = [
            [flatten_observation(env.reset(seed=sample_seed(rng))[0])] for env in environments
        ]
        rewards: list[list[float]] = [[] for _ in environments]
        terminated, active_indices = [False] * count, list(range(count))
        # The batch is padded, so that only one shape compiles.
        batch_shape = EPISODE_BATCH_SIZE, spaces.observation_size
        batch = np.resize([initial for (initial,) in observations], batch_shape)
        for _ in range(max_steps):
            self.factory.require_finite(batch)
            actions = np.asarray(select_decoded_actions(self.architecture, parameters, batch))
            for index in active_indices.copy():
                env, action = environments[index], spaces.convert_action(actions[index])
                batch[index], reward, terminated[index], truncated, _ = env.step(action)
                observations[index].append(batch[index].copy())
                rewards[index].append(float(reward))
                if terminated[index] or truncated:
                    active_indices.remove(index)
            if not active_indices:
                break
        return [
            Episode(np.array(observations[i]), np.array(rewards[i]), bool(terminated[i]))
            for i in range(count)
        ]


def count_steps(episodes: Iterable[Episode]) -> int:
    return sum(len(episode.rewards) for episode in episodes)


def sample_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def sample_key_data(rng: np.random.Generator) -> KeyData:
    return rng.integers(2**32, size=2, dtype=np.uint32)


@compile_function
def sample_initial_states(dynamics: Dynamics, key_data: KeyData) -> Float[Array, "episode state"]:
    """The bits of `key_data` are inverted, so that the caller can reuse it for the transitions."""
    keys = jax.random.split(jax.random.wrap_key_data(jnp.invert(key_data)), EPISODE_BATCH_SIZE)
    return jax.vmap(dynamics.reset)(keys)


@functools.partial(compile_function, static_argnames="architecture")
def select_decoded_actions(
    architecture: PolicyArchitecture, parameters: PolicyParameters, observations: Observations
) -> Shaped[NumericArray, "..."]:
    """The greedy actions, as elements of the environment's action space."""
    return architecture.spaces.decode_actions(architecture.select_actions(parameters, observations))


@functools.partial(compile_function, serial=True, static_argnames="architecture")
def _run_segment(
    architecture: PolicyArchitecture,
    dynamics: Dynamics,
    parameters: PolicyParameters,
    states: Float[Array, "episode state"],
    key_data: KeyData,
) -> tuple[Float[Array, "episode state"], _Segment]:
    """Run `SEGMENT_LENGTH` steps. A terminated episode stays in its last nonterminal state."""
    get_observations = jax.vmap(dynamics.get_observation)

    def run_step(states: Array, keys: PRNGKeyArray) -> tuple[Array, _Segment]:
        actions = select_decoded_actions(architecture, parameters, get_observations(states))
        next_states, rewards, terminated = jax.vmap(dynamics.step)(states, actions, keys)
        return jnp.where(terminated[:, None], states, next_states), _Segment(
            get_observations(states), get_observations(next_states), rewards, terminated
        )

    key = jax.random.wrap_key_data(jnp.asarray(key_data))
    keys = jax.random.split(key, (SEGMENT_LENGTH, EPISODE_BATCH_SIZE))
    return jax.lax.scan(run_step, states, keys)
