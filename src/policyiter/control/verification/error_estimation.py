"""The error of a value network, estimated on new paths of its own greedy policy.

By Itô's formula, V^π(x) − v(x) is the expected discounted integral of the HJB residual along a path
from x, plus boundary terms, provided that the discounted v(X_t) decays to zero. Two independent
paths from each start give an estimate of the squared error that their noise does not inflate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...core.report import Estimate
from ...numerics.types import NumericArray
from ..config import CONFIG, RolloutConfig
from ..hjb.candidate import Candidate
from ..model.types import States, Values
from ..problem.problem import ControlProblem
from .nonsmooth_corrections import estimate_outlier_gain
from .quadrature import Quadrature, normalize_weights
from .rollout_value import ValueRollout
from .rollouts import PathValues, Rollouts, StepControl, simulate_rollouts

ROLLOUT_BATCH_SIZE = 2 * CONFIG.estimation.region_start_count + CONFIG.estimation.episode_count
START_GROUP_COUNT = 12  # independent Latin hypercube samples of the problem's start


class PathSamples(NamedTuple):
    """The results on two paths from each start in the region, and on the episodes' paths."""

    error: Float[NumericArray, "start 2"]  # V^π − v
    gain: Float[NumericArray, "start 2"]  # what a further improvement would add to V^π
    tail: Float[NumericArray, "start 2"]  # see `compute_tail`
    unbounded_fraction: Float[NumericArray, "start 2"]
    weight: Float[NumericArray, " start"]  # for importance sampling
    episode_error: Float[NumericArray, " episode"]


class ErrorEstimate(NamedTuple):
    """Errors are RMS over the region, in units of the value, once `shift` is added to it.

    Attributes:
        value_norm, value_std: a lower estimate of the RMS of V*, and the standard deviation of v.
        tail: the RMS of `compute_tail`.
        unbounded_fraction: of the discounted time, with an unbounded action.
        is_confirmed: whether this is a thorough estimate.
    """

    value_error: float
    policy_gap: float
    value_norm: float
    value_std: float
    shift: float
    tail: float
    unbounded_fraction: float
    expected_return: Estimate
    rollout: ValueRollout = ValueRollout()
    is_confirmed: bool = False

    @property
    def relative_value_error(self) -> float:
        return self._normalize_error(self.value_error)

    @property
    def relative_policy_gap(self) -> float:
        return self._normalize_error(self.policy_gap)

    def _normalize_error(self, error: float) -> float:
        return 0.0 if error == 0 else error / self.value_norm if self.value_norm > 0 else np.inf


NO_ESTIMATE = ErrorEstimate(np.inf, np.inf, 1.0, 1.0, 0.0, 0.0, 0.0, Estimate(*[np.nan] * 3))


class EstimationResult(NamedTuple):
    """An estimate, with one batch of its rollouts and V^π − v on each."""

    estimate: ErrorEstimate
    rollouts: Rollouts
    path_errors: PathValues


class ErrorEstimator:
    """Error estimates for the candidates of one problem.

    Attributes:
        region_states, start_states: fixed samples, over which values are averaged.
    """

    def __init__(self, problem: ControlProblem, tolerance: float) -> None:
        space, config, rng = problem.space, CONFIG.estimation, np.random.default_rng(0)
        self.problem, self.uses_float32 = problem, tolerance >= CONFIG.min_float32_tolerance
        threshold = np.clip(config.truncation_error * tolerance, *config.truncation_range)
        self.truncation_threshold = float(threshold)
        self.region_states = space.sample_states(problem.region, 2048, rng)
        shape = START_GROUP_COUNT, 512, problem.dimension
        strata = np.broadcast_to(np.arange(512.0)[:, None], shape)
        uniform = (rng.permuted(strata, axis=1) + rng.random(shape)) / 512
        self.start_states = space.to_working(space.transform_uniform(problem.start, uniform))

    def simulate_rollouts(
        self, candidate: Candidate, starts: States, rng: np.random.Generator, config: RolloutConfig
    ) -> Rollouts:
        return simulate_rollouts(
            candidate.replace_precision(self.uses_float32),
            starts,
            StepControl(self.problem.scales.characteristic_rate, config.refinement),
            rng,
            max_segment_count=config.max_segment_count,
            truncation_threshold=self.truncation_threshold * config.truncation_factor,
        )

    def estimate_error(
        self, reference: Candidate, rng: np.random.Generator, candidate: Candidate, thorough: bool
    ) -> EstimationResult:
        """`reference` is `candidate` trained further, as a closer estimate of V*."""
        problem, space, config = self.problem, self.problem.space, CONFIG.estimation
        batch_count = config.thorough_batch_count if thorough else 1
        rollout_config = config.thorough_rollouts if thorough else config.quick_rollouts
        batches, sampled_starts = [], self._sample_starts(candidate, reference, batch_count, rng)
        for region_starts, weight in zip(*sampled_starts, strict=True):
            episode_starts = space.sample_states(problem.start, config.episode_count, rng)
            starts = np.vstack([region_starts.repeat(2, 0), episode_starts])
            rollouts = self.simulate_rollouts(candidate, starts, rng, rollout_config)
            quadrature = Quadrature(candidate, rollouts, rng)
            errors = quadrature.estimate_errors(candidate)
            batches.append(_collect_samples(quadrature, errors, reference, weight))
        values = candidate.compute_value(np.vstack([*self.start_states, self.region_states]))
        start_values, region_values = np.split(values, [-len(self.region_states)])
        estimate = aggregate_errors(batches, start_values, region_values, bool(space.is_log.any()))
        if thorough:
            y = space.sample_states(problem.region, config.outlier_state_count, rng)
            gain = estimate_outlier_gain(candidate, problem.scales, y)
            if gain > estimate.value_error:
                estimate = estimate._replace(value_error=gain, policy_gap=gain)
        return EstimationResult(estimate, rollouts, errors)

    def _sample_starts(
        self, candidate: Candidate, reference: Candidate, batch_count: int, rng: np.random.Generator
    ) -> tuple[States, Values]:
        """States of the region and their importance weights, for each batch.

        A small basin may hold most of the error, so some are drawn where the value still changes.
        """
        fraction, count = CONFIG.estimation.priority_fraction, CONFIG.estimation.region_start_count
        y = self.problem.space.sample_states(self.problem.region, 4096, rng)
        change = reference.compute_value(y) - candidate.compute_value(y)
        change = np.nan_to_num(change, posinf=0, neginf=0)
        priorities = np.nan_to_num(normalize_weights(np.abs(change - np.median(change)) ** 2))
        probabilities = normalize_weights((1 - fraction) / len(y) + fraction * priorities)
        quantiles = (np.arange(count) + rng.random((batch_count, 1))) / count
        rows = np.searchsorted(probabilities.cumsum()[:-1], quantiles)
        weights = 1 / probabilities[rows]
        return y[rows], weights / weights.mean()


