"""Policy evaluation with a positive look-ahead: regression on multi-step targets.

Each iteration simulates one segment of every path under the greedy policy, and fits the network to
three forms of the same pseudo-time step: its values, its gradients, and its one-step equation.
"""

from __future__ import annotations

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ....numerics import optimizers
from ....numerics.runtime.compilation import compile_function
from ....numerics.runtime.precision import call_in_float64
from ....numerics.types import Flag, Matrix, NumericArray, Scalar
from ...config import CONFIG
from ...hjb.candidate import Candidate
from ...hjb.network import Network, Weights
from ...model.types import States, Values
from ...problem.problem import ControlProblem
from ...verification.rollouts import RolloutState, StepControl, start_paths
from ...verification.segments import (
    PATH_COUNT,
    STEP_COUNT,
    Segment,
    SegmentSettings,
    sample_segment_noise,
    simulate_segment,
)
from .collocation import compute_remoteness

FitState: TypeAlias = tuple[list[Matrix], list[optimizers.SoapState]]
"""The network's matrices, and the optimizer's state for each."""


class MultistepState(NamedTuple):
    """The paths and the optimizer, with two statistics of the latest segment.

    Attributes:
        residual: the mean absolute residual.
        value_range: of the value near the region. It is the network's next output scale.
    """

    rollout_state: RolloutState
    optimizer: list[optimizers.SoapState]
    residual: float = np.inf
    value_range: float = np.nan


class Targets(NamedTuple):
    """Rows of training data for the network's output u = (v − offset) / output_scale.

    The one-step equation is `source + drift·∇u − rate·u = 0`, divided by the local rate of change.
    """

    y: States
    weight: Values
    value: Values
    gradient: States
    source: Values
    drift: States
    rate: Values

    @classmethod
    def create_zeros(cls, dimension: int) -> Targets:
        vectors = np.zeros((STEP_COUNT * PATH_COUNT, dimension))
        scalars = np.zeros(len(vectors))
        return cls(vectors, scalars, scalars, vectors, scalars, vectors, scalars)


