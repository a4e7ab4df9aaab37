"""The iterations of the default solver with a positive look-ahead.

Training runs in cycles of growing length. The learning rate of each decays to zero, and the error
is estimated at its end.
"""

from __future__ import annotations

import numpy as np
from jaxtyping import Float

from ....core.method import Row
from ...config import CONFIG
from ...hjb.candidate import Candidate
from ...hjb.network import Weights
from ...verification.error_estimation import EstimationResult
from ...verification.rollout_estimator import RolloutEstimator
from ..evaluation.multistep import MultistepTrainer
from .run import NeuralRun
from .state import DefaultState, Iterate, RunRecord, Schedule


class MultistepPhase:
    def __init__(self, run: NeuralRun[DefaultState]) -> None:
        self.run, self.problem = run, run.problem
        self.config = CONFIG.multistep
        self.trainer = MultistepTrainer(run.problem)
        self.estimator = RolloutEstimator(run.estimator, run.tolerance)

    def create_iterate(self, rng: np.random.Generator) -> Iterate:
        """A network with a constant value, and the size that multi-step training needs."""
        problem, scales = self.problem, self.problem.scales
        rate = np.sqrt(scales.characteristic_rate * problem.discount_rate)
        output_scale = 2 * scales.estimate_value_variation(rate)
        widths = self.config.deep_widths
        if problem.dimension > CONFIG.max_deep_state_count:
            widths = (8 * round(self.config.width_factor * problem.dimension**0.5 / 8),) * 2
        return self.run.create_iterate(widths, output_scale, rng, is_residual=True)

    def create_schedule(self, iterate: Iterate, rng: np.random.Generator) -> Schedule:
        """A placeholder with the tree structure of a started schedule, as checkpoints require."""
        empty = Weights([np.zeros((0, 0))] * len(iterate.weights.matrices), 0.0)
        return Schedule(self.trainer.initialize_state(empty, rng.spawn(1)[0]))

    def start_phase(
        self, state: DefaultState, is_warm: bool, rng: np.random.Generator
    ) -> DefaultState:
        training = self.trainer.initialize_state(state.iterate.weights, rng)
        return state._replace(schedule=state.schedule._replace(training=training))

    def run_iteration(
        self, state: DefaultState, rng: np.random.Generator
    ) -> tuple[DefaultState, Row | None]:
        """Train for one block. The last block of a cycle also estimates the error."""
        run, schedule = self.run, state.schedule
        rng = rng.spawn(schedule.block_index + 1)[-1]
        rates = self._compute_learning_rates(schedule.cycle_index)
        candidate, training = self.trainer.train_network(
            run.create_candidate(state.iterate), schedule.training, rates[schedule.block_index], rng
        )
        schedule = schedule._replace(training=training, block_index=schedule.block_index + 1)
        record, row, is_done = state.record, None, False
        if schedule.block_index == len(rates):

            def estimate_error(candidate: Candidate, thorough: bool) -> EstimationResult:
                return self.estimator.estimate_error(candidate, rng, thorough)

            record, result, row = run.record_iteration(
                state, candidate, estimate_error, training.residual
            )
            run.require_defined(record, result)
            is_done = self._should_stop(record, schedule.cycle_index)
            schedule = schedule._replace(cycle_index=schedule.cycle_index + 1, block_index=0)
        iterate = state.iterate._replace(weights=candidate.weights).rescale_output(
            training.value_range
        )
        return state._replace(
            iterate=iterate, record=record, schedule=schedule, is_done=is_done
        ), row

    def _should_stop(self, record: RunRecord, cycle_index: int) -> bool:
        """Rare states can hold most of the policy gap, so its estimate may be several times too
        small. The first cycles reduce the gap cheaply, and therefore need a wider margin."""
        margins, estimate = self.config.gap_margins, record.best_estimate
        max_gap = margins[min(cycle_index, len(margins) - 1)] * self.run.tolerance
        is_accurate = self.run.meets_margin(record) and estimate.relative_policy_gap <= max_gap
        return is_accurate or record.stagnation_count >= self.config.max_stagnant_cycles

    def _compute_learning_rates(self, cycle_index: int) -> Float[np.ndarray, "block segment"]:
        """A cycle's learning rates, one row for each block: warm-up, constant, linear decay."""
        block_count = self.config.cycle_blocks[min(cycle_index, len(self.config.cycle_blocks) - 1)]
        counts = 1 + np.arange(block_count * self.config.block_size)
        shape = np.minimum(counts / 6, 1.5 * (1.01 - counts / len(counts))).clip(max=1)
        peak = self.config.learning_rate * self.config.learning_rate_decay**cycle_index
        return peak * shape.reshape(block_count, -1)
