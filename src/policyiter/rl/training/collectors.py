"""Drivers of the training loop, for JAX dynamics and for Gymnasium environments."""

from __future__ import annotations

import abc
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from ...core.errors import ProblemError
from ...numerics.runtime.compilation import compile_function
from ..environments.factory import EnvironmentFactory, flatten_observation
from ..evaluation.episodes import sample_initial_states, sample_key_data, sample_seed
from ..types import Observations
from .loop import (
    AgentState,
    ChunkInputs,
    EnvironmentState,
    TrainingLoop,
    pack_outcome,
    process_packed_outcome,
    run_compiled_chunk,
)

State = TypeVar("State")


class EpisodeActionLog(NamedTuple):
    """The seed and the actions of the current episode. Replaying them restores its state."""

    seed: int
    actions: Float[np.ndarray, "step ..."]


class Collector(abc.ABC, Generic[State]):
    """Steps the training environment, and passes its transitions to `loop`.

    `State` describes the environment in a form that a checkpoint can store.
    """

    def __init__(self, factory: EnvironmentFactory, loop: TrainingLoop) -> None:
        self.factory, self.loop = factory, loop

    @abc.abstractmethod
    def create_state(self, rng: np.random.Generator) -> tuple[State, Observations]:
        """Start the first episode. Returns the environment's state and its observation."""

    @abc.abstractmethod
    def run_chunk(
        self,
        agent: AgentState,
        state: State,
        chunk: ChunkInputs,
        step_count: int,
        rng: np.random.Generator,
    ) -> tuple[AgentState, State]:
        """Train for `step_count` ≤ `CHUNK_LENGTH` steps. The arrays of `agent` are donated."""


class CompiledCollector(Collector[EnvironmentState]):
    """Makes one compiled call for each chunk."""

    def create_state(self, rng: np.random.Generator) -> tuple[EnvironmentState, Observations]:
        dynamics = self.factory.jax_dynamics
        state = np.asarray(sample_initial_states(dynamics, sample_key_data(rng)))[0]
        return EnvironmentState(state, np.int32(0)), np.array(_observe_state(dynamics, state))

    def run_chunk(
        self,
        agent: AgentState,
        state: EnvironmentState,
        chunk: ChunkInputs,
        step_count: int,
        rng: np.random.Generator,
    ) -> tuple[AgentState, EnvironmentState]:
        return run_compiled_chunk(
            self.loop,
            self.factory.jax_dynamics,
            np.int32(self.factory.max_episode_steps or np.iinfo(np.int32).max),
            agent,
            state,
            chunk,
            sample_key_data(rng),
            np.int32(step_count),
        )


class GymnasiumCollector(Collector[EpisodeActionLog]):
    """Makes one compiled call for each step."""

    def __init__(self, factory: EnvironmentFactory, loop: TrainingLoop) -> None:
        super().__init__(factory, loop)
        (self._env,) = factory.get_environments(1)
        self._current_log: EpisodeActionLog | None = None  # It describes the state of `_env`.

    def create_state(self, rng: np.random.Generator) -> tuple[EpisodeActionLog, Observations]:
        actions = np.zeros((0, *self.factory.spaces.action_shape), np.float32)
        self._current_log = EpisodeActionLog(sample_seed(rng), actions)
        return self._current_log, self._reset_environment(self._current_log.seed)

    def run_chunk(
        self,
        agent: AgentState,
        state: EpisodeActionLog,
        chunk: ChunkInputs,
        step_count: int,
        rng: np.random.Generator,
    ) -> tuple[AgentState, EpisodeActionLog]:
        if state is not self._current_log:
            agent, state = self._restore_environment(agent, state)
        spaces, chunk = self.factory.spaces, jax.device_put(chunk)
        (seed, logged_actions), new_actions = state, []
        action = np.asarray(spaces.decode_actions(agent.action))
        for step in range(step_count):
            next_observation, reward, terminated, is_done = self._step_environment(action)
            new_actions.append(action)
            observation = next_observation
            if is_done:
                seed, logged_actions, new_actions = sample_seed(rng), logged_actions[:0], []
                observation = self._reset_environment(seed)
            packed = pack_outcome(step, reward, terminated, is_done, next_observation, observation)
            if not np.isfinite(packed).all():
                self.factory.require_finite(next_observation, np.float32(reward))
            agent, next_action = process_packed_outcome(self.loop, agent, chunk, packed)
            action = np.array(next_action)
            if not np.isfinite(action).all():  # The networks have diverged.
                break
        actions = np.array(new_actions, np.float32).reshape(-1, *spaces.action_shape)
        self._current_log = EpisodeActionLog(seed, np.concatenate([logged_actions, actions]))
        return agent, self._current_log

    def _step_environment(self, action: np.ndarray) -> tuple[Observations, float, bool, bool]:
        """The observation, the reward, whether the episode terminated, and whether it ended."""
        result = self._env.step(self.factory.spaces.convert_action(action))
        observation, reward, terminated, truncated, _ = result
        return flatten_observation(observation), float(reward), terminated, terminated or truncated

    def _reset_environment(self, seed: int) -> Observations:
        observation = flatten_observation(self._env.reset(seed=seed)[0])
        expected_length = self.factory.spaces.observation_size
        if len(observation) != expected_length:
            raise ProblemError(
                f"{self.factory.name} returned an observation of length {len(observation)}, but "
                f"its observation_space has length {expected_length}."
            )
        self.factory.require_finite(observation)
        return observation

    def _restore_environment(
        self, agent: AgentState, log: EpisodeActionLog
    ) -> tuple[AgentState, EpisodeActionLog]:
        """Replay a checkpoint's `log`. If that gives another observation, restart the episode."""
        observation, is_done = self._reset_environment(log.seed), False
        for action in log.actions:
            observation, _, _, is_done = self._step_environment(action)
            if is_done:
                break
        if not is_done and np.array_equal(observation, agent.observation):
            return agent, log
        observation = self._reset_environment(log.seed)
        agent = agent._replace(observation=observation, extends_return=np.float32(0))
        return agent, log._replace(actions=log.actions[:0])


_observe_state = compile_function(lambda dynamics, state: dynamics.get_observation(state))