class MultistepTrainer:
    def __init__(self, problem: ControlProblem) -> None:
        self.problem, self.config = problem, CONFIG.multistep
        self.settings = SegmentSettings(
            StepControl.from_scales(problem.scales, self.config.refinement),
            self.config.lookahead_steps,
            self.config.feedback_weight,
        )

    @functools.cached_property
    def actuated_directions(self) -> Float[np.ndarray, "direction state"]:
        """Rows that measure a gradient along the directions in which the actions move the state."""
        scales = self.problem.scales
        norm = np.linalg.norm(scales.drift_covariance_factor / scales.length, 2)
        return scales.drift_covariance_factor / (norm or 1.0)

    def initialize_state(self, weights: Weights, rng: np.random.Generator) -> MultistepState:
        optimizer = list(map(optimizers.initialize_soap, weights.matrices))
        return MultistepState(self._sample_paths(rng), optimizer)

    def train_network(
        self,
        candidate: Candidate,
        state: MultistepState,
        learning_rates: Float[np.ndarray, " segment"],
        rng: np.random.Generator,
    ) -> tuple[Candidate, MultistepState]:
        """One iteration for each learning rate.

        A second thread simulates the next segment during each fit, so targets lag one iteration.
        """
        candidate = candidate.convert_to_float32()
        rollout_state = state.rollout_state
        optimizer = state.optimizer
        matrices = candidate.weights.matrices
        simulation_rng, fit_rng = rng.spawn(2)
        batch_shape = self.config.update_count, self.config.batch_size

        def update_network(targets: Targets, learning_rate: float, update_bases: bool) -> FitState:
            indices = np.resize(fit_rng.permutation(len(targets.y)), batch_shape)
            data = targets, indices, self.actuated_directions, np.float32(learning_rate)
            result = _fit_targets(candidate.network, matrices, optimizer, *data, update_bases)
            return jax.block_until_ready(result)

        with ThreadPoolExecutor(1) as executor:

            def submit_segment(
                rollout_state: RolloutState, offset: Scalar
            ) -> Future[tuple[Targets, RolloutState, Scalar, float]]:
                policy = candidate.replace_weights(Weights(matrices, np.float64(offset)))
                collect = functools.partial(
                    self._collect_targets, policy, rollout_state, simulation_rng
                )
                return executor.submit(call_in_float64, collect)

            pending = submit_segment(rollout_state, candidate.weights.offset)
            if not optimizer[0].adam.step_count:
                # This compiles the fit while the other thread compiles the simulation.
                update_network(Targets.create_zeros(self.problem.dimension), 0.0, False)
            for index, learning_rate in enumerate(learning_rates):
                targets, rollout_state, offset, residual = pending.result()
                if index + 1 < len(learning_rates):
                    pending = submit_segment(rollout_state, offset)
                matrices, optimizer = update_network(
                    targets, learning_rate, index % self.config.basis_interval == 0
                )

        weights = Weights([np.array(matrix, float) for matrix in matrices], offset)
        quantiles = np.quantile(targets.value[targets.weight == targets.weight.max()], [0.15, 0.99])
        value_range = float(candidate.network.output_scale * np.ptp(quantiles))
        state = MultistepState(rollout_state, jax.device_get(optimizer), residual, value_range)
        return candidate.replace_precision(uses_float32=False).replace_weights(weights), state

    def _collect_targets(
        self, candidate: Candidate, rollout_state: RolloutState, rng: np.random.Generator
    ) -> tuple[Targets, RolloutState, Scalar, float]:
        """The targets on the next segment, the paths after it, the offset and the mean residual."""
        problem, network, weights = self.problem, candidate.network, candidate.weights
        noise, zeros = sample_segment_noise(problem.model, rng), np.zeros(rollout_state.y.shape)
        rollout_state, segment = jax.device_get(
            simulate_segment(
                problem.model, network, weights, self.settings, rollout_state, noise, zeros
            )
        )
        path, errors = segment.path, segment.errors
        valid = (path.dt > 0) & np.isfinite(errors.value + segment.residual)
        weight = np.where(valid, compute_remoteness(problem, path.y) ** -2, 0)

        # The constant in v is solved for here. Pseudo-time would need about ρ/λ iterations for it.
        shift = 0.0
        if valid.any():
            ratios = (errors.value / errors.offset_response)[valid]
            importance = (weight * errors.offset_response)[valid]
            shift = np.quantile(ratios, 0.5, weights=importance, method="inverted_cdf")
        residual = segment.residual - problem.discount_rate * shift
        output = path.value - weights.offset
        rate = problem.discount_rate + segment.decay / path.dt
        time_scale = 1 / (rate + np.abs(segment.drift / network.length).max(-1))
        # The one-step equation has a noisy diffusion term, so its weight falls with the noise.
        time_scale /= segment.decay * self.config.lookahead_steps
        source = residual - (segment.drift * path.value_gradient).sum(-1) + rate * output
        columns = (
            (output + errors.value - shift * errors.offset_response) / network.output_scale,
            (path.value_gradient + errors.gradient) / network.output_scale,
            time_scale * source / network.output_scale,
            time_scale[..., None] * segment.drift,
            time_scale * rate,
        )
        rows = np.flatnonzero(valid) if valid.any() else np.zeros(1, int)
        rows = np.resize(rows, STEP_COUNT * PATH_COUNT)
        targets = Targets(
            *(
                np.nan_to_num(column.reshape(valid.size, *column.shape[2:])[rows], copy=False)
                for column in (path.y, weight, *columns)
            )
        )
        mean_residual = float(np.mean(targets.weight * np.abs(np.ravel(residual)[rows])))
        rollout_state = self._restart_paths(rollout_state, segment, rng)
        return targets, rollout_state, weights.offset + shift, mean_residual

    def _restart_paths(
        self, rollout_state: RolloutState, segment: Segment, rng: np.random.Generator
    ) -> RolloutState:
        """Restart most paths. The others continue, so that training follows the occupancy.

        Some restart near the starts with the largest errors, which resolves the value's kinks.
        """
        problem, space, config = self.problem, self.problem.space, self.config
        errors = np.nan_to_num(segment.errors.value[0], posinf=0, neginf=0)
        priority = np.abs(errors - np.median(errors))
        priority = np.minimum(priority, np.quantile(priority, config.priority_quantile))
        priority = priority * (segment.path.time[0] == 0) + 1e-300
        y: States = rng.choice(segment.path.y[0], PATH_COUNT, p=priority / priority.sum())
        y = space.project_states(
            y + config.priority_jitter * problem.scales.length * rng.normal(size=y.shape)
        )
        low, high = space.to_working(np.array([problem.region.low, problem.region.high]))
        prioritized = rng.random(PATH_COUNT) < config.priority_fraction
        prioritized &= ((low <= y) & (y <= high)).all(1)
        restarted = self._sample_paths(rng)
        restarted = restarted._replace(y=np.where(prioritized[:, None], y, restarted.y))
        continues = rollout_state.is_active & (
            rng.random(PATH_COUNT) < config.continuation_probability
        )
        return jax.tree.map(
            lambda old, new: np.where(continues, old.T, new.T).T, rollout_state, restarted
        )

    def _sample_paths(self, rng: np.random.Generator) -> RolloutState:
        problem, start_count = self.problem, PATH_COUNT // 16
        y = np.vstack(
            [
                problem.space.sample_states(problem.region, PATH_COUNT - start_count, rng),
                problem.space.sample_states(problem.start, start_count, rng),
            ]
        )
        return start_paths(problem.model, y, problem.scales.characteristic_rate)


