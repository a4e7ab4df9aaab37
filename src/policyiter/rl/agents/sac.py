"""Soft actor-critic."""

from __future__ import annotations

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ...numerics.types import NumericArray
from ..environments.spaces import Spaces
from ..networks.mlp import Layers, apply_layers, compute_flat_gradient
from ..networks.policy import PolicyArchitecture, PolicyParameters
from ..training.learner import Learner, LearnerState, UpdateInputs
from ..types import Actions, Observations, Values
from .actor_critic import ActorCriticLearner
from .base import Agent

INITIAL_TEMPERATURE = 0.2  # relative to `UpdateInputs.reward_scale`
MIN_LOG_STD, MAX_LOG_STD = -10, 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(Agent):
    """Soft actor-critic, for continuous actions. It also takes the settings of `Agent`.

    Training samples from a squashed Gaussian policy. The solution squashes that Gaussian's mean.

    Attributes:
        batch_size: the number of transitions in a gradient update.
        learning_rate: the initial step size of the actor, the critics and the temperature.
    """

    batch_size: int = 128
    learning_rate: float = 2e-3

    def _create_learner(self, spaces: Spaces) -> Learner:
        return SACLearner(PolicyArchitecture(spaces, self.hidden, is_stochastic=True), self.critic)


@dataclasses.dataclass(frozen=True)
class SACLearner(ActorCriticLearner):
    critic_count = 2

    @property
    def noise_size(self) -> int:
        return 2 * self.architecture.spaces.action_size

    def sample_action(
        self, parameters: PolicyParameters, observation: Observations, noise: NumericArray
    ) -> Actions:
        x = self.architecture.spaces.encode_observations(parameters.scales, observation)
        outputs = self.architecture.actor_network(parameters.actor, x)
        return _sample_squashed_gaussian(outputs, noise)[0]

    def update_state(self, state: LearnerState, inputs: UpdateInputs) -> LearnerState:
        """Update the critics, the actor π and the temperature α.

        Each Qᵢ(s, a) is fitted to r + γⁿ (minⱼ Q_target,ⱼ(s′, a′) − α log π(a′|s′)), with a′ ~ π.
        π minimizes E[α log π(a|s) − minⱼ Qⱼ(s, a)]. α drives the entropy of π to −action_size.
        """
        network = self.architecture.actor_network
        actor, log_alpha = state.actor, state.log_temperature
        x, next_x = inputs.batch.observation, inputs.batch.next_observation
        target_noise, actor_noise = jnp.split(inputs.noise, 2, axis=1)
        alpha = INITIAL_TEMPERATURE * inputs.reward_scale * jnp.exp(log_alpha.weights[0])
        next_outputs = network(actor.weights, next_x)
        next_action, next_log_density = _sample_squashed_gaussian(next_outputs, target_noise)
        next_q = self.compute_min_q(state.critics.target_weights, next_x, next_action)
        state = self.update_critics(state, inputs, next_q - alpha * next_log_density)

        def compute_loss_and_entropy(layers: Layers) -> tuple[Array, Array]:
            action, log_density = _sample_squashed_gaussian(apply_layers(layers, x), actor_noise)
            q = self.compute_min_q(state.critics.weights, x, action)
            return (alpha * log_density - q).mean(), -log_density.mean()

        layers = network.unflatten_weights(actor.weights)
        gradient, entropy = compute_flat_gradient(compute_loss_and_entropy, layers)
        excess_entropy = entropy + self.architecture.spaces.action_size
        rate, count = inputs.learning_rate, state.update_count
        return state._replace(
            actor=actor.apply_gradient(gradient, rate, count, polyak_rate=0.0),
            log_temperature=log_alpha.apply_gradient(excess_entropy, rate, count, polyak_rate=0.0),
        )


def _sample_squashed_gaussian(
    outputs: Float[Array, "*batch 2*action"], noise: Float[NumericArray, "*batch action"]
) -> tuple[Actions, Values]:
    """The action a = tanh u and its log density, for u = μ + σ·noise and `outputs` = (μ, log σ).

    log π(a) = log N(u; μ, σ²) − Σ log(1 − tanh² u), and the last term is computed stably as
    log(1 − tanh² u) = 2 (log 2 − u − softplus(−2u)).
    """
    mean, log_std = jnp.split(outputs, 2, axis=-1)
    log_std = jnp.clip(log_std, MIN_LOG_STD, MAX_LOG_STD)
    u = mean + jnp.exp(log_std) * noise
    log_jacobian = 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))
    log_density = -(noise**2 / 2 + log_std + math.log(2 * math.pi) / 2 + log_jacobian).sum(-1)
    return jnp.tanh(u), log_density
