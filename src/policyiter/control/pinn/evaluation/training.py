"""Policy evaluation with a look-ahead of zero: Gauss-Newton steps of pseudo-time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....numerics.types import Matrix
from ...config import CONFIG
from ...hjb.candidate import Candidate
from ...hjb.equations import MAX_NOISE_COLUMNS, LinearEquations, PolicyImprovement
from ...hjb.network import Weights
from ...model.greedy import compute_min_motion_actions
from ...model.types import Actions, States, Values
from ...problem.problem import ControlProblem
from ...simulation.user_policy import BatchPolicy
from . import collocation, sizing
from .fitting import LeastSquares, build_least_squares
from .newton import take_gauss_newton_step


class TrainingState(NamedTuple):
    """The settings that collocation adapts during training, and its latest statistics.

    Attributes:
        pool: states from which collocation points are drawn.
        inverse_pseudo_time_step: ρ. Steps of pseudo-time follow the finite-horizon values, which
            converge to the correct one of the equation's many solutions.
        min_inverse_pseudo_time_step: ρ stays positive, since it weights the residuals by their
            effect on v.
        exploration_diffusion: the correlation time of random actions that perturb the state during
            training. In a survival problem, the value is otherwise too flat to determine actions.
        is_frozen: whether the hidden layers are fixed.
        level: of the network's size.
        exploration_effect: the mean absolute change of the residual by the exploration terms.
        has_restarted: whether the run has restarted from a grid.
        is_untrained: whether the network is still constant.
    """

    pool: States
    inverse_pseudo_time_step: float
    min_inverse_pseudo_time_step: float
    exploration_diffusion: float
    is_frozen: bool = False
    level: int = 0
    damping: float = CONFIG.gauss_newton.initial_damping
    residual: float = math.inf
    exploration_effect: float = 0.0
    has_restarted: bool = False
    is_untrained: bool = False


class CollocationTrainer:
    def __init__(self, problem: ControlProblem, tolerance: float) -> None:
        self.problem = problem
        self.dtype = np.dtype("float32" if tolerance >= CONFIG.min_float32_tolerance else "float64")
        self.has_absorption = bool(problem.space.is_absorbing.any())

    def evaluate_policy(
        self,
        candidate: Candidate,
        state: TrainingState,
        rng: np.random.Generator,
        *,
        policy: Candidate | BatchPolicy | None = None,
        violation_weight: float = 1.0,
    ) -> tuple[Candidate, TrainingState]:
        """One Gauss-Newton step on (λ + ρ)v − 𝓛v = reward + ρ·v_previous, at new points.

        𝓛 and the reward are those of `policy`, by default the greedy policy of `candidate`.
        """
        problem, space = self.problem, self.problem.space
        y, normals = collocation.sample_points(problem, state.pool, candidate.batch_size, rng)
        improvement = self._build_equations(candidate, policy, y, normals)
        equations, exploration_effect = self._add_exploration(
            candidate, improvement, state.exploration_diffusion, normals, rng
        )
        lower, upper = ~space.is_confining
        is_boundary_condition = (((normals < 0) & lower) | ((normals > 0) & upper)).any(1)
        rho = state.inverse_pseudo_time_step * ~is_boundary_condition
        implicit_step = equations._replace(
            source=equations.source + rho * improvement.value,
            value_weights=equations.value_weights - rho[:, None] * space.get_combination_mask(y),
        )
        # Without absorption, a constant added to v changes no policy, and is solved for with ρ = 0.
        offset_response = (implicit_step if self.has_absorption else equations).value_weights.sum(1)
        weights = collocation.compute_point_weights(problem, improvement.equations)
        fit, mean_residual = build_least_squares(
            candidate, implicit_step, weights, offset_response, rng, violation_weight
        )

        matrices, residuals, state = self._update_matrices(fit, candidate, state)
        updated = candidate.replace_weights(candidate.weights._replace(matrices=matrices))
        scale = candidate.network.output_scale
        if not self.has_absorption:
            change = updated.compute_value(y) - improvement.value
            residuals = (
                residuals - rho / problem.discount_rate * fit.offset_response * change / scale
            )
        offset = candidate.weights.offset + scale * fit.solve_offset(residuals)
        if not all(np.isfinite(array).all() for array in (*matrices, offset)):
            return candidate, state

        decayed = CONFIG.collocation.inverse_step_decay * state.inverse_pseudo_time_step
        return updated.replace_weights(Weights(matrices, offset)), state._replace(
            inverse_pseudo_time_step=max(decayed, state.min_inverse_pseudo_time_step),
            residual=mean_residual,
            exploration_effect=exploration_effect,
        )

    def fit_values(
        self,
        candidate: Candidate,
        state: TrainingState,
        target: Callable[[States], Values],
        rng: np.random.Generator,
    ) -> tuple[Candidate, TrainingState]:
        """One Gauss-Newton step on v(y) = `target(y)`."""
        problem = self.problem
        y, _ = collocation.sample_points(problem, state.pool, candidate.batch_size, rng)
        equations = LinearEquations.create_zeros(problem.model, candidate.weights, y)._replace(
            source=-target(y), value_weights=problem.space.get_combination_mask(y)
        )
        weights = collocation.compute_point_weights(problem, equations)
        fit, _ = build_least_squares(candidate, equations, weights, np.ones(len(y)), rng)
        matrices, residuals, state = self._update_matrices(fit, candidate, state)
        shift = candidate.network.output_scale * fit.solve_offset(residuals)
        return candidate.replace_weights(Weights(matrices, candidate.weights.offset + shift)), state

    def compute_min_motion_actions(self, y: States) -> Actions:
        problem = self.problem
        return np.asarray(compute_min_motion_actions(problem.model, problem.scales.length, y))

    def _update_matrices(
        self, fit: LeastSquares, candidate: Candidate, state: TrainingState
    ) -> tuple[list[Matrix], Values, TrainingState]:
        """The next matrices, their residuals, and the state with the next damping."""
        matrices = candidate.weights.matrices
        is_frozen = state.is_frozen or sizing.is_too_large(candidate.weights)
        matrices, residuals, damping = take_gauss_newton_step(
            fit, matrices, state.damping, self.dtype, frozen_count=(len(matrices) - 2) * is_frozen
        )
        factor = CONFIG.collocation.exploration_damping * state.exploration_diffusion
        damping = max(damping, factor * self.problem.scales.characteristic_rate)
        return matrices, residuals, state._replace(damping=damping)

    def _build_equations(
        self,
        candidate: Candidate,
        policy: Candidate | BatchPolicy | None,
        y: States,
        normals: States,
    ) -> PolicyImprovement:
        if isinstance(policy, Candidate):
            return policy.improve_policy(y, normals)._replace(value=candidate.compute_value(y))
        improvement = candidate.improve_policy(y, normals, None if policy is None else policy(y))
        if not improvement.unbounded_action.any():
            return improvement
        # Where the greedy step is unbounded, evaluating a minimum-motion action restores the shape
        # of the value.
        fallback = self.compute_min_motion_actions(y)
        actions = np.where(improvement.unbounded_action[:, None], fallback, improvement.action)
        return candidate.improve_policy(y, normals, actions)

    def _add_exploration(
        self,
        candidate: Candidate,
        improvement: PolicyImprovement,
        diffusion: float,
        normals: States,
        rng: np.random.Generator,
    ) -> tuple[LinearEquations, float]:
        """The equations with a noise column along the actuated directions, and its mean effect.

        A small penalty near the absorbing boundaries breaks ties between actions that are all safe.
        """
        equations, config = improvement.equations, CONFIG.collocation
        if not diffusion:
            return equations, 0.0
        scales, is_interior = self.problem.scales, ~normals.any(1)
        signs = rng.choice([-1, 1], (len(normals), len(scales.drift_covariance_factor)))
        direction = signs @ scales.drift_covariance_factor
        noise = equations.sketch_noise(MAX_NOISE_COLUMNS, rng)
        weight = config.boundary_penalty * scales.survival_reward_rate * scales.characteristic_rate
        penalty = weight * self._compute_boundary_proximity(equations.y)

        def perturb_equations(diffusion: float | Values) -> LinearEquations:
            local = diffusion * is_interior
            column = np.sqrt(local)[:, None] * direction
            return equations._replace(
                noise=np.concatenate([noise, column[..., None]], -1),
                source=equations.source - local * penalty,
            )

        before, after = (candidate.compute_residuals(perturb_equations(d)) for d in (0, diffusion))
        effect = float(np.abs(after - before)[np.isfinite(after - before)].sum() / len(before))
        return perturb_equations(self._localize_diffusion(diffusion, improvement.value)), effect

    def _localize_diffusion(self, diffusion: float, values: Values) -> float | Values:
        """`diffusion`, raised toward its initial level at the states where survival is certain.

        There the value is flat, so these terms alone determine the action. They vanish where the
        value falls below its plateau, which limits the bias that they cause.
        """
        scales, config = self.problem.scales, CONFIG.collocation
        if not scales.survival_reward_rate:
            return diffusion
        deficit = np.maximum(np.quantile(values, 0.9) - values, 0)
        deficit *= self.problem.discount_rate / scales.survival_reward_rate
        initial = config.exploration_diffusion / scales.characteristic_rate
        return np.fmax(diffusion, initial * np.exp(-deficit / config.plateau_deficit))

    def _compute_boundary_proximity(self, y: States) -> Values:
        """0 in the middle of the ranges, rising to about 1 halfway to each absorbing boundary."""
        space = self.problem.space
        distances = np.abs(y[:, None] - space.boundaries)[:, space.is_absorbing]
        widths = np.broadcast_to(space.widths, space.is_absorbing.shape)[space.is_absorbing]
        return np.tanh(np.maximum(2 - 4 * distances / widths, 0) ** 2).sum(1)
