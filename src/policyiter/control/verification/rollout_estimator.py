"""Error estimates for a network that was trained with a look-ahead.

The temporal-difference errors along a long path sum to V^π − v. Their partial sums tell how long
a rollout `value` needs. The adjoint of the same path gives ∇V^π, and so the gain of one exact
policy improvement, which estimates V* − V^π.
"""

from __future__ import annotations

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...numerics.runtime.devices import map_batches
from ...numerics.runtime.precision import call_in_float64
from ...numerics.types import NumericArray
from ..config import CONFIG
from ..hjb.candidate import Candidate
from ..model.types import States
from .error_estimation import (
    NO_ESTIMATE,
    ErrorEstimate,
    ErrorEstimator,
    EstimationResult,
    compute_rms,
    compute_tail,
    estimate_return,
)
from .rollout_value import ValueRollout, compute_value_correction
from .rollouts import Rollouts, RolloutState, StepControl, start_paths
from .segments import (
    PATH_COUNT,
    STEP_COUNT,
    Segment,
    SegmentSettings,
    sample_segment_noise,
    simulate_segment,
)

EPISODE_COUNT = 16  # paths of each batch that begin at the problem's start
MAX_SEGMENT_COUNT = 72
THOROUGH_BATCH_COUNT = 10
ADJOINT_BATCH_COUNT = 2  # the other batches only sample rare large errors and test `value`


class PathSums(NamedTuple):
    """Results for each path. The last axis runs over paths.

    Attributes:
        partial_error, discount: the discounted sum of δ, and the discount, after 0, 1, … segments.
        error: the whole sum, V^π − v.
        actuated_error: its gradient along the actuated directions; 0 without the adjoint.
    """

    partial_error: Float[np.ndarray, "segment *path"]
    discount: Float[np.ndarray, "segment *path"]
    error: Float[NumericArray, "*path"]
    gain: Float[NumericArray, "*path"]
    tail: Float[NumericArray, "*path"]
    unbounded_fraction: Float[NumericArray, "*path"]
    actuated_error: Float[np.ndarray, "direction *path"]


