"""Deep Q-learning."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...numerics.types import NumericArray
from ..environments.spaces import Spaces
from ..networks.mlp import Layers, apply_layers, compute_flat_gradient
from ..networks.policy import PolicyArchitecture, PolicyParameters
from ..training.config import StepValues
from ..training.critics import LossAndState, ReliableCritic
from ..training.learner import Learner, LearnerState, UpdateInputs
from ..types import Actions, Observations
from .base import Agent


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(Agent):
    """Deep Q-learning, for discrete actions. It also takes the settings of `Agent`.

    Attributes:
        double: whether to use Double DQN: the online network selects the action that the target
            network evaluates.
        bursts: whether to make 128 updates after every 256 steps, as published, instead of one
            update after each step.
    """

    double: bool = False
    bursts: bool = False
    _has_discrete_actions = True

    @classmethod
    def published(cls, **changes: Any) -> DQN:
        """The settings and the loss of the Reliable Policy Iteration paper on CartPole.

        Args:
            **changes: settings that override the paper's.
        """
        settings = cls(
            critic=ReliableCritic.published(),
            learning_rate=2.3e-3,
            anneal=False,
            keep="last",
            bursts=True,
        )
        return dataclasses.replace(settings, **changes)

    def _create_learner(self, spaces: Spaces) -> Learner:
        return DQNLearner(
            PolicyArchitecture(spaces, self.hidden, action_gap=self.critic.gap),
            self.critic,
            polyak_rate=0.0 if self.bursts else 0.02,
            is_double=self.double,
            max_gradient_norm=10.0 if self.bursts else None,
        )

    def _compute_exploration_probability(self, progress: StepValues) -> StepValues:
        """ε decreases linearly from 1 to 0.04 during the first `decay_fraction` of the steps."""
        decay_fraction = 0.16 if self.bursts else 0.1
        return np.maximum(1 - 0.96 * progress / decay_fraction, 0.04)

    def _get_update_schedule(self) -> tuple[int, int]:
        return (256, 128) if self.bursts else (1, 1)


@dataclasses.dataclass(frozen=True)
class DQNLearner(Learner):
    is_double: bool
    max_gradient_norm: float | None

    def sample_action(
        self, parameters: PolicyParameters, observation: Observations, noise: NumericArray
    ) -> Actions:
        return self.architecture.select_actions(parameters, observation)

    def update_state(self, state: LearnerState, inputs: UpdateInputs) -> LearnerState:
        """Fit Q(s, a) to r + γⁿ Q_target(s′, a′) − gap · (max Q(s, ·) − Q(s, a)).

        a′ maximizes Q(s′, ·) if `is_double`, and Q_target(s′, ·) otherwise.
        """
        network, critics, batch = self.architecture.critic_network, state.critics, inputs.batch
        action_mask = batch.action == np.arange(self.architecture.spaces.action_count)
        next_q = network(critics.target_weights, batch.next_observation)
        selection_q = network(critics.weights, batch.next_observation) if self.is_double else next_q
        is_greedy = selection_q == selection_q.max(1, keepdims=True)
        next_value = jnp.where(is_greedy, next_q, -jnp.inf).max(1)
        target = batch.reward + batch.discount * next_value

        def compute_loss(layers: Layers) -> LossAndState:
            all_q = apply_layers(layers, batch.observation)
            q = jnp.where(action_mask, all_q, 0).sum(1)
            action_gap = jax.lax.stop_gradient(all_q.max(1) - q)
            return self.critic.loss(state.critic_state, q, target - self.critic.gap * action_gap)

        layers = network.unflatten_weights(critics.weights)
        gradient, critic_state = compute_flat_gradient(compute_loss, layers)
        if self.max_gradient_norm is not None:
            gradient *= jnp.minimum(1, self.max_gradient_norm / (jnp.linalg.norm(gradient) + 1e-6))
        count = state.update_count + 1
        critics = critics.apply_gradient(gradient, inputs.learning_rate, count, self.polyak_rate)
        return state._replace(critics=critics, critic_state=critic_state, update_count=count)
