"""`PinnPI`: pseudo-time policy iteration for the HJB equation, with a value network.

Each step solves (λ + ρ)v − 𝓛v = reward + ρ·v_previous for the greedy policy of v_previous, either
by collocation (`collocation_phase`) or along simulated paths (`multistep_phase`).
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from ....core.errors import ProblemError, validate_integer, validate_positive
from ....core.method import Method, Row, Run
from ....core.problem import ProblemInput
from ....numerics.runtime.precision import use_float64
from ...config import CONFIG
from ...hjb.network import Weights
from ...hjb.ridges import has_ridge_structure
from ...model.model import STATE_ARGUMENT
from ...problem.problem import ControlProblem, require_control_problem
from ...simulation.user_policy import convert_initial_policy
from ..evaluation import sizing
from ..solution import NetworkSolution
from .collocation_phase import CollocationPhase
from .multistep_phase import MultistepPhase
from .published_run import PublishedRun, Recipe
from .reliable_run import ReliableRun
from .run import NeuralRun
from .state import DefaultState, Iterate, RunRecord


@dataclasses.dataclass(frozen=True)
class PinnPI(Method):
    """Policy iteration for a `ControlProblem`, with a network for the value.

    Attributes:
        reliable: whether to add `lower_bound` (with a cost, `upper_bound`) to the solution.
        recipe: set by `published`.
    """

    reliable: bool = False
    recipe: Recipe | None = None

    @classmethod
    def published(
        cls,
        steps: int = 3000,
        points: int = 64,
        learning_rate: float = 1e-3,
        iterations: int = 1000,
    ) -> PinnPI:
        """The paper's recipe, with the default error estimator. It often raises `NotConverged`.

        The defaults are the paper's for the pendulum and the cartpole. Its linear systems use 200
        steps, 256 points, and a learning rate of 1e-4 (5 states) or 1e-5. It stops when the
        tolerance is met, when the error stops decreasing, or after `iterations`.

        Args:
            steps: the number of Adam steps in each policy evaluation.
            points: the number of new collocation points in each step.
            learning_rate: of Adam.
            iterations: the largest number of policy iterations.
        """
        recipe = Recipe(
            validate_integer("steps", steps),
            validate_integer("points", points),
            validate_positive("learning_rate", learning_rate),
            validate_integer("iterations", iterations),
        )
        return cls(recipe=recipe)

    def prepare(
        self, problem: ProblemInput, *, seed: int, tolerance: float | None, initial: object
    ) -> Run:
        problem = require_control_problem(problem, "PinnPI")
        if self.recipe is None:
            run = DefaultRun(problem, repr(self), seed, tolerance, initial)
            return ReliableRun(run) if self.reliable else run
        if self.reliable:
            raise ProblemError("The published recipe gives no bound. Use PinnPI(reliable=True).")
        return PublishedRun(problem, self.recipe, seed, tolerance, initial)


def select_default_method(problem: ControlProblem) -> PinnPI:
    return PinnPI()


class DefaultRun(NeuralRun[DefaultState]):
    """It begins with the phase that suits the problem, and switches once if that fails."""

    def __init__(
        self,
        problem: ControlProblem,
        settings: str,
        seed: int,
        tolerance: float | None,
        initial: object,
    ) -> None:
        super().__init__(problem, settings, seed, tolerance)
        self.warm_start = self._find_warm_start(initial)
        self.initial_policy = None if self.warm_start else convert_initial_policy(problem, initial)
        self.collocation = CollocationPhase(self, self.initial_policy)
        self.multistep = MultistepPhase(self)

    def select_batch_size(self, weights: Weights) -> int:
        return sizing.select_batch_size(weights)

    def create_state(self) -> DefaultState:
        rng = np.random.default_rng([self.seed])
        with use_float64():
            if self.warm_start:
                uses_lookahead = self.warm_start.is_residual
            else:
                uses_lookahead = self.initial_policy is None and self._prefers_lookahead()
            phase = self._get_phase(uses_lookahead)
            iterate = self.warm_start or phase.create_iterate(rng)
            state = DefaultState(
                iterate,
                RunRecord(iterate),
                self.collocation.create_training_state(iterate),
                self.multistep.create_schedule(iterate, rng),
            )
            return phase.start_phase(state, self.warm_start is not None, rng)

    def run_iteration(
        self, state: DefaultState, rng: np.random.Generator
    ) -> tuple[DefaultState, Row | None]:
        state, row = self._get_phase(state.iterate.is_residual).run_iteration(state, rng)
        if not state.has_switched and self._should_switch(state):
            phase = self._get_phase(not state.iterate.is_residual)
            state = state._replace(
                iterate=phase.create_iterate(rng),
                record=state.record.reset_progress(),
                has_switched=True,
                is_done=False,
            )
            state = phase.start_phase(state, False, rng)
        return state, row

    def _get_phase(self, uses_lookahead: bool) -> CollocationPhase | MultistepPhase:
        return self.multistep if uses_lookahead else self.collocation

    def _should_switch(self, state: DefaultState) -> bool:
        """Whether the other phase could succeed where this one has ended or is slow."""
        record, config = state.record, CONFIG.selection
        if self.has_converged(record):
            return False
        if state.iterate.is_residual:
            return state.is_done and self.problem.dimension <= CONFIG.max_deep_state_count
        error = self.compute_shape_error(record.best_estimate)
        if state.is_done:
            return error > config.min_tolerance and not record.is_divergent and self._can_look_ahead
        is_late = record.iteration_count >= config.max_trial_iterations
        return is_late and error > config.slow_error * self.tolerance and self._suits_lookahead()

    @functools.cached_property
    def _can_look_ahead(self) -> bool:
        """Whether the greedy policy of a constant value is bounded, and so can be simulated.

        Pure survival is excluded: it needs the exploration diffusion, which only collocation has.
        """
        scales, reward = self.problem.scales, self.problem.model.functions.reward
        if scales.is_survival_problem and reward.compute_degree(STATE_ARGUMENT) == 0:
            return False
        if scales.is_action_bounded.all():
            return True
        candidate = self.create_candidate(self.multistep.create_iterate(np.random.default_rng(0)))
        return not candidate.improve_policy(scales.sampled_states).unbounded_action.any()

    def _suits_lookahead(self) -> bool:
        """Whether collocation has no advantage: few states, high precision or a quadratic core."""
        return (
            len(self.problem.space.continuous_axes) >= CONFIG.selection.min_state_count
            and self.tolerance >= CONFIG.selection.min_tolerance
            and not sizing.has_quadratic_core(self.problem)
            and self._can_look_ahead
        )

    def _prefers_lookahead(self) -> bool:
        """Whether a one-step residual is a poor measure of the error, or too costly to fit.

        The error is the residual integrated along paths. The advection ratio is the number of
        lengths that a path travels before discounting, diffusion or damping ends that integral.
        A switching policy chatters, which makes the adjoint of a path inaccurate.
        """
        problem, scales = self.problem, self.problem.scales
        if not self._suits_lookahead():
            return False
        decay_rate = problem.discount_rate + scales.diffusion_rate + scales.contraction_rate
        is_advective = (
            scales.characteristic_rate / decay_rate > CONFIG.selection.min_advection_ratio
        )
        if is_advective and not problem.model.has_switching_policy:
            return True
        return problem.dimension > CONFIG.max_deep_state_count and not has_ridge_structure(scales)

    def _find_warm_start(self, initial: object) -> Iterate | None:
        """An earlier solution's network, if it can be trained further on this problem."""
        if not isinstance(initial, NetworkSolution) or initial.network.is_plain_mlp:
            return None
        layouts = (
            (*space.masks, space.boundaries, space.combination_count)
            for space in (self.problem.space, initial.problem.space)
        )
        if not all(map(np.array_equal, *layouts)):
            return None
        network = initial.network
        if not network.is_residual and sizing.find_level(self.problem, initial.weights) is None:
            return None
        scales = network.center, network.length, network.output_scale
        return Iterate(initial.weights, *scales, network.is_residual)
