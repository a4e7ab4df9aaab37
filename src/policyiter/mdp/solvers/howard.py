"""Howard's policy iteration. It terminates on a proved bound, so ties cannot make it cycle."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.method import Method, Row, Run
from ...core.problem import ProblemInput
from ...core.progress import compute_digit_fraction
from ...core.report import Report, Status
from ..backends import select_backend
from ..backends.base import Iterate
from ..backends.dense import MAX_DIRECT_STATES
from ..bounds import Bounds, compute_bounds, compute_precise_action_values
from ..model.matrices import EPSILON, compute_row_maxima
from ..model.model import MDP, require_mdp
from ..solution import DEFAULT_TOLERANCE, MDPSolution, build_greedy_solution, convert_initial_policy

if TYPE_CHECKING:
    from ..types import DeterministicPolicy

MAX_STAGNANT_ITERATIONS = 30


@dataclasses.dataclass(frozen=True)
class Howard(Method):
    """Policy iteration for an `MDP`. It returns the optimum with proved bounds, or raises.

    Each iteration evaluates the policy, v = r_π + γP_π v, and then improves it,
    π(s) = argmax_a (r + γPv)(s, a). For large models the evaluation is inexact.
    """

    def prepare(
        self, problem: ProblemInput, *, seed: int, tolerance: float | None, initial: object
    ) -> Run:
        return HowardRun(require_mdp(problem, "Howard"), tolerance or DEFAULT_TOLERANCE, initial)


class HowardState(NamedTuple):
    iterate: Iterate
    bounds: Bounds
    changed_fraction: float = 1.0  # of the states, whose action the last iteration changed
    min_width: float = math.inf  # of the bounds so far
    max_mean_value: float = -math.inf  # so far
    stagnation_count: int = 0  # iterations since either of those two improved
    iteration_count: int = 0


class HowardRun(Run[HowardState]):
    tolerance: float

    def __init__(self, mdp: MDP, tolerance: float, initial: object = None) -> None:
        self.mdp, self.tolerance = mdp, tolerance
        self.backend = select_backend(mdp)
        self.initial_values = self.initial_policy = None
        if isinstance(initial, MDPSolution):
            self.initial_values = initial.align_values(mdp)
        elif initial is not None:
            self.initial_policy = convert_initial_policy(mdp, initial)

    def create_state(self) -> HowardState:
        mdp, backend = self.mdp, self.backend
        iterate = Iterate(np.zeros(mdp.n_states), 0.0, mdp.rewards.argmax(axis=1))
        if mdp.reward_norm > 0 and self.initial_values is not None:
            iterate = iterate._replace(values=self.initial_values).center_values(mdp.discount)
        elif mdp.reward_norm > 0 and self.initial_policy is not None:
            iterate = iterate._replace(policy=self.initial_policy)
            rewards = backend.rewards.take(backend.pair_offsets + iterate.policy)
            iterate = backend.evaluate_policy(iterate, rewards, 1e-3 * float(np.ptp(rewards)))
        else:
            rewards = backend.rewards.take(backend.pair_offsets + iterate.policy)
            if mdp.n_states > MAX_DIRECT_STATES:
                return HowardState(iterate, compute_bounds(mdp, iterate.values, rewards))
            # In a small model, another backup costs much less than the solve that it often saves.
            iterate = Iterate(rewards, 0.0, iterate.policy)
        return HowardState(*self._improve_policy(iterate))

    def run_step(self, state: HowardState) -> tuple[HowardState, Row]:
        residual = state.bounds.backup_values - state.iterate.values
        target_span = self._compute_target_span(state)
        iterate = self.backend.evaluate_policy(state.iterate, residual, target_span)
        iterate, bounds = self._improve_policy(iterate)

        state_count, width = self.mdp.n_states, bounds.width
        changed_count = int(np.count_nonzero(iterate.policy != state.iterate.policy))
        mean_value = float(iterate.values.sum()) / state_count
        mean_value += iterate.gain / (1 - self.mdp.discount)
        if width <= 2 * bounds.rounding_width:  # Rounding dominates, so stop within 3 iterations.
            stagnation_count = state.stagnation_count + MAX_STAGNANT_ITERATIONS // 3
        elif width < state.min_width or mean_value > state.max_mean_value + bounds.rounding_width:
            stagnation_count = 0
        else:
            stagnation_count = state.stagnation_count + 1
        next_state = HowardState(
            iterate,
            bounds,
            changed_count / state_count,
            min(width, state.min_width),
            max(mean_value, state.max_mean_value),
            stagnation_count,
            state.iteration_count + 1,
        )
        return next_state, {"policy_gap": bounds.policy_gap, "changed": changed_count}

    def is_done(self, state: HowardState) -> bool:
        return state.iteration_count > 0 and (
            state.bounds.policy_gap <= self.tolerance
            or state.stagnation_count >= MAX_STAGNANT_ITERATIONS
        )

    def run_to_completion(self) -> HowardState:
        """Run to termination without the driver, as a subroutine of another method."""
        state = self.create_state()
        while not self.is_done(state):
            state, _ = self.run_step(state)
        return state

    def compute_final_bounds(self, state: HowardState) -> tuple[DeterministicPolicy, Bounds]:
        """The policy and its bounds, from an extended-precision backup if the run has stalled."""
        if state.bounds.policy_gap <= self.tolerance or not self.is_done(state):
            return state.iterate.policy, state.bounds
        values = state.iterate.values
        q, rounding_error = compute_precise_action_values(self.mdp, values)
        bounds = compute_bounds(self.mdp, values, compute_row_maxima(q), rounding_error)
        return q.argmax(axis=1), bounds

    def build_solution(self, state: HowardState) -> tuple[MDPSolution, Report]:
        policy, bounds = self.compute_final_bounds(state)
        status: Status = "stalled"
        if bounds.policy_gap <= self.tolerance:
            status, message = "converged", ""
        elif not self.is_done(state):
            status, message = "time_limit", "the time limit was reached"
        elif bounds.width <= 10 * bounds.rounding_width:
            message = f"rounding error prevents tighter bounds at discount={self.mdp.discount}"
        else:
            message = f"there was no progress in {MAX_STAGNANT_ITERATIONS} iterations"
        return build_greedy_solution(self.mdp, policy, bounds, bounds.shift, status, message)

    def get_progress(self, state: HowardState) -> tuple[float, str]:
        gap = state.bounds.policy_gap
        return compute_digit_fraction(gap, self.tolerance), f"policy gap {gap:.1e}"

    def compute_identity(self) -> str:
        return f"Howard {self.mdp.compute_fingerprint()}"

    def _improve_policy(self, iterate: Iterate) -> tuple[Iterate, Bounds]:
        policy, backup_values = self.backend.improve_policy(iterate.values, iterate.policy)
        improved = Iterate(iterate.values, iterate.gain, policy, iterate.fallback_count)
        return improved, compute_bounds(self.mdp, iterate.values, backup_values)

    def _compute_target_span(self, state: HowardState) -> float:
        """The residual span at which evaluation stops. It is larger while the policy changes."""
        value_norm = state.bounds.value_norm
        final_width = max(0.4 * self.tolerance * value_norm, EPSILON * value_norm)
        reduction = min(0.1, state.changed_fraction) * 0.3**state.stagnation_count
        width = reduction * state.bounds.width
        # Close to `final_width`, a few more sweeps cost less than another backup.
        return (width if width > 100 * final_width else final_width) * (1 - self.mdp.discount)


def select_default_method(problem: MDP) -> Howard:
    """The method that `solve` uses for an `MDP` when given none."""
    return Howard()
