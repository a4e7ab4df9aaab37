"""What a training run needs from an agent's settings."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from .learner import Learner

StepValues: TypeAlias = Float[np.ndarray, "step"]
Schedule: TypeAlias = Callable[[StepValues], StepValues]
"""A function of the completed fraction of the training steps."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The algorithm and the schedule of a training run.

    Attributes:
        step_count: the number of environment steps.
        exploration_schedule: the probability of a uniformly random action.
        update_period: the number of environment steps between gradient updates.
        updates_per_period: the number of consecutive gradient updates.
        evaluation_period: the number of steps between evaluations, or `None` for the default.
        keep_best: whether the best evaluated policy may replace the last one.
        identity: a string that changes with the settings, for checkpoints.
    """

    learner: Learner
    step_count: int
    discount: float
    batch_size: int
    learning_rate_schedule: Schedule
    exploration_schedule: Schedule
    update_period: int
    updates_per_period: int
    evaluation_period: int | None
    keep_best: bool
    tensorboard_directory: str | None
    identity: str