@functools.partial(compile_function, serial=True)
def _fit_targets(
    network: Network,
    matrices: list[Matrix],
    optimizer: list[optimizers.SoapState],
    targets: Targets,
    batch_indices: Int[NumericArray, "update batch"],
    actuated_directions: Float[NumericArray, "direction state"],
    learning_rate: Scalar,
    update_bases: Flag,
) -> FitState:
    """One SOAP step for each row of `batch_indices`."""
    config = CONFIG.multistep

    def compute_loss(matrices: list[Matrix], batch: Targets) -> Scalar:
        def compute_output(y: States) -> Values:
            return network.compute_value(Weights(matrices, 0.0), y) / network.output_scale

        output, pull_back = jax.vjp(compute_output, batch.y)
        (gradient,) = pull_back(jnp.ones_like(output))
        residual = batch.source + (batch.drift * gradient).sum(1) - batch.rate * output
        gradient_error = gradient - batch.gradient
        squares = jnp.stack(
            [
                (config.value_weight * (output - batch.value)) ** 2,
                (config.residual_weight * residual) ** 2,
                ((config.gradient_weight * gradient_error * network.length) ** 2).sum(1),
                ((config.actuated_weight * gradient_error @ actuated_directions.T) ** 2).sum(1),
            ]
        )
        # A pseudo-Huber loss: the targets have heavy tails near the kinks of the value.
        return (batch.weight * jnp.sqrt(squares + config.huber_threshold**2).sum(0)).mean()

    # A step of the quadratic form changes the output in proportion to its feature count.
    factors = [1.0] * len(matrices)
    factors[-2] = min(1.0, 8 / matrices[-2].shape[1])

    def update_weights(
        carry: FitState, indices: Int[NumericArray, " batch"]
    ) -> tuple[FitState, None]:
        gradients = jax.grad(compute_loss)(carry[0], jax.tree.map(lambda a: a[indices], targets))
        matrices, states = [], []
        for matrix, state, gradient, factor in zip(*carry, gradients, factors, strict=True):
            gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
            step, state = optimizers.compute_soap_step(gradient, state, *config.betas)
            matrices.append(matrix - learning_rate * factor * step)
            states.append(state)
        return (matrices, states), None

    (matrices, optimizer), _ = jax.lax.scan(update_weights, (matrices, optimizer), batch_indices)
    return matrices, jax.lax.cond(
        update_bases, lambda: list(map(optimizers.update_soap_bases, optimizer)), lambda: optimizer
    )
