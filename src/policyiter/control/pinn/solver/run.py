"""What all forms of `PinnPI` share: error estimation, the history and termination."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from typing import ClassVar, TypeVar

import numpy as np

from ....core.method import Row, Run
from ....core.progress import compute_digit_fraction
from ....core.report import Report, Status
from ....numerics.runtime.precision import use_float64
from ...config import CONFIG
from ...hjb.candidate import Candidate
from ...hjb.network import Network, Weights
from ...problem.problem import ControlProblem
from ...verification.error_estimation import (
    ErrorEstimate,
    ErrorEstimator,
    EstimationResult,
    compute_rms,
)
from ..evaluation.equilibria import correct_equilibria
from ..solution import NetworkSolution
from .state import Iterate, NeuralState, RunRecord

RunState = TypeVar("RunState", bound=NeuralState)


class NeuralRun(Run[RunState]):
    """`settings` is a description of the method, for the identity of checkpoints."""

    tolerance: float
    is_plain_mlp: ClassVar[bool] = False

    def __init__(
        self, problem: ControlProblem, settings: str, seed: int, tolerance: float | None
    ) -> None:
        self.problem, self.settings, self.seed = problem, settings, seed
        self.tolerance = tolerance or problem.tolerance
        self.estimator = ErrorEstimator(problem, self.tolerance)

    @abc.abstractmethod
    def run_iteration(
        self, state: RunState, rng: np.random.Generator
    ) -> tuple[RunState, Row | None]:
        """`run_step`, called in float64 and with this iteration's random generator."""

    @abc.abstractmethod
    def select_batch_size(self, weights: Weights) -> int: ...

    def run_step(self, state: RunState) -> tuple[RunState, Row | None]:
        with use_float64():
            return self.run_iteration(state, self.create_rng(state.record))

    def create_rng(self, record: RunRecord) -> np.random.Generator:
        return np.random.default_rng([self.seed, record.iteration_count + 1])

    def create_iterate(
        self,
        widths: tuple[int, ...],
        output_scale: float,
        rng: np.random.Generator,
        is_residual: bool = False,
    ) -> Iterate:
        """A network whose value is the mean exit value everywhere."""
        scales = self.problem.scales
        fields = scales.center, scales.length, output_scale, is_residual
        weights = Network(self.problem.space, False, *fields).initialize_weights(widths, rng)
        return Iterate(weights._replace(offset=np.float64(scales.mean_exit_value)), *fields)

    def create_candidate(self, iterate: Iterate) -> Candidate:
        problem, weights = self.problem, iterate.weights
        network = Network(problem.space, self.is_plain_mlp, *iterate[1:])
        # Multi-step training fits no collocation points, and so needs only small batches.
        size = (
            CONFIG.multistep.batch_size if iterate.is_residual else self.select_batch_size(weights)
        )
        return Candidate(problem.model, network, weights, size)

    def record_iteration(
        self,
        state: RunState,
        candidate: Candidate,
        estimate_error: Callable[[Candidate, bool], EstimationResult],
        residual: float,
    ) -> tuple[RunRecord, EstimationResult, Row]:
        """Estimate the error of `candidate`, which follows `state.iterate`, and keep the best.

        The second argument of `estimate_error` selects the thorough estimate.
        """
        record, config, y = state.record, CONFIG.termination, self.estimator.region_states
        result = estimate_error(candidate, False)
        estimate, best_error = result.estimate, record.best_estimate.value_error
        is_provisional = record.iteration_count <= 1 and not record.best_estimate.is_confirmed
        is_best = is_provisional or estimate.value_error < best_error
        is_trained = record.iteration_count or candidate.network.is_residual
        if is_trained and is_best and self.meets_tolerance(estimate):
            if not self.is_plain_mlp:
                candidate = correct_equilibria(self.problem, candidate, result.rollouts.y[-1], y)
            estimate = estimate_error(candidate, True).estimate._replace(is_confirmed=True)
        old = self.create_candidate(state.iterate).improve_policy(y)
        new = candidate.improve_policy(y)

        consistency = record.consistency
        if not estimate.rollout.step_count:
            consistency = consistency.add_iterate(new.value + estimate.shift, estimate.value_error)
        is_inconsistent = consistency.violation_score > record.consistency.violation_score
        if estimate.unbounded_fraction > config.max_unbounded_fraction:
            estimate = estimate._replace(value_error=math.inf, policy_gap=math.inf)
        elif consistency.violation_score >= 1:
            estimate = estimate._replace(
                value_error=max(estimate.value_error, consistency.increase),
                policy_gap=max(estimate.policy_gap, consistency.increase),
            )
        # An unconfirmed first estimate, or one that a later iterate contradicts, is replaced.
        if is_provisional or is_inconsistent or not estimate.value_error > best_error:
            best_iterate = state.iterate._replace(weights=candidate.weights)
            record = record._replace(best_iterate=best_iterate, best_estimate=estimate)

        has_progressed = estimate.value_error < config.progress_ratio * record.progress_error
        shows_divergence = (
            estimate.unbounded_fraction > config.divergent_unbounded_fraction
            or estimate.value_error == math.inf
            or estimate.tail > config.divergent_tail_fraction * estimate.value_error
            or is_inconsistent
        )
        value_change = float(np.std(new.value - old.value))
        policy_change = compute_rms((new.action - old.action) / candidate.model.action_scale)
        contraction = value_change / record.value_change if record.value_change > 0 else math.nan
        record = record._replace(
            latest_estimate=estimate,
            consistency=consistency,
            progress_error=estimate.value_error if has_progressed else record.progress_error,
            stagnation_count=0 if has_progressed else record.stagnation_count + 1,
            divergence_count=(0 if has_progressed else record.divergence_count) + shows_divergence,
            value_change=value_change,
            iteration_count=record.iteration_count + 1,
        )
        return record, result, self.create_row(estimate, residual, policy_change, contraction)

    def require_defined(self, record: RunRecord, result: EstimationResult) -> None:
        """Raise `ProblemError` if a run diverges because its paths reach undefined states."""
        if record.is_divergent:
            stride = max(1, len(result.rollouts.y) // 32)
            self.problem.scales.require_defined(np.concatenate(result.rollouts.y[::-stride]))

    def create_row(
        self, estimate: ErrorEstimate, residual: float, policy_change: float, contraction: float
    ) -> Row:
        return {
            "residual": residual,
            "policy_change": policy_change,
            "return": self.problem.sign * estimate.expected_return.mean,
            "contraction": contraction,
            "value_error": estimate.relative_value_error,
            "policy_gap": estimate.relative_policy_gap,
        }

    def meets_tolerance(self, estimate: ErrorEstimate) -> bool:
        return estimate.relative_value_error <= self.tolerance

    def compute_shape_error(self, estimate: ErrorEstimate) -> float:
        """The error relative to the value's variation, if that is less than its norm.

        Without absorption, a constant in the value has no effect on the policy.
        """
        is_rounding_error = estimate.value_error <= 1e-12 * estimate.value_norm
        if self.problem.space.is_absorbing.any() or is_rounding_error:
            return estimate.relative_value_error
        norm = min(estimate.value_norm, 2 * math.sqrt(self.problem.dimension) * estimate.value_std)
        return estimate._replace(value_norm=norm).relative_value_error

    def meets_margin(self, record: RunRecord) -> bool:
        """Whether the best iterate is accurate enough to stop."""
        estimate, max_error = record.best_estimate, CONFIG.termination.margin * self.tolerance
        return estimate.is_confirmed and self.compute_shape_error(estimate) <= max_error

    def has_converged(self, record: RunRecord) -> bool:
        """Whether the best iterate is accepted if the run cannot continue."""
        estimate = record.best_estimate
        return (
            estimate.is_confirmed
            and self.compute_shape_error(estimate) <= self._max_shape_error
            and self.meets_tolerance(estimate)
        )

    def is_done(self, state: RunState) -> bool:
        return state.is_done

    def build_solution(self, state: RunState) -> tuple[NetworkSolution, Report]:
        estimate, config = state.record.best_estimate, CONFIG.termination
        best = self.create_candidate(state.record.best_iterate)
        weights = best.weights._replace(offset=best.weights.offset + estimate.shift)
        status, message = self._get_status(state)
        error, gap = estimate.relative_value_error, estimate.relative_policy_gap
        if status == "converged":
            # The estimator's precision depends on the tolerance: it cannot verify far less error.
            error = max(error, config.resolution * self.tolerance)
        else:
            # Far from the optimum, the estimator detects only a part of the policy's loss.
            undetected = config.unconverged_error_factor * min(error, 1) * error
            error, gap = error + undetected, gap + undetected
        expected_return = estimate.expected_return.scale_by(self.problem.sign)
        report = Report(status, error, gap, expected_return, "estimated", message)
        return NetworkSolution(self.problem, best.network, weights, None, estimate.rollout), report

    def get_iterate(self, state: RunState) -> NetworkSolution:
        latest = self.create_candidate(state.iterate)
        return NetworkSolution(self.problem, latest.network, latest.weights)

    def get_progress(self, state: RunState) -> tuple[float, str]:
        error = state.record.best_estimate.relative_value_error
        return compute_digit_fraction(error, self.tolerance), f"value error {error:.1e}"

    def compute_identity(self) -> str:
        return f"{self.settings} seed={self.seed} {self.problem.compute_checksum()}"

    @property
    def _max_shape_error(self) -> float:
        return max(self.tolerance, CONFIG.termination.max_shape_error)

    def _get_status(self, state: RunState) -> tuple[Status, str]:
        record, estimate = state.record, state.record.best_estimate
        if self.has_converged(record):
            return "converged", ""
        if not state.is_done:
            return "time_limit", "the time limit was reached"
        if self.meets_tolerance(estimate):
            return "stalled", (
                f"value_error={estimate.relative_value_error:.2g} meets "
                f"tolerance={self.tolerance:g}, but the error relative to the variation of the "
                f"value over region is {self.compute_shape_error(estimate):.2g} "
                f"(limit: {self._max_shape_error:g})"
            )
        # An iterate with a resolved, finite value refutes the divergence of later ones.
        has_finite_value = estimate.relative_value_error < 1 and not estimate.tail
        if not record.is_divergent or (has_finite_value and not record.consistency.violation_score):
            return "stalled", (
                "the error stopped decreasing; use a larger tolerance or a smaller region"
            )
        unbounded_fraction = record.latest_estimate.unbounded_fraction
        if unbounded_fraction > CONFIG.termination.divergent_unbounded_fraction:
            return "diverged", (
                "the greedy action is unbounded, so the value is probably infinite; bound "
                "actions, or make the reward decrease faster in the action"
            )
        if record.consistency.violation_score >= 1:
            return "diverged", (
                "the value keeps increasing, so it is probably infinite; raise discount_rate"
            )
        return "diverged", (
            "paths diverge faster than they are discounted, so the value is probably infinite; "
            "widen actions, add boundaries or raise discount_rate"
        )
