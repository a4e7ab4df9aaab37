"""The compiled training step: store a transition, update the networks, select an action."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped

from ...numerics.runtime.compilation import compile_function
from ...numerics.types import NumericArray
from ..environments.jax_dynamics import Dynamics
from ..environments.spaces import Scales
from ..types import Actions, KeyData, Observations, Scalar
from .learner import Learner, LearnerState, UpdateInputs
from .replay import ReplayBuffer

CHUNK_LENGTH = 250  # the number of steps whose random numbers are sampled together


class ChunkInputs(NamedTuple):
    """The schedules and the random numbers of `CHUNK_LENGTH` steps.

    Attributes:
        reward_scale: as in `UpdateInputs`.
        update_counts: the number of gradient updates after each step.
        is_random: whether the step's random action replaces the policy's.
        replay_samples: uniform samples on [0, 1), which select the minibatches.
    """

    scales: Scales
    reward_scale: Scalar
    learning_rates: Float[NumericArray, "step"]
    update_counts: Int[NumericArray, "step"]
    is_random: Bool[NumericArray, "step"]
    random_actions: Float[NumericArray, "step action"]
    action_noise: Float[NumericArray, "step action"]
    replay_samples: Float[NumericArray, "step batch"]
    update_noise: Float[NumericArray, "step batch noise"]


class AgentState(NamedTuple):
    """`action` is the next one, at `observation`. See `ReplayBuffer` for `extends_return`."""

    learner_state: LearnerState
    replay_buffer: ReplayBuffer
    observation: Observations
    action: Actions
    extends_return: Scalar


class EnvironmentState(NamedTuple):
    """The state of JAX dynamics, and the number of steps since their last reset."""

    state: Float[NumericArray, "state"]
    episode_step: Scalar


class StepOutcome(NamedTuple):
    """An environment's response to an action. The flags are 0 or 1.

    Attributes:
        is_done: whether the episode terminated or was truncated.
        current_observation: `next_observation`, or the first one of a new episode if `is_done`.
    """

    reward: Scalar
    terminated: Scalar
    is_done: Scalar
    next_observation: Observations
    current_observation: Observations


@dataclasses.dataclass(frozen=True)
class TrainingLoop:
    """A static argument of `jax.jit`, so every setting must be a field that `__eq__` compares.

    Attributes:
        has_hard_target_updates: whether the target critics are set to the online ones after each
            step's updates. That is for updates in bursts, during which the targets are frozen.
    """

    learner: Learner
    discount: float
    has_hard_target_updates: bool

    def process_transition(
        self, agent: AgentState, chunk: ChunkInputs, step: Array, outcome: StepOutcome
    ) -> AgentState:
        """Learn from the `outcome` of `agent.action`, and select the next action."""
        learner, spaces, scales = self.learner, self.learner.architecture.spaces, chunk.scales
        replay_buffer = agent.replay_buffer.add_transition(
            agent.observation,
            agent.action,
            outcome.reward,
            outcome.terminated,
            agent.extends_return,
            outcome.next_observation,
        )

        def run_update(update_index: Array, state: LearnerState) -> LearnerState:
            index = (step + update_index) % CHUNK_LENGTH
            batch = replay_buffer.sample_batch(
                spaces, chunk.replay_samples[index], self.discount, learner.critic.lookahead
            )
            batch = batch._replace(
                observation=spaces.encode_observations(scales, batch.observation),
                next_observation=spaces.encode_observations(scales, batch.next_observation),
                reward=batch.reward / scales.value_scale,
            )
            noise, learning_rate = chunk.update_noise[index], chunk.learning_rates[step]
            inputs = UpdateInputs(batch, noise, learning_rate, chunk.reward_scale)
            return learner.update_state(state, inputs)

        state = jax.lax.fori_loop(0, chunk.update_counts[step], run_update, agent.learner_state)
        if self.has_hard_target_updates:
            critics = state.critics._replace(target_weights=state.critics.weights)
            state = state._replace(critics=critics)
        observation, parameters = outcome.current_observation, learner.get_parameters(state, scales)
        policy_action = learner.sample_action(parameters, observation, chunk.action_noise[step])
        action = jnp.where(chunk.is_random[step], chunk.random_actions[step], policy_action)
        extends_return = (1 - outcome.is_done) * (action == policy_action).all()
        return AgentState(state, replay_buffer, observation, action, extends_return)


@functools.partial(compile_function, serial=True, static_argnames="loop", donate_argnames="agent")
def run_compiled_chunk(
    loop: TrainingLoop,
    dynamics: Dynamics,
    max_episode_steps: Scalar,
    agent: AgentState,
    environment: EnvironmentState,
    chunk: ChunkInputs,
    key_data: KeyData,
    step_count: Scalar,
) -> tuple[AgentState, EnvironmentState]:
    """Run `step_count` ≤ `CHUNK_LENGTH` steps of training, with `dynamics` inside the loop."""
    key = jax.random.wrap_key_data(jnp.asarray(key_data))
    reset_keys, step_keys = jax.random.split(key, (2, CHUNK_LENGTH))
    initial_states = jax.vmap(dynamics.reset)(reset_keys)

    def run_step(
        step: Array, carry: tuple[AgentState, EnvironmentState]
    ) -> tuple[AgentState, EnvironmentState]:
        agent, (state, episode_step) = carry
        action = jnp.asarray(loop.learner.architecture.spaces.decode_actions(agent.action))
        next_state, reward, terminated = dynamics.step(jnp.asarray(state), action, step_keys[step])
        is_done = terminated | (episode_step + 1 >= max_episode_steps)
        state = jnp.where(is_done, initial_states[step], next_state)
        environment = EnvironmentState(state, jnp.where(is_done, 0, episode_step + 1))
        outcome = StepOutcome(
            reward,
            terminated.astype(jnp.float32),
            is_done.astype(jnp.float32),
            dynamics.get_observation(next_state),
            dynamics.get_observation(state),
        )
        return loop.process_transition(agent, chunk, step, outcome), environment

    return jax.lax.fori_loop(0, step_count, run_step, (agent, environment))


@functools.partial(compile_function, serial=True, static_argnames="loop", donate_argnames="agent")
def process_packed_outcome(
    loop: TrainingLoop, agent: AgentState, chunk: ChunkInputs, packed: Float[Array, "packed"]
) -> tuple[AgentState, Shaped[NumericArray, "..."]]:
    """`process_transition` for the result of `pack_outcome`. Also returns the decoded action."""
    (step, reward, terminated, is_done), observations = packed[:4], jnp.split(packed[4:], 2)
    outcome = StepOutcome(reward, terminated, is_done, *observations)
    agent = loop.process_transition(agent, chunk, step.astype(jnp.int32), outcome)
    return agent, loop.learner.architecture.spaces.decode_actions(agent.action)


def pack_outcome(
    step: int,
    reward: float,
    terminated: bool,
    is_done: bool,
    next_observation: Observations,
    current_observation: Observations,
) -> Float[np.ndarray, "packed"]:
    """A `StepOutcome` and its step as one vector, since each argument of a jit call costs time."""
    scalars = step, reward, terminated, is_done
    return np.concatenate([scalars, next_observation, current_observation], dtype=np.float32)
