"""Reliable policy iteration in continuous time: a second network that stays below V^π.

RPI's constraint T f ≥ f becomes a nonnegative residual, in the interior and at boundaries. Once the
policy has converged, its value is fitted again with a large weight on violations. Simulation then
measures the remaining violation, and the bound is lowered by that much.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ....core.method import Row, Run
from ....core.report import Report
from ....core.solution import Solution
from ....numerics.runtime.precision import use_float64
from ...config import CONFIG, RolloutConfig
from ...hjb.candidate import Candidate
from ...hjb.network import Weights, average_weights
from ...model.types import States, Values
from ...verification.error_estimation import ROLLOUT_BATCH_SIZE
from ...verification.quadrature import Quadrature
from ..evaluation import collocation, sizing
from ..evaluation.training import CollocationTrainer
from .run import NeuralRun
from .state import DefaultState


class ReliableState(NamedTuple):
    """The state of the policy's run, and then of the rounds that fit the bound.

    Attributes:
        trial: the weights in training.
        bound, bound_mean: the best verified weights, and their mean value over the region.
    """

    policy: DefaultState
    trial: Weights
    bound: Weights
    bound_mean: float = -math.inf
    round_count: int = 0
    is_done: bool = False


class ReliableRun(Run[ReliableState]):
    """It completes `policy_run`, and then fits a bound for its best iterate."""

    tolerance: float

    def __init__(self, policy_run: NeuralRun[DefaultState]) -> None:
        self.policy_run, self.problem, self.config = policy_run, policy_run.problem, CONFIG.bound
        self.tolerance, self.estimator = policy_run.tolerance, policy_run.estimator
        self.trainer = CollocationTrainer(self.problem, self.tolerance)

    def create_state(self) -> ReliableState:
        state = self.policy_run.create_state()
        return ReliableState(state, state.iterate.weights, state.iterate.weights)

    def run_step(self, state: ReliableState) -> tuple[ReliableState, Row | None]:
        step = self._improve_bound if state.policy.is_done else self._improve_policy
        with use_float64():
            state, row = step(state, self.policy_run.create_rng(state.policy.record))
        return state, row and {**row, "bound": self.problem.sign * state.bound_mean}

    def is_done(self, state: ReliableState) -> bool:
        return state.is_done

    def build_solution(self, state: ReliableState) -> tuple[Solution, Report]:
        solution, report = self.policy_run.build_solution(state.policy)
        if report.status != "converged":
            return solution, report
        solution.bound_weights = state.bound
        if state.bound_mean == -math.inf:
            policy = self.policy_run.create_candidate(state.policy.record.best_iterate)
            rng = np.random.default_rng([self.policy_run.seed, 0, 1])
            with use_float64():
                solution.bound_weights, _, _ = self._verify_bound(policy, policy, rng)
        state_count = self.config.validation_batch_count * ROLLOUT_BATCH_SIZE
        evidence = f"checked pointwise by simulation, at {state_count:,} states of the region"
        return solution, dataclasses.replace(report, details={"bound": evidence})

    def get_iterate(self, state: ReliableState) -> Solution:
        return self.policy_run.get_iterate(state.policy)

    def get_progress(self, state: ReliableState) -> tuple[float, str]:
        fraction, description = self.policy_run.get_progress(state.policy)
        max_count = self.config.max_round_count
        if state.policy.is_done:
            description += f", bound after {state.round_count} of at most {max_count} rounds"
        return 1.0 if state.is_done else (fraction + state.round_count / max_count) / 2, description

    def compute_identity(self) -> str:
        return self.policy_run.compute_identity()

    def _improve_policy(
        self, state: ReliableState, rng: np.random.Generator
    ) -> tuple[ReliableState, Row | None]:
        """The last iteration widens the best weights if it can: a one-sided fit needs capacity."""
        policy, row = self.policy_run.run_iteration(state.policy, rng)
        best = self.policy_run.create_candidate(policy.record.best_iterate)
        trial, level = best.weights, sizing.find_level(self.problem, best.weights)
        if policy.is_done and not best.network.is_residual and level == 0:
            widths = sizing.get_layer_widths(self.problem.dimension, 1)
            wider = best.network.widen_weights(trial, widths, rng)
            trial = trial if sizing.is_too_large(wider) else wider
        has_failed = policy.is_done and not self.policy_run.has_converged(policy.record)
        return ReliableState(policy, trial, trial, is_done=has_failed), row

    def _improve_bound(
        self, state: ReliableState, rng: np.random.Generator
    ) -> tuple[ReliableState, Row | None]:
        config, record, scales = self.config, state.policy.record, self.problem.scales
        policy = self.policy_run.create_candidate(record.best_iterate)
        training = state.policy.collocation._replace(
            exploration_diffusion=0.0,
            min_inverse_pseudo_time_step=config.min_inverse_step * scales.characteristic_rate,
        )
        trial, history = policy.replace_weights(state.trial), []
        for _ in range(config.step_count):
            trial, training = self.trainer.evaluate_policy(
                trial, training, rng, policy=policy, violation_weight=config.violation_weight
            )
            history.append(trial.weights)
        trial = trial.replace_weights(average_weights(history[-config.step_count // 4 :]))
        bound, bound_mean, violations = self._verify_bound(policy, trial, rng)
        if bound_mean > state.bound_mean:
            state = state._replace(bound=bound, bound_mean=bound_mean)

        retained = training.pool[rng.integers(len(training.pool), size=len(violations))]
        policy_state = state.policy._replace(
            record=record._replace(iteration_count=record.iteration_count + 1),
            collocation=training._replace(pool=np.vstack([retained, violations])),
        )
        values = policy.compute_value(self.estimator.region_states) + record.best_estimate.shift
        max_gap = config.target_gap * self.tolerance * np.abs(values).mean()
        is_tight, round_count = values.mean() - state.bound_mean <= max_gap, state.round_count + 1
        return state._replace(
            policy=policy_state,
            trial=trial.weights,
            round_count=round_count,
            is_done=bool(is_tight) or round_count == config.max_round_count,
        ), self.policy_run.create_row(record.best_estimate, training.residual, 0.0, math.nan)

    def _verify_bound(
        self, policy: Candidate, trial: Candidate, rng: np.random.Generator
    ) -> tuple[Weights, float, States]:
        """`trial` lowered until it is below V^π, its mean, and states where it was too high."""
        problem, config, violations = self.problem, self.config, []

        def estimate_errors(starts: States, rollout_config: RolloutConfig) -> Values:
            batches = []
            for batch in np.split(starts, len(starts) // ROLLOUT_BATCH_SIZE):
                rollouts = self.estimator.simulate_rollouts(policy, batch, rng, rollout_config)
                errors = Quadrature(policy, rollouts, rng).estimate_errors(trial)
                lowest = np.minimum(errors, np.quantile(errors, config.violation_quantile))
                states = collocation.sample_high_error_states(problem, rollouts, lowest, rng)
                violations.append(states[: config.violation_state_count])
                batches.append(errors)
            return np.concatenate(batches)

        start_count = config.validation_batch_count * ROLLOUT_BATCH_SIZE
        starts = problem.space.sample_states(problem.region, start_count, rng)
        errors = estimate_errors(starts, CONFIG.estimation.quick_rollouts)
        # Single-path estimates have high variance. The states with the lowest V^π − v are estimated
        # again, with `paths_per_state` paths each.
        path_count = config.paths_per_state
        starts = starts[np.argsort(errors)[: config.resampled_state_count]].repeat(path_count, 0)
        samples = estimate_errors(starts, CONFIG.estimation.thorough_rollouts)
        samples = samples.reshape(-1, path_count)
        lower_limits = samples.mean(1) - 2 * samples.std(1) / math.sqrt(path_count)
        step_error = CONFIG.estimation.step_error * errors.std()
        shift = float(min(lower_limits.min(), errors.mean()) - step_error)
        mean = float(trial.compute_value(self.estimator.region_states).mean()) + shift
        bound = trial.weights._replace(offset=trial.weights.offset + shift)
        return bound, mean, np.vstack(violations)
