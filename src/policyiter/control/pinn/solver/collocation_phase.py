"""The iterations of the default solver with a look-ahead of zero: Gauss-Newton collocation."""

from __future__ import annotations

import functools

import numpy as np

from ....core.method import Row
from ...config import CONFIG, RolloutConfig
from ...grid.method import solve_coarse_grid, supports_grid
from ...hjb.candidate import Candidate
from ...hjb.network import average_weights
from ...hjb.ridges import find_ridge_directions
from ...model.types import States
from ...simulation.user_policy import BatchPolicy
from ...verification.error_estimation import ROLLOUT_BATCH_SIZE, ErrorEstimate, EstimationResult
from ...verification.rollouts import PathValues, Rollouts
from ..evaluation import collocation, sizing
from ..evaluation.training import CollocationTrainer, TrainingState
from .run import NeuralRun
from .state import DefaultState, Iterate, RunRecord


class CollocationPhase:
    """`initial_policy`, if there is one, is evaluated before the first greedy step."""

    def __init__(self, run: NeuralRun[DefaultState], initial_policy: BatchPolicy | None) -> None:
        self.run, self.problem, self.scales = run, run.problem, run.problem.scales
        self.config, self.initial_policy = CONFIG.collocation, initial_policy
        self.trainer = CollocationTrainer(run.problem, run.tolerance)
        rate = self.config.growth_rate_factor * self.scales.growth_rate - run.problem.discount_rate
        self.initial_inverse_step = max(rate, self.scales.characteristic_rate)

    def create_iterate(self, rng: np.random.Generator, level: int = 0) -> Iterate:
        """A network with a constant value."""
        dimension, scales = self.problem.dimension, self.scales
        variation = scales.estimate_value_variation(scales.characteristic_rate)
        iterate = self.run.create_iterate(sizing.get_layer_widths(dimension, level), variation, rng)
        if dimension <= CONFIG.max_deep_state_count:
            return iterate
        network = self.run.create_candidate(iterate).network
        weights = network.align_first_layer(iterate.weights, find_ridge_directions(scales))
        return iterate._replace(weights=weights)

    def create_training_state(self, iterate: Iterate) -> TrainingState:
        diffusion = self.config.exploration_diffusion / self.scales.characteristic_rate
        rho = self.initial_inverse_step
        return TrainingState(
            pool=self.scales.sampled_states,
            inverse_pseudo_time_step=rho,
            min_inverse_pseudo_time_step=self.config.min_inverse_step_decay * rho,
            exploration_diffusion=diffusion * self.scales.is_survival_problem,
            level=sizing.find_level(self.problem, iterate.weights) or 0,
        )

    def start_phase(
        self, state: DefaultState, is_warm: bool, rng: np.random.Generator
    ) -> DefaultState:
        problem, candidate = self.problem, self.run.create_candidate(state.iterate)
        starts = problem.space.sample_states(problem.region, ROLLOUT_BATCH_SIZE, rng)
        config = RolloutConfig(CONFIG.sampling.initial_segment_count)
        rollouts = self.run.estimator.simulate_rollouts(candidate, starts, rng, config)
        pool = collocation.sample_visited_states(problem, rollouts, self.initial_inverse_step, rng)
        if self.trainer.has_absorption:
            pool = np.vstack([pool, collocation.sample_surroundings(problem, len(pool), rng)])
        is_frozen = not is_warm and sizing.should_start_frozen(problem)
        is_frozen |= sizing.is_too_large(state.iterate.weights)
        training = state.collocation._replace(
            pool=pool, is_frozen=is_frozen, is_untrained=not is_warm
        )
        return state._replace(collocation=training)

    def run_iteration(
        self, state: DefaultState, rng: np.random.Generator
    ) -> tuple[DefaultState, Row | None]:
        """Take several steps of policy iteration, estimate the error, and adapt the training."""
        run, config, previous = self.run, self.config, state.record
        candidate, training = run.create_candidate(state.iterate), state.collocation
        if training.is_untrained:
            candidate, training = self._evaluate_initial_policy(candidate, training, rng)
        history, extra_steps = [], config.step_count_increment * previous.iteration_count
        for _ in range(min(config.initial_step_count + extra_steps, config.step_count)):
            candidate, training = self.trainer.evaluate_policy(candidate, training, rng)
            history.append(candidate.weights)
        if previous.latest_estimate.value_error < np.inf:
            mean = candidate.replace_weights(average_weights(history[len(history) // 2 :]))
            candidate = self._select_average(candidate, mean, training.pool, rng)

        half_rho = training.inverse_pseudo_time_step / 2
        longer_step = training._replace(inverse_pseudo_time_step=half_rho)
        reference, _ = self.trainer.evaluate_policy(candidate, longer_step, rng)
        estimate = functools.partial(run.estimator.estimate_error, reference, rng)
        record, result, row = run.record_iteration(state, candidate, estimate, training.residual)
        run.require_defined(record, result)

        training = self._adapt_training(
            training, record, previous.latest_estimate, result.path_errors
        )
        pool = self._sample_pool(candidate, training, record, result, rng)
        iterate = state.iterate._replace(weights=candidate.weights)
        if not self.scales.is_survival_problem and record.latest_estimate.value_error < np.inf:
            iterate = iterate.rescale_output(record.latest_estimate.value_std)
        training = training._replace(pool=pool, is_untrained=False)
        state = state._replace(iterate=iterate, record=record, collocation=training)
        return self._select_next_state(state, rng), row

    def _select_next_state(self, state: DefaultState, rng: np.random.Generator) -> DefaultState:
        """Continue, restart from a grid, widen the network, or end."""
        run, config, record, training = self.run, self.config, state.record, state.collocation
        is_stagnant = record.stagnation_count >= config.max_stagnant_iterations
        if run.meets_margin(record) or (is_stagnant and record.is_divergent):
            return state._replace(is_done=True)
        error = run.compute_shape_error(record.best_estimate)
        if not training.is_frozen and sizing.is_too_large(state.iterate.weights):
            # Only the last layers of such a network can be solved for.
            if (
                error > config.max_unfrozen_error * run.tolerance
                or record.stagnation_count >= config.max_stagnant_unfrozen_iterations
            ):
                return state._replace(is_done=True)
            return state._replace(collocation=training._replace(is_frozen=True))
        error_ratio = error / max(config.large_error, config.large_error_factor * run.tolerance)
        if (
            supports_grid(self.problem)
            and not training.has_restarted
            and record.divergence_count <= config.max_restart_divergence_count
            and record.stagnation_count >= config.min_restart_stagnation_count
            and error_ratio > (1 if is_stagnant else config.early_restart_factor)
        ):
            return self._restart_from_grid(state, rng)
        if not is_stagnant:
            return state
        level = training.level + 1
        if level == CONFIG.network_size.level_count or error_ratio > 1 or run.has_converged(record):
            return state._replace(is_done=True)
        network = run.create_candidate(state.iterate).network
        widths = sizing.get_layer_widths(self.problem.dimension, level)
        weights = network.widen_weights(state.iterate.weights, widths, rng)
        return state._replace(
            iterate=state.iterate._replace(weights=weights),
            record=record._replace(stagnation_count=0),
            collocation=training._replace(level=level, is_frozen=sizing.is_too_large(weights)),
        )

    def _restart_from_grid(self, state: DefaultState, rng: np.random.Generator) -> DefaultState:
        """Fit a new network to a coarse grid's value.

        A kink between two basins should move as pseudo-time passes, but the fit can fix it in the
        wrong position. A grid cannot.
        """
        problem, grid_value = self.problem, solve_coarse_grid(self.problem)
        training = state.collocation._replace(has_restarted=True)
        if grid_value is None:
            return state._replace(collocation=training)
        iterate = self.create_iterate(rng, training.level)
        candidate, damping = self.run.create_candidate(iterate), CONFIG.gauss_newton.initial_damping
        # The grid also finds gains beyond open boundaries, which no path would otherwise reach.
        pool_size = CONFIG.sampling.pool_size
        pool = collocation.sample_surroundings(problem, pool_size, rng, exceed_ranges=True)
        training = training._replace(pool=pool, is_frozen=False, damping=damping)
        for _ in range(2 * self.config.step_count):
            candidate, training = self.trainer.fit_values(candidate, training, grid_value, rng)
        return state._replace(
            iterate=iterate._replace(weights=candidate.weights),
            record=state.record.reset_progress(),
            collocation=training._replace(
                inverse_pseudo_time_step=self.scales.characteristic_rate, damping=damping
            ),
        )

    def _evaluate_initial_policy(
        self, candidate: Candidate, training: TrainingState, rng: np.random.Generator
    ) -> tuple[Candidate, TrainingState]:
        """The user's policy or, if the greedy step at v = 0 is unbounded, that of least motion."""
        problem, policy = self.problem, self.initial_policy
        if policy is None:
            if not candidate.improve_policy(self.scales.sampled_states).unbounded_action.any():
                return candidate, training
            policy = self.trainer.compute_min_motion_actions
        pool = collocation.sample_surroundings(problem, CONFIG.sampling.pool_size, rng)
        training = training._replace(pool=pool, min_inverse_pseudo_time_step=problem.discount_rate)
        for _ in range(self.config.step_count):
            candidate, training = self.trainer.evaluate_policy(
                candidate, training, rng, policy=policy
            )
        rho = max(training.inverse_pseudo_time_step, self.scales.characteristic_rate)
        return candidate, training._replace(inverse_pseudo_time_step=rho)

    def _select_average(
        self, last: Candidate, mean: Candidate, pool: States, rng: np.random.Generator
    ) -> Candidate:
        """`mean`, unless its residual is clearly larger, as while the weights still converge."""
        y, _ = collocation.sample_points(self.problem, pool, last.batch_size, rng)

        def compute_mean_residual(candidate: Candidate) -> float:
            equations = candidate.improve_policy(y).equations
            weights = collocation.compute_point_weights(self.problem, equations)
            residuals = weights * candidate.compute_residuals(equations)
            return float(np.abs(np.nan_to_num(residuals)).mean())

        max_residual = self.config.averaging_slack * compute_mean_residual(last)
        return mean if compute_mean_residual(mean) < max_residual else last

    def _adapt_training(
        self,
        training: TrainingState,
        record: RunRecord,
        previous_estimate: ErrorEstimate,
        path_errors: PathValues,
    ) -> TrainingState:
        """Lower ρ and the exploration diffusion, and unfreeze layers when progress slows."""
        config, errors = self.config, np.nan_to_num(path_errors)
        max_rho = config.max_absorbing_adaptive_inverse_step
        if not self.trainer.has_absorption:
            max_rho, errors = config.max_adaptive_inverse_step, errors - np.median(errors)
        # Errors far larger than the residual lie in slow modes, which a large ρ would delay.
        error = np.quantile(np.abs(errors), config.error_quantile)
        min_rho = min(
            max_rho * self.scales.characteristic_rate,
            config.adaptive_inverse_step_factor * training.residual / (error + 1e-300),
        )
        decay = config.min_inverse_step_decay ** (record.iteration_count + 1)
        min_rho = max(min_rho, self.initial_inverse_step * decay)
        if training.is_frozen and sizing.is_linear_quadratic(self.problem):
            min_rho = 0.0

        # The exploration diffusion makes the policy robust, so it decreases only as far as the
        # tolerance requires, and while it changes the equation more than the fit's residual does.
        effect_ratio = training.exploration_effect / (2 * training.residual + 1e-300)
        is_stagnant = record.stagnation_count > config.max_stagnant_exploration_iterations
        target_error = CONFIG.termination.margin * self.run.tolerance
        error_ratio = record.best_estimate.relative_value_error / target_error
        excess = float(np.clip(min(max(effect_ratio, 2.0 * is_stagnant), error_ratio), 1, 100))
        is_slow = record.latest_estimate.value_error > previous_estimate.value_error / 2
        return training._replace(
            min_inverse_pseudo_time_step=float(min_rho),
            exploration_diffusion=excess**-0.5 * training.exploration_diffusion,
            is_frozen=training.is_frozen and not is_slow,
        )

    def _sample_pool(
        self,
        candidate: Candidate,
        training: TrainingState,
        record: RunRecord,
        result: EstimationResult,
        rng: np.random.Generator,
    ) -> States:
        """States that the policy visits from the region and, if there are boundaries, around it."""
        problem, rho = self.problem, training.inverse_pseudo_time_step / 2
        samples = [
            collocation.sample_visited_states(problem, result.rollouts, rho, rng),
            collocation.sample_high_error_states(problem, result.rollouts, result.path_errors, rng),
        ]

        def simulate_rollouts(starts: States, segment_count: int) -> Rollouts:
            config = RolloutConfig(segment_count)
            return self.run.estimator.simulate_rollouts(candidate, starts, rng, config)

        if problem.space.has_boundary.any():
            # Escaping paths take much of the network's capacity, so the first iterations omit them.
            is_late = record.iteration_count >= CONFIG.sampling.first_escape_iteration
            samples += collocation.sample_exterior_paths(
                problem, simulate_rollouts, rho, is_late and not training.is_frozen, rng
            )
        return np.vstack(samples)
