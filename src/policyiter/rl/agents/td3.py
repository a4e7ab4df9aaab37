"""Twin delayed deep deterministic policy gradient."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp

from ..environments.spaces import Spaces
from ..networks.policy import PolicyArchitecture
from ..training.learner import Learner, LearnerState, UpdateInputs
from .base import Agent
from .ddpg import DDPGLearner

TARGET_NOISE_STD, MAX_TARGET_NOISE = 0.2, 0.5
ACTOR_UPDATE_PERIOD = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3(Agent):
    """DDPG with two critics, target policy smoothing and delayed actor updates.

    It is for continuous actions, and also takes the settings of `Agent`.

    Attributes:
        batch_size: the number of transitions in a gradient update.
        learning_rate: the initial step size of the actor and the critics.
    """

    batch_size: int = 128
    learning_rate: float = 2e-3

    def _create_learner(self, spaces: Spaces) -> Learner:
        return TD3Learner(PolicyArchitecture(spaces, self.hidden), self.critic)


@dataclasses.dataclass(frozen=True)
class TD3Learner(DDPGLearner):
    critic_count = 2

    @property
    def noise_size(self) -> int:
        return self.architecture.spaces.action_size

    def update_state(self, state: LearnerState, inputs: UpdateInputs) -> LearnerState:
        """Fit each Qᵢ(s, a) to r + γⁿ minⱼ Q_target,ⱼ(s′, π_target(s′) + clipped noise)."""
        next_x = inputs.batch.next_observation
        next_action = jnp.tanh(self.architecture.actor_network(state.actor.target_weights, next_x))
        noise = jnp.clip(TARGET_NOISE_STD * inputs.noise, -MAX_TARGET_NOISE, MAX_TARGET_NOISE)
        next_action = jnp.clip(next_action + noise, -1, 1)
        next_value = self.compute_min_q(state.critics.target_weights, next_x, next_action)
        state = self.update_critics(state, inputs, next_value)
        actor = jax.lax.cond(
            state.update_count % ACTOR_UPDATE_PERIOD == 0,
            lambda: self.update_actor(state, inputs, state.update_count / ACTOR_UPDATE_PERIOD),
            lambda: state.actor,
        )
        return state._replace(actor=actor)
