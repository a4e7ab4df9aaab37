"""The losses that fit action values to their targets."""

from __future__ import annotations

import abc
import dataclasses
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ...core.errors import ProblemError, validate_integer, validate_positive
from ...core.types import Tree
from ..types import Values

LossAndState: TypeAlias = tuple[Float[Array, ""], Tree]


class Critic(abc.ABC):
    """A loss for action values. Subclass it, and implement `loss` in JAX.

    Attributes:
        scale_free: whether to normalize rewards and observations by their warm-up statistics.
        lookahead: the n of n-step targets. A random action or the end of an episode shortens it.
        gap: for DQN, the coefficient of advantage learning: the target of Q(s, a) is reduced by
            gap · (max Q(s, ·) − Q(s, a)).
    """

    scale_free: bool = False
    lookahead: int = 1
    gap: float = 0.0

    def start(self) -> Tree:
        """The initial state: arrays, or tuples and dicts of them. Checkpoints store it."""
        return ()

    @abc.abstractmethod
    def loss(self, state: Tree, q: Values, target: Values) -> LossAndState:
        """The scalar loss, and the next state.

        Args:
            state: the result of `start`, or of the previous call.
            q: the vector of action values of a minibatch.
            target: their targets, of the same shape.
        """


@dataclasses.dataclass(frozen=True)
class SquaredCritic(Critic):
    """The mean of (q − target)²."""

    def loss(self, state: Tree, q: Values, target: Values) -> LossAndState:
        return jnp.mean((q - target) ** 2), state


@dataclasses.dataclass(frozen=True)
class HuberCritic(Critic):
    """The Huber loss of e = |q − target|: the mean of e²/2 if e ≤ δ, and of δ (e − δ/2) otherwise.

    Attributes:
        delta: δ, the error at which the loss becomes linear.
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        validate_positive("delta", self.delta)

    def loss(self, state: Tree, q: Values, target: Values) -> LossAndState:
        error = jnp.abs(q - target)
        clipped_error = jnp.minimum(error, self.delta)
        return jnp.mean(clipped_error * (error - clipped_error / 2)), state


@dataclasses.dataclass(frozen=True)
class ReliableCritic(SquaredCritic):
    """A squared loss whose targets underestimate the optimal value in expectation, for any noise.

    The published loss is conservative because it fits a low quantile of the targets, which treats
    noise as error. This loss fits their mean, and the targets are conservative instead. They sum
    the rewards of the actions actually taken, which cannot exceed those of optimal actions in
    expectation. Advantage learning lowers the values of suboptimal actions further, and changes
    neither the optimal action nor its value.

    Attributes:
        lookahead: the maximum number of rewards that a target sums.
        gap: for DQN, the coefficient of advantage learning, in [0, 1).
    """

    lookahead: int = 5
    gap: float = 0.8
    scale_free = True

    def __post_init__(self) -> None:
        validate_integer("lookahead", self.lookahead)
        if not 0 <= self.gap < 1:
            raise ProblemError(f"gap must be at least 0 and below 1, but is {self.gap!r}.")

    @staticmethod
    def published(
        c: float = 1.0, lambda1: float = 10.0, lambda2: float = 2.0, q_min: float = 1.0
    ) -> Critic:
        """The published loss: the mean of −c·q + λ₁ max(q − target, 0) + λ₂ max(q_min − q, 0).

        It is suitable only for deterministic environments.

        Args:
            c: the weight of the term that maximizes q.
            lambda1: λ₁, the penalty on exceeding the target. It must exceed `c`.
            lambda2: λ₂, the penalty on values below `q_min`.
            q_min: a lower bound on the action values.
        """
        if validate_positive("c", c) >= validate_positive("lambda1", lambda1):
            raise ProblemError(
                f"lambda1 must exceed {c=}, but is {lambda1!r}: q would increase without bound."
            )
        return PublishedCritic(float(c), float(lambda1), float(lambda2), float(q_min))


@dataclasses.dataclass(frozen=True)
class PublishedCritic(Critic):
    """The result of `ReliableCritic.published`."""

    c: float
    lambda1: float
    lambda2: float
    q_min: float

    def loss(self, state: Tree, q: Values, target: Values) -> LossAndState:
        excess, deficit = jax.nn.relu(q - target), jax.nn.relu(self.q_min - q)
        return jnp.mean(-self.c * q + self.lambda1 * excess + self.lambda2 * deficit), state