class RolloutEstimator:
    def __init__(self, estimator: ErrorEstimator, tolerance: float) -> None:
        self.estimator, self.problem, self.tolerance = estimator, estimator.problem, tolerance
        # Two independent paths from each state separate the error from the sampling noise.
        self.repeat_count = 1 if self.problem.scales.is_deterministic else 2

    def estimate_error(
        self, candidate: Candidate, rng: np.random.Generator, thorough: bool
    ) -> EstimationResult:
        """With `thorough`, more paths with shorter steps, which also test the rollout `value`."""
        problem, batch_count = self.problem, THOROUGH_BATCH_COUNT if thorough else 2
        values = candidate.improve_policy(
            np.vstack([*self.estimator.start_states, self.estimator.region_states])
        ).value
        start_values, region_values = np.split(values, [-len(self.estimator.region_states)])
        candidate = candidate.convert_to_float32()

        region_count = PATH_COUNT - EPISODE_COUNT
        states = problem.space.sample_states(
            problem.region, batch_count * region_count // self.repeat_count, rng
        )
        starts = [
            np.vstack([part, problem.space.sample_states(problem.start, EPISODE_COUNT, rng)])
            for part in np.split(states.repeat(self.repeat_count, 0), batch_count)
        ]
        integrate = functools.partial(
            call_in_float64, self._integrate_paths, candidate, 1.3 if thorough else 1.0
        )
        with ThreadPoolExecutor(2) as executor:
            with_adjoint = np.arange(batch_count) < ADJOINT_BATCH_COUNT
            results = executor.map(integrate, starts, with_adjoint, rng.spawn(batch_count))
            batches, rollouts = zip(*results, strict=True)
        pairs = self._pair_region_paths(batches)
        episode_errors = np.concatenate([batch.error[region_count:] for batch in batches])
        result = EstimationResult(NO_ESTIMATE, rollouts[0], batches[0].error)
        if not all(np.isfinite(array).all() for array in (*pairs, values)):
            return result

        value_norm = compute_rms(region_values + pairs.error.mean())
        tail = compute_rms(pairs.tail.mean(1))
        gap, mean_gap = _estimate_policy_gap(pairs, ADJOINT_BATCH_COUNT / batch_count)
        gap += tail
        rollout, shift, errors = self._select_rollout(pairs, value_norm, gap)
        if thorough and rollout.step_count:
            weights = candidate.weights._replace(offset=candidate.weights.offset + shift)
            control = StepControl.from_scales(problem.scales)
            arguments = problem.model, candidate.network, weights, control, rollout
            correct = functools.partial(compute_value_correction, *arguments)
            count = max(PATH_COUNT, len(states) // rollout.path_count)
            corrections = map_batches(correct, PATH_COUNT, states[:count])
            errors = pairs.error[:count] - shift - corrections[:, None]
            evaluation_error = _estimate_rms(errors)
        else:
            evaluation_error = math.hypot(*errors)
        # After a rollout, the remaining error is independent of the policy's loss. Without one it
        # has mean 0, so it is orthogonal to the mean of that loss.
        orthogonal_gap = gap if rollout.step_count else mean_gap
        parallel_gap = math.sqrt(max(gap**2 - orthogonal_gap**2, 0))
        value_error = math.hypot(evaluation_error + parallel_gap, orthogonal_gap)
        estimate = ErrorEstimate(
            value_error=value_error,
            policy_gap=gap,
            value_norm=max(value_norm - value_error, value_norm / 4),
            value_std=float(region_values.std()),
            shift=shift,
            tail=tail,
            unbounded_fraction=float(pairs.unbounded_fraction.mean()),
            expected_return=estimate_return(start_values, episode_errors, tail),
            rollout=rollout,
        )
        return result._replace(estimate=estimate)

    def _pair_region_paths(self, batches: tuple[PathSums, ...]) -> PathSums:
        """The batches' region paths, with the two last axes (states, 2)."""

        def join_batches(*arrays: np.ndarray) -> np.ndarray:
            if arrays[0].ndim == 2:
                length = max(map(len, arrays))
                arrays = tuple(a[np.minimum(np.arange(length), len(a) - 1)] for a in arrays)
            joined = np.concatenate([array[..., :-EPISODE_COUNT] for array in arrays], -1)
            return joined.repeat(2 // self.repeat_count, -1).reshape(*joined.shape[:-1], -1, 2)

        return jax.tree.map(join_batches, *batches)

    def _select_rollout(
        self, pairs: PathSums, value_norm: float, gap: float
    ) -> tuple[ValueRollout, float, tuple[float, float]]:
        """The shortest adequate rollout, the constant to add to v, and its two errors: from
        truncation and from sampling."""
        config = CONFIG.estimation
        budget = config.rollout_error * self.tolerance * value_norm
        max_error = max(budget, config.max_value_error * self.tolerance * value_norm - gap)
        for segment_count, (partial, discount) in enumerate(
            zip(pairs.partial_error, pairs.discount, strict=True)
        ):
            # A constant added to v reaches the result only through the end of the rollout.
            remainder = pairs.error - partial
            shift = float(np.sum(remainder * discount) / (np.sum(discount**2) + 1e-300))
            truncation = _estimate_rms(remainder - shift * discount)
            if truncation <= (budget if segment_count else max_error):
                break
        deviation = compute_rms(np.diff(partial + shift * discount)) / math.sqrt(2)
        path_count = math.ceil(
            np.clip((deviation / (max_error + 1e-300)) ** 2, 1, config.max_value_path_count)
        )
        rollout = ValueRollout(segment_count * STEP_COUNT, path_count)
        return rollout, shift, (truncation, deviation / math.sqrt(path_count))

    def _integrate_paths(
        self,
        candidate: Candidate,
        refinement: float,
        starts: States,
        with_adjoint: bool,
        rng: np.random.Generator,
    ) -> tuple[PathSums, Rollouts]:
        """Simulate until the remainder is negligible, and then repeat the segments in reverse order
        for the adjoint. Also returns the last step of each segment."""
        model, scales, rate = candidate.model, self.problem.scales, self.problem.discount_rate
        settings = SegmentSettings(
            StepControl.from_scales(scales, refinement), math.inf, 1.0, False
        )
        simulate = functools.partial(simulate_segment, model, candidate.network, candidate.weights)
        seeds = rng.integers(2**63, size=MAX_SEGMENT_COUNT)
        gradient_error: States = np.zeros(starts.shape)

        def run_segment(index: int, backward: bool) -> tuple[RolloutState, Segment]:
            noise = sample_segment_noise(model, np.random.default_rng(seeds[index]))
            arguments = settings._replace(backward=backward), states[index], noise, gradient_error
            return jax.device_get(simulate(*arguments))

        states, rows, errors = [start_paths(model, starts, scales.characteristic_rate)], [], []
        discounts, absorbed = [np.ones(len(starts))], np.zeros(len(starts), bool)
        unbounded_time = np.zeros(len(starts))
        for index in range(MAX_SEGMENT_COUNT):
            state, segment = run_segment(index, False)
            path = segment.path
            absorbed = absorbed | path.absorbed.any(0)
            states.append(state)
            unbounded_time += segment.unbounded_time
            rows.append(Rollouts(*(array[-1].copy() for array in path))._replace(absorbed=absorbed))
            errors.append((np.exp(-rate * path.time) * segment.td_error).sum(0))
            discounts.append(np.exp(-rate * state.time) * ~absorbed)
            if index == 0:
                initial_values = path.value[0].copy()
            # The remainder is small once the discount is, or once the path has become stationary.
            magnitude = initial_values.std() + np.abs(path.value[-1] - initial_values.mean())
            motion = np.ptp(path.value, axis=0) + np.ptp(segment.td_error.cumsum(0), axis=0)
            remainder = discounts[-1] * np.fmin(magnitude, motion / (rate * path.dt.sum(0)))
            is_negligible = (
                np.mean(remainder) < self.estimator.truncation_threshold / 3 * initial_values.std()
            )
            if (index and is_negligible) or not state.is_active.any():
                break

        gains = np.zeros(np.shape(errors))
        for index in reversed(range(len(errors) if with_adjoint else 0)):
            segment = run_segment(index, True)[1]
            gradient_error, gains[index] = segment.errors.gradient[0], segment.gain

        # The time beyond the end of a path is extrapolated from its last quarter.
        last_quarter = -max(1, len(errors) // 4)
        elapsed = discounts[last_quarter - 1] - discounts[-1]
        factor = np.where(state.is_active & (elapsed > 0), discounts[-1] / elapsed, 0)
        error, gain = (
            np.sum(parts, 0) + factor * np.sum(parts[last_quarter:], 0) for parts in (errors, gains)
        )
        rollouts = Rollouts(*map(np.stack, zip(*rows, strict=True)))
        tail = compute_tail(rollouts, initial_values, discounts[-1], rate)
        partial = np.cumsum([0 * error, *errors], axis=0)
        actuated_error = scales.drift_covariance_factor @ gradient_error.T
        sums = error, gain, tail, rate * unbounded_time, actuated_error
        return PathSums(partial, np.array(discounts), *sums), rollouts


def _estimate_policy_gap(pairs: PathSums, adjoint_fraction: float) -> tuple[float, float]:
    """The RMS and the mean of V* − V^π. Only the first `adjoint_fraction` of states have a gain.

    The first-order gain is accurate where V^π is smooth. Where the policy chooses between basins it
    is unbounded, or 0 in the wrong basin. There v − V^π measures the loss: the smoothed kink of v
    lies slightly above V*, so the loss is about v − V^π.
    """
    deviation = np.median(pairs.error) - pairs.error
    shortfall = np.maximum(deviation.min(1), 0)
    threshold = CONFIG.estimation.outlier_threshold * np.median(np.abs(deviation))
    gain = pairs.gain[: round(adjoint_fraction * len(shortfall))].mean(1)
    cap = np.quantile(gain, 0.8) + np.minimum(shortfall[: len(gain)], threshold)
    gain = np.minimum(gain, cap) * estimate_signal_fraction(pairs.actuated_error)
    outliers = np.maximum(shortfall - threshold, 0)
    return math.hypot(compute_rms(gain), compute_rms(outliers)), float(gain.mean())


def estimate_signal_fraction(pairs: Float[np.ndarray, "direction start 2"]) -> float:
    """Σ|E g|² / Σ E|g|², from two samples of a vector g at each start, plus one standard error.

    The gain is quadratic in ∇e, so the noise of a single path's adjoint inflates it by the inverse
    of this ratio. The largest samples are scaled down, since the adjoint has heavy tails.
    """
    squares, products = (pairs**2).mean(-1).sum(0), pairs.prod(-1).sum(0)
    squares, products = squares[squares > 0], products[squares > 0]
    if not squares.size:
        return 1.0
    weight = 1 / np.maximum(squares, np.quantile(squares, 0.9))
    ratios = weight * products / np.mean(weight * squares)
    return float(np.clip(ratios.mean() + ratios.std() / math.sqrt(ratios.size), 0, 1))


def _estimate_rms(pairs: Float[np.ndarray, "start 2"]) -> float:
    """The RMS of the rows' expectations, from two samples of each, plus one standard error."""
    squares = pairs.prod(1)
    return math.sqrt(max(squares.mean(), 0) + squares.std() / math.sqrt(squares.size))
