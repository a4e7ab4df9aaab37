"""The critic update that DDPG, TD3 and SAC share."""

from __future__ import annotations

import dataclasses

import jax.numpy as jnp

from ..networks.mlp import Layers, apply_layers, compute_flat_gradient
from ..training.critics import LossAndState
from ..training.learner import Learner, LearnerState, UpdateInputs
from ..types import Actions, FlatWeights, Inputs, Values


@dataclasses.dataclass(frozen=True)
class ActorCriticLearner(Learner):
    """A learner with `critic_count` networks (s, a) ↦ Q(s, a).

    Attributes:
        weight_decay: the coefficient of the L2 penalty on the critics' weights.
    """

    polyak_rate: float = 0.005
    weight_decay: float = 0.0

    def unflatten_critics(self, weights: FlatWeights) -> list[Layers]:
        network = self.architecture.critic_network
        return [network.unflatten_weights(part) for part in jnp.split(weights, self.critic_count)]

    def compute_min_q(self, weights: FlatWeights, x: Inputs, action: Actions) -> Values:
        """minᵢ Qᵢ(s, a) over the critics."""
        critics = self.unflatten_critics(weights)
        return jnp.stack([apply_critic(layers, x, action) for layers in critics]).min(0)

    def update_critics(
        self, state: LearnerState, inputs: UpdateInputs, next_value: Values
    ) -> LearnerState:
        """Fit each Qᵢ(s, a) to r + γⁿ · next_value."""
        batch, critics = inputs.batch, state.critics
        target = jnp.tile(batch.reward + batch.discount * next_value, self.critic_count)

        def compute_loss(networks: list[Layers]) -> LossAndState:
            q = [apply_critic(layers, batch.observation, batch.action) for layers in networks]
            return self.critic.loss(state.critic_state, jnp.concatenate(q), target)

        count = state.update_count + 1
        networks = self.unflatten_critics(critics.weights)
        gradient, critic_state = compute_flat_gradient(compute_loss, networks)
        gradient += self.weight_decay * critics.weights
        critics = critics.apply_gradient(gradient, inputs.learning_rate, count, self.polyak_rate)
        return state._replace(critics=critics, critic_state=critic_state, update_count=count)


def apply_critic(layers: Layers, x: Inputs, action: Actions) -> Values:
    return apply_layers(layers, jnp.concatenate([x, action], 1))[:, 0]