def aggregate_errors(
    batches: list[PathSamples], start_values: Values, region_values: Values, has_log_axis: bool
) -> ErrorEstimate:
    """value_error = ‖V^π − v − shift‖ + policy_gap, and policy_gap = ‖gain‖ + ‖tail‖ + a margin.

    `start_values` are as in `estimate_return`.
    """
    samples = PathSamples(*map(np.concatenate, zip(*batches, strict=True)))
    if not all(np.isfinite(array).all() for array in (*samples, region_values)):
        return NO_ESTIMATE
    weight, errors = samples.weight, samples.error.mean(1)
    tail, gap = (compute_rms(np.sqrt(weight) * a.mean(1)) for a in (samples.tail, samples.gain))
    mean_error = float(np.mean(weight * errors))
    shift = mean_error if tail < abs(mean_error) else 0.0
    squares = weight * (samples.error - shift).prod(1)
    uncertainty = squares.std() / np.sqrt(squares.size)
    uncertainty += np.var(weight * (errors - mean_error)) / squares.size
    evaluation_error = float(np.sqrt(max(squares.mean(), 0) + uncertainty))
    evaluation_error += CONFIG.estimation.step_error * abs(shift)

    # The policy's loss is of second order in the error, and one further step may not reveal it.
    # On a log axis it is of first order: paths travel far, to where the policy is inaccurate.
    norm = compute_rms(region_values + shift)
    is_first_order = has_log_axis or norm <= 2 * evaluation_error
    gap += evaluation_error * (1.0 if is_first_order else 2 * evaluation_error / norm)

    return ErrorEstimate(
        value_error=evaluation_error + gap + tail,
        policy_gap=gap + tail,
        value_norm=max(norm - gap - evaluation_error, norm / 4),
        value_std=float(region_values.std()),
        shift=shift,
        tail=tail,
        unbounded_fraction=float(np.mean(weight * samples.unbounded_fraction.mean(1))),
        expected_return=estimate_return(start_values, samples.episode_error, tail),
    )


def estimate_return(start_values: Values, episode_errors: Values, tail: float) -> Estimate:
    """The mean of V^π over the problem's start.

    It adds v at `ErrorEstimator.start_states` and samples of V^π − v.
    """
    value = Estimate.from_samples(start_values.reshape(START_GROUP_COUNT, -1).mean(1))
    correction = Estimate.from_samples(episode_errors)
    mean = value.mean + correction.mean
    margin = float(np.hypot(value.high - value.mean, correction.high - correction.mean))
    margin += CONFIG.estimation.step_error * abs(correction.mean) + tail
    return Estimate(mean, mean - margin, mean + margin)


def compute_tail(
    rollouts: Rollouts, initial_values: PathValues, final_discount: PathValues, discount_rate: float
) -> PathValues:
    """The discounted value at the end of each path, if it does not decay to zero; otherwise 0.

    It does not decay if the value grows about as fast as it is discounted, or a path was abandoned.
    """
    magnitude = np.abs(rollouts.value - initial_values.mean())
    is_unabsorbed = ~rollouts.absorbed.any(0)
    midpoints = (rollouts.dt > 0).sum(0) // 2, np.arange(magnitude.shape[1])
    middle, final = magnitude[midpoints] * is_unabsorbed, magnitude[-1] * is_unabsorbed
    initial = np.abs(initial_values - initial_values.mean()).mean()
    is_growing = final.mean() > max(1.5 * middle.mean(), 3 * initial)
    middle_discount = np.exp(-discount_rate * rollouts.time[midpoints])
    is_decaying = (final_discount * final).mean() < (middle_discount * middle).mean() / 4
    is_abandoned = (rollouts.dt[-1] == 0) & is_unabsorbed
    return final_discount * final * (is_abandoned | (is_growing and not is_decaying))


def compute_rms(values: Values) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _collect_samples(
    quadrature: Quadrature, errors: PathValues, reference: Candidate, weight: Values
) -> PathSamples:
    """The paths are two from each start in the region, and then the episodes."""
    rollouts, rate, count = quadrature.rollouts, reference.model.discount_rate, 2 * len(weight)
    unbounded = quadrature.integrate_nodes(quadrature.improvement.unbounded_action) * rate
    tail = compute_tail(rollouts, rollouts.value[0], quadrature.final_discount, rate)
    columns = errors, quadrature.estimate_gains(reference), tail, unbounded
    error, gain, tail, unbounded = (column[:count].reshape(-1, 2) for column in columns)
    return PathSamples(error, gain, tail, unbounded, weight, errors[count:])
