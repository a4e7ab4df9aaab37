"""The settings that all agents share."""

from __future__ import annotations

import abc
import dataclasses
from typing import ClassVar

import numpy as np

from ...core.errors import ProblemError, validate_discount, validate_integer, validate_positive
from ...core.method import Method, Run
from ...core.problem import ProblemInput
from ..environments.factory import EnvironmentFactory
from ..environments.spaces import Spaces
from ..training.config import StepValues, TrainingConfig
from ..training.critics import Critic, ReliableCritic
from ..training.learner import Learner
from ..training.run import AgentRun

DEFAULT_DISCOUNT = 0.99
MAX_STEPS = 2**31 - 1
MAX_DIMENSION = 8192  # of a hidden layer or a minibatch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent(Method):
    """The settings of `DQN`, `DDPG`, `TD3` and `SAC`.

    Attributes:
        steps: the number of environment steps. The first 1,000 (at most a quarter) are a warm-up
            with random actions.
        hidden: the widths of the hidden layers.
        discount: the discount factor. The default is 0.99, or that of an `as_env` environment.
        learning_rate: the initial step size of Adam.
        anneal: whether the learning rate decreases linearly, to 1% of `learning_rate`.
        batch_size: the number of transitions in a gradient update.
        evaluate_every: the number of steps between evaluations. By default there are up to 25.
        keep: "best" or "last": the policy that becomes the solution.
        critic: the loss for the action values.
        tensorboard: a directory for TensorBoard logs of the evaluations.
    """

    steps: int = 100_000
    hidden: tuple[int, ...] = (64, 64)
    discount: float | None = None
    learning_rate: float = 1e-3
    anneal: bool = True
    batch_size: int = 64
    evaluate_every: int | None = None
    keep: str = "best"
    critic: Critic = ReliableCritic()
    tensorboard: str | None = dataclasses.field(default=None, repr=False)

    _has_discrete_actions: ClassVar[bool] = False

    def __post_init__(self) -> None:
        steps = validate_integer("steps", self.steps)
        batch_size = validate_integer("batch_size", self.batch_size)
        if not np.iterable(self.hidden):
            raise ProblemError(
                f"hidden must list the layers' widths, such as (64, 64), but is {self.hidden!r}."
            )
        hidden = tuple(validate_integer("Each width in hidden", width) for width in self.hidden)
        if steps > MAX_STEPS or max((batch_size, *hidden)) > MAX_DIMENSION:
            raise ProblemError(
                f"The limits are {MAX_STEPS:,} for steps, and {MAX_DIMENSION:,} for batch_size and "
                f"each width in hidden, but {steps=}, {batch_size=} and {hidden=}."
            )
        validated = {"steps": steps, "batch_size": batch_size, "hidden": hidden}
        if self.evaluate_every is not None:
            validated["evaluate_every"] = validate_integer("evaluate_every", self.evaluate_every)
        for name, value in validated.items():
            object.__setattr__(self, name, value)
        validate_positive("learning_rate", self.learning_rate)
        if self.discount is not None:
            validate_discount(self.discount)
        if self.keep not in ("best", "last"):
            raise ProblemError(f"keep must be 'best' or 'last', but is {self.keep!r}.")
        if not isinstance(self.critic, Critic):
            raise ProblemError(
                f"critic must be a Critic, such as ReliableCritic(), but is {self.critic!r}."
            )

    def prepare(
        self, problem: ProblemInput, *, seed: int, tolerance: float | None, initial: object
    ) -> Run:
        if tolerance is not None:
            raise ProblemError(
                f"Agents have no optimality guarantee and take no tolerance, but {tolerance=}. "
                "Set steps instead."
            )
        factory = EnvironmentFactory(problem)
        if factory.spaces.has_discrete_actions != self._has_discrete_actions:
            action_type, alternatives = "discrete", "DQN"
            if self._has_discrete_actions:
                action_type, alternatives = "continuous", "DDPG, TD3 or SAC"
            raise ProblemError(
                f"{type(self).__name__} does not support the {action_type} actions of "
                f"{factory.name}. Use {alternatives}."
            )
        discounts = self.discount, factory.discount, DEFAULT_DISCOUNT
        update_period, updates_per_period = self._get_update_schedule()
        config = TrainingConfig(
            learner=self._create_learner(factory.spaces),
            step_count=self.steps,
            discount=next(discount for discount in discounts if discount is not None),
            batch_size=self.batch_size,
            learning_rate_schedule=self._compute_learning_rate,
            exploration_schedule=self._compute_exploration_probability,
            update_period=update_period,
            updates_per_period=updates_per_period,
            evaluation_period=self.evaluate_every,
            keep_best=self.keep == "best",
            tensorboard_directory=self.tensorboard,
            identity=self._compute_identity(),
        )
        return AgentRun(config, problem, factory, seed, initial)

    @abc.abstractmethod
    def _create_learner(self, spaces: Spaces) -> Learner:
        """The algorithm, for an environment with these `spaces`."""

    def _compute_learning_rate(self, progress: StepValues) -> StepValues:
        factor = np.maximum(1 - progress, 0.01) if self.anneal else np.ones_like(progress)
        return self.learning_rate * factor

    def _compute_exploration_probability(self, progress: StepValues) -> StepValues:
        return np.zeros_like(progress)

    def _get_update_schedule(self) -> tuple[int, int]:
        """`TrainingConfig.update_period` and `TrainingConfig.updates_per_period`."""
        return 1, 1

    def _compute_identity(self) -> str:
        """Avoids the `repr` of `critic`, which contains a memory address for a user's class."""
        settings = dataclasses.replace(self, critic=ReliableCritic())
        return f"{settings} {type(self.critic).__name__} {vars(self.critic)}"
