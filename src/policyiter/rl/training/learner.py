"""The interface between the training loop and an algorithm."""

from __future__ import annotations

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...core.types import Tree
from ...numerics.types import NumericArray
from ..environments.spaces import Scales
from ..networks.mlp import NetworkState
from ..networks.policy import PolicyArchitecture, PolicyParameters
from ..types import Actions, Observations, Scalar
from .critics import Critic
from .replay import Batch


class LearnerState(NamedTuple):
    """All that gradient updates change.

    Attributes:
        critics: the concatenated weights of all critic networks.
        log_temperature: SAC's entropy temperature, relative to its initial value.
        critic_state: the state of `Critic.loss`.
    """

    actor: NetworkState
    critics: NetworkState
    log_temperature: NetworkState
    critic_state: Tree
    update_count: Scalar


class UpdateInputs(NamedTuple):
    """The inputs of one gradient update.

    Attributes:
        batch: its observations are encoded, and its rewards are in the networks' units.
        noise: `Learner.noise_size` standard normal samples for each transition.
        reward_scale: the root mean square of the warm-up rewards, in the networks' units.
    """

    batch: Batch
    noise: Float[NumericArray, "batch noise"]
    learning_rate: Scalar
    reward_scale: Scalar


@dataclasses.dataclass(frozen=True)
class Learner(abc.ABC):
    """An algorithm's behavior policy and gradient update.

    It is a static argument of `jax.jit`, so every setting must be a field that `__eq__` compares.

    Attributes:
        polyak_rate: the fraction by which target networks approach the online ones in an update.
    """

    architecture: PolicyArchitecture
    critic: Critic
    polyak_rate: float

    critic_count: ClassVar[int] = 1

    @property
    def noise_size(self) -> int:
        """The number of standard normal samples that an update needs for each transition."""
        return 0

    def create_state(self, rng: np.random.Generator) -> LearnerState:
        architecture = self.architecture
        if architecture.spaces.has_discrete_actions:
            actor = np.zeros(0, np.float32)
        else:
            actor = architecture.actor_network.initialize_weights(rng, output_scale=0.1)
        output_scale = 0.1 if self.critic.scale_free else 1
        critics = [
            architecture.critic_network.initialize_weights(rng, output_scale)
            for _ in range(self.critic_count)
        ]
        return LearnerState(
            NetworkState.from_weights(actor),
            NetworkState.from_weights(np.concatenate(critics)),
            NetworkState.from_weights(np.zeros(1, np.float32)),
            jax.tree.map(lambda leaf: np.asarray(jnp.asarray(leaf)), self.critic.start()),
            np.float32(0),
        )

    def get_parameters(self, state: LearnerState, scales: Scales) -> PolicyParameters:
        """The actor and the first critic."""
        critic = state.critics.weights[: self.architecture.critic_network.weight_count]
        return PolicyParameters(state.actor.weights, critic, scales)

    @abc.abstractmethod
    def sample_action(
        self,
        parameters: PolicyParameters,
        observation: Observations,
        noise: Float[NumericArray, "action"],
    ) -> Actions:
        """The behavior policy's action, given standard normal `noise`.

        The training loop may replace it with a uniformly random action.
        """

    @abc.abstractmethod
    def update_state(self, state: LearnerState, inputs: UpdateInputs) -> LearnerState:
        """Make one gradient update."""
