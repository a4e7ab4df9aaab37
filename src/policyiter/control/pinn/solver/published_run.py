"""Algorithm 2 of the PINN-PI paper: Adam, uniform points and three plain tanh layers."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import numpy as np

from ....core.method import Row
from ....core.report import Status
from ....numerics.optimizers import AdamState, initialize_adam
from ....numerics.runtime.devices import CHUNK_SIZE, round_batch_size
from ...config import CONFIG
from ...hjb.candidate import Candidate
from ...hjb.network import Network, Weights
from ...problem.problem import ControlProblem
from ...simulation.user_policy import BatchPolicy, convert_initial_policy
from ..evaluation.adam_training import run_adam
from .run import NeuralRun
from .state import Iterate, RunRecord

LAYER_WIDTHS = (100, 100, 100)  # the paper's
BLOCK_STEP_COUNT = CHUNK_SIZE  # Adam steps in one compiled call
MAX_EXACT_NOISE_SIZE = 3  # up to it, the exact gradient costs less than a probe


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The arguments of `PinnPI.published`."""

    steps: int
    points: int
    learning_rate: float
    iterations: int


class PublishedState(NamedTuple):
    iterate: Iterate
    record: RunRecord
    optimizer: list[AdamState]
    is_done: bool = False


class PublishedRun(NeuralRun[PublishedState]):
    is_plain_mlp = True

    def __init__(
        self,
        problem: ControlProblem,
        recipe: Recipe,
        seed: int,
        tolerance: float | None,
        initial: object,
    ) -> None:
        super().__init__(problem, repr(recipe), seed, tolerance)
        self.recipe, self.initial_policy = recipe, convert_initial_policy(problem, initial)

    def select_batch_size(self, weights: Weights) -> int:
        return round_batch_size(2048)

    def create_state(self) -> PublishedState:
        ones, rng = np.ones(self.problem.dimension), np.random.default_rng([self.seed])
        scales = 0 * ones, ones, np.float64(1)
        weights = Network(self.problem.space, True, *scales).initialize_weights(LAYER_WIDTHS, rng)
        iterate, optimizer = Iterate(weights, *scales), list(map(initialize_adam, weights.matrices))
        return PublishedState(iterate, RunRecord(iterate), optimizer)

    def run_iteration(
        self, state: PublishedState, rng: np.random.Generator
    ) -> tuple[PublishedState, Row]:
        policy = None if state.record.iteration_count else self.initial_policy
        candidate, optimizer, residual = self.evaluate_policy(
            self.create_candidate(state.iterate), state.optimizer, self.recipe.steps, rng, policy
        )
        reference, _, _ = self.evaluate_policy(candidate, optimizer, BLOCK_STEP_COUNT, rng)
        estimate_error = functools.partial(self.estimator.estimate_error, reference, rng)
        record, _, row = self.record_iteration(state, candidate, estimate_error, residual)
        is_done = (
            self.meets_margin(record)
            or record.stagnation_count >= CONFIG.collocation.max_stagnant_iterations
            or record.iteration_count >= self.recipe.iterations
        )
        iterate = state.iterate._replace(weights=candidate.weights)
        return PublishedState(iterate, record, optimizer, is_done), row

    def evaluate_policy(
        self,
        candidate: Candidate,
        optimizer: list[AdamState],
        step_count: int,
        rng: np.random.Generator,
        policy: BatchPolicy | None = None,
    ) -> tuple[Candidate, list[AdamState], float]:
        """Minimize the mean of (reward + 𝓛v − λv)² for `policy`, by default the greedy one.

        Also returns the mean absolute residual of the last block of steps.
        """
        problem, recipe, matrices = self.problem, self.recipe, candidate.weights.matrices
        frozen = candidate.replace_precision(uses_float32=True)
        for block in range(math.ceil(step_count / BLOCK_STEP_COUNT)):
            y = problem.space.sample_states(problem.region, recipe.points * BLOCK_STEP_COUNT, rng)
            actions = None if policy is None else policy(y)
            equations, probes = frozen.improve_policy(y, action=actions).equations, None
            if problem.model.noise_size > MAX_EXACT_NOISE_SIZE:
                equations, probes = equations.split_probes(problem.model, 1, rng)
            step_indices = block * BLOCK_STEP_COUNT + np.arange(BLOCK_STEP_COUNT)
            learning_rates = recipe.learning_rate * (step_indices < step_count)
            matrices, optimizer, residuals = jax.device_get(
                run_adam(frozen.network, equations, probes, matrices, optimizer, learning_rates)
            )
        weights = candidate.weights._replace(matrices=matrices)
        return candidate.replace_weights(weights), optimizer, float(residuals.mean())

    def _get_status(self, state: PublishedState) -> tuple[Status, str]:
        status, message = super()._get_status(state)
        if status != "converged" and state.record.iteration_count >= self.recipe.iterations:
            return "stalled", f"it reached the limit iterations={self.recipe.iterations}"
        return status, message
