"""The state of a `PinnPI` run, which checkpoints store."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from ....numerics.types import Scalar
from ...config import CONFIG
from ...hjb.network import Weights
from ...model.types import State, Values
from ...verification.error_estimation import NO_ESTIMATE, ErrorEstimate, compute_rms
from ..evaluation.multistep import MultistepState
from ..evaluation.training import TrainingState


class Iterate(NamedTuple):
    """A value network as arrays. Only the networks of multi-step training are residual."""

    weights: Weights
    center: State
    length: State
    output_scale: Scalar
    is_residual: bool = False

    def rescale_output(self, output_scale: float) -> Iterate:
        """The same function with another `output_scale`, unless that is degenerate."""
        if not 1e-6 * self.output_scale < output_scale < np.inf:
            return self
        *layers, quadratic, output = self.weights.matrices
        factor = self.output_scale / output_scale
        weights = self.weights._replace(matrices=[*layers, factor * quadratic, factor * output])
        return self._replace(weights=weights, output_scale=np.float64(output_scale))


class ConsistencyState(NamedTuple):
    """Whether later iterates are consistent with earlier error estimates.

    A policy can keep its paths where its own value solves the equation, although leaving would gain
    more. No path then shows an error, but the value keeps increasing by more than was estimated.

    Attributes:
        values, error: an earlier iterate's, over the region.
        violation_score: increases by 1 for each such increase, and otherwise decreases by ½.
        increase: the RMS of the last such increase.
    """

    values: Values = np.zeros(())
    error: float = math.inf
    violation_score: float = 0.0
    increase: float = 0.0

    def add_iterate(self, values: Values, error: float) -> ConsistencyState:
        increase = compute_rms(np.maximum(values - self.values, 0))
        max_increase = CONFIG.termination.consistency_factor * (self.error + error)
        if increase > max_increase + 1e-12 * np.abs(values).max():
            return ConsistencyState(values, error, self.violation_score + 1, increase)
        state = self._replace(violation_score=max(self.violation_score - 0.5, 0.0))
        return state._replace(values=values, error=error) if error < self.error / 2 else state


class RunRecord(NamedTuple):
    """The best iterate, and the statistics that decide termination.

    Attributes:
        progress_error: the value error of the last iteration that was not stagnant.
        stagnation_count: the iterations since then.
        divergence_count: those of them that showed signs of an infinite value.
        value_change: the standard deviation of the last change in the value.
    """

    best_iterate: Iterate
    best_estimate: ErrorEstimate = NO_ESTIMATE
    latest_estimate: ErrorEstimate = NO_ESTIMATE
    consistency: ConsistencyState = ConsistencyState()
    progress_error: float = math.inf
    stagnation_count: int = 0
    divergence_count: int = 0
    value_change: float = math.nan
    iteration_count: int = 0

    @property
    def is_divergent(self) -> bool:
        return self.divergence_count >= CONFIG.termination.divergence_count

    def reset_progress(self) -> RunRecord:
        """The record for a new network. The best iterate is retained."""
        return self._replace(
            consistency=ConsistencyState(),
            progress_error=math.inf,
            stagnation_count=0,
            divergence_count=0,
        )


class NeuralState(Protocol):
    """The fields that `NeuralRun` reads."""

    @property
    def iterate(self) -> Iterate: ...

    @property
    def record(self) -> RunRecord: ...

    @property
    def is_done(self) -> bool: ...


class Schedule(NamedTuple):
    """The position in multi-step training."""

    training: MultistepState
    cycle_index: int = 0
    block_index: int = 0


class DefaultState(NamedTuple):
    """The state of both phases. The multi-step phase is active if `iterate.is_residual`.

    Attributes:
        has_switched: whether the run has already changed from one phase to the other.
    """

    iterate: Iterate
    record: RunRecord
    collocation: TrainingState
    schedule: Schedule
    has_switched: bool = False
    is_done: bool = False
