"""Deep deterministic policy gradient."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...numerics.types import NumericArray
from ..environments.spaces import Spaces
from ..networks.mlp import Layers, NetworkState, apply_layers, compute_flat_gradient
from ..networks.policy import PolicyArchitecture, PolicyParameters
from ..training.critics import ReliableCritic
from ..training.learner import Learner, LearnerState, UpdateInputs
from ..types import Actions, Observations, Scalar
from .actor_critic import ActorCriticLearner, apply_critic
from .base import Agent

EXPLORATION_NOISE_STD = 0.1
SATURATION_THRESHOLD, SATURATION_WEIGHT = 2.5, 1e-3


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPG(Agent):
    """Deep deterministic policy gradient, for continuous actions.

    It also takes the settings of `Agent`.

    Attributes:
        batch_size: the number of transitions in a gradient update.
        learning_rate: the critic's initial step size.
        actor_share: the actor's learning rate divided by the critic's.
        weight_decay: the coefficient of the L2 penalty on the critic's weights.
    """

    batch_size: int = 128
    learning_rate: float = 2e-3
    actor_share: float = 0.5
    weight_decay: float = 0.0

    @classmethod
    def published(cls, **changes: Any) -> DDPG:
        """The settings and the loss of the Reliable Policy Iteration paper on InvertedPendulum.

        Args:
            **changes: settings that override the paper's.
        """
        settings = cls(
            critic=ReliableCritic.published(c=2),
            batch_size=256,
            learning_rate=1e-3,
            anneal=False,
            keep="last",
            actor_share=0.1,
            weight_decay=1e-2,
        )
        return dataclasses.replace(settings, **changes)

    def _create_learner(self, spaces: Spaces) -> Learner:
        return DDPGLearner(
            PolicyArchitecture(spaces, self.hidden),
            self.critic,
            weight_decay=self.weight_decay,
            actor_learning_rate_ratio=self.actor_share,
        )


@dataclasses.dataclass(frozen=True)
class DDPGLearner(ActorCriticLearner):
    actor_learning_rate_ratio: float = 1.0

    def sample_action(
        self, parameters: PolicyParameters, observation: Observations, noise: NumericArray
    ) -> Actions:
        action = self.architecture.select_actions(parameters, observation)
        return jnp.clip(action + EXPLORATION_NOISE_STD * noise, -1, 1)

    def update_state(self, state: LearnerState, inputs: UpdateInputs) -> LearnerState:
        """Fit Q(s, a) to r + γⁿ Q_target(s′, π_target(s′)), then update the actor."""
        next_x = inputs.batch.next_observation
        next_action = jnp.tanh(self.architecture.actor_network(state.actor.target_weights, next_x))
        next_value = self.compute_min_q(state.critics.target_weights, next_x, next_action)
        state = self.update_critics(state, inputs, next_value)
        return state._replace(actor=self.update_actor(state, inputs, state.update_count))

    def update_actor(
        self, state: LearnerState, inputs: UpdateInputs, step_number: Scalar
    ) -> NetworkState:
        """Take an Adam step that increases the mean of Q₁(s, π(s))."""
        x, critic = inputs.batch.observation, self.unflatten_critics(state.critics.weights)[0]

        def compute_loss(layers: Layers) -> tuple[Array, None]:
            preactivation = apply_layers(layers, x)
            # Without this penalty, the gradient vanishes permanently once tanh saturates.
            excess = jax.nn.relu(jnp.abs(preactivation) - SATURATION_THRESHOLD)
            penalty = SATURATION_WEIGHT * (excess**2).mean()
            return penalty - apply_critic(critic, x, jnp.tanh(preactivation)).mean(), None

        layers = self.architecture.actor_network.unflatten_weights(state.actor.weights)
        gradient, _ = compute_flat_gradient(compute_loss, layers)
        learning_rate = self.actor_learning_rate_ratio * inputs.learning_rate
        return state.actor.apply_gradient(gradient, learning_rate, step_number, self.polyak_rate)
