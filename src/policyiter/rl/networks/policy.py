"""An agent's greedy policy and action values, as functions of its parameters."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ..environments.spaces import Scales, Spaces
from ..types import Actions, FlatWeights, Inputs, Observations, Values
from .mlp import MLP, apply_hidden_layers


class PolicyParameters(NamedTuple):
    """The arrays that define a trained agent. With discrete actions, `actor` is empty."""

    actor: FlatWeights
    critic: FlatWeights
    scales: Scales


@dataclasses.dataclass(frozen=True)
class PolicyArchitecture:
    """The static structure of an agent's networks. Methods take raw observations.

    Attributes:
        is_stochastic: whether the actor also outputs log standard deviations, for exploration.
        action_gap: the `Critic.gap` that the critic network is trained with.
    """

    spaces: Spaces
    hidden_widths: tuple[int, ...]
    is_stochastic: bool = False
    action_gap: float = 0.0

    @property
    def critic_network(self) -> MLP:
        """s ↦ Q(s, ·) for discrete actions, and (s, a) ↦ Q(s, a) for continuous ones."""
        spaces = self.spaces
        if spaces.has_discrete_actions:
            return MLP((spaces.input_size, *self.hidden_widths, spaces.action_count))
        return MLP((spaces.input_size + spaces.action_size, *self.hidden_widths, 1))

    @property
    def actor_network(self) -> MLP:
        output_size = self.spaces.action_size * (1 + self.is_stochastic)
        return MLP((self.spaces.input_size, *self.hidden_widths, output_size))

    def select_actions(self, parameters: PolicyParameters, observations: Observations) -> Actions:
        """argmax Q(s, ·) for discrete actions, and tanh of the actor's mean for continuous ones."""
        x = self.spaces.encode_observations(parameters.scales, observations)
        if self.spaces.has_discrete_actions:
            q = self.critic_network(parameters.critic, x)
            return jnp.argmax(q, -1, keepdims=True).astype(jnp.float32)
        return jnp.tanh(self.actor_network(parameters.actor, x)[..., : self.spaces.action_size])

    def compute_q(
        self, parameters: PolicyParameters, observations: Observations, actions: Actions
    ) -> Values:
        """Q(s, a) in the units of the reward.

        For discrete actions, advantage learning widens the action gaps of the network's output f.
        This inverts it: Q(s, a) = max f(s, ·) − (1 − action_gap) (max f(s, ·) − f(s, a)).
        """
        inputs = self._build_critic_inputs(parameters, observations, actions)
        outputs = self.critic_network(parameters.critic, inputs)
        if not self.spaces.has_discrete_actions:
            return jnp.multiply(parameters.scales.value_scale, outputs[..., 0])
        maximum = outputs.max(-1)
        selected = jnp.where(actions == np.arange(outputs.shape[-1]), outputs, 0).sum(-1)
        q = maximum - (1 - self.action_gap) * (maximum - selected)
        return jnp.multiply(parameters.scales.value_scale, q)

    def compute_features(
        self, parameters: PolicyParameters, observations: Observations
    ) -> Float[Array, "*batch feature"]:
        """The features of the lower bound: Q(s, π(s)), 1, and the critic's last hidden layer."""
        actions = self.select_actions(parameters, observations)
        activations = apply_hidden_layers(
            self.critic_network.unflatten_weights(parameters.critic),
            self._build_critic_inputs(parameters, observations, actions),
        )
        value = self.compute_q(parameters, observations, actions)[..., None]
        return jnp.concatenate([value, jnp.ones_like(value), activations], -1)

    def _build_critic_inputs(
        self, parameters: PolicyParameters, observations: Observations, actions: Actions
    ) -> Inputs:
        x = self.spaces.encode_observations(parameters.scales, observations)
        return x if self.spaces.has_discrete_actions else jnp.concatenate([x, actions], -1)
