"""Paths of the greedy policy with adaptive steps, for collocation points and error estimates."""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ...numerics.runtime.compilation import compile_function
from ...numerics.types import NumericArray, Scalar, get_namespace
from ..config import CONFIG
from ..hjb.candidate import Candidate
from ..hjb.equations import select_greedy_actions
from ..hjb.network import Network, Weights
from ..model.model import Model, Terms
from ..model.types import Actions, Mask, RegimeValues, States, Values
from ..problem.scaling import ProblemScales
from ..simulation.integrator import NoiseSamples, take_euler_step

SEGMENT_STEP_COUNT = 48  # in one compiled call of `simulate_rollouts`

PathValues: TypeAlias = Float[NumericArray, " path"]
StepValues: TypeAlias = Float[NumericArray, "step path"]
StepStates: TypeAlias = Float[NumericArray, "step path state"]


class StepControl(NamedTuple):
    """A step lasts 1 / (`refinement` · rate), for a rate that is at least `min_rate`.

    The first step is shorter by `first_step_divisor`, since a path may start on a kink.
    """

    characteristic_rate: Scalar
    refinement: Scalar
    min_rate: Scalar = 0.0
    first_step_divisor: Scalar = 16.0

    @classmethod
    def from_scales(cls, scales: ProblemScales, refinement: float = 1.0) -> StepControl:
        """Steps that also resolve the modes which a path at rest does not excite.

        Without that, the adjoint equation is unstable.
        """
        rate = scales.characteristic_rate
        return cls(rate, refinement, scales.max_rate + 4 * rate, 4.0)


class RolloutState(NamedTuple):
    """The current state of each path. The fields from `drift` on are those of its last step."""

    y: States
    time: Values
    is_active: Mask
    drift: States
    dt: Values
    stiffness: Values
    displacement: Values  # in lengths
    action: Actions


class Rollouts(NamedTuple):
    """The steps of paths, or one step without the first axis. `dt` is 0 after a path has ended."""

    y: StepStates
    time: StepValues
    dt: StepValues
    value: StepValues
    value_gradient: StepStates
    reflection: StepStates
    absorbed: Bool[NumericArray, "step path"]
    exit_value: StepValues


class StepRecord(NamedTuple):
    """One step of each path: the terms of the HJB equation at its start, and its increments."""

    path: Rollouts
    action: Actions
    drift: States
    reward: Values
    regime_values: RegimeValues
    drift_increment: States
    noise_increment: States


def simulate_rollouts(
    candidate: Candidate,
    starts: States,
    control: StepControl,
    rng: np.random.Generator,
    *,
    max_segment_count: int,
    truncation_threshold: float,
) -> Rollouts:
    """Follow the policy until the mean discounted value is below `truncation_threshold`.

    The threshold is relative to the standard deviation of the value over `starts`.
    """
    model, network, weights = candidate.model, candidate.network, candidate.weights
    state = start_paths(model, starts, control.characteristic_rate)
    segments: list[Rollouts] = []
    for _ in range(max_segment_count):
        noise = NoiseSamples.from_generator(model, rng, SEGMENT_STEP_COUNT, len(starts))
        state, segment = jax.device_get(_scan_steps(model, network, weights, state, control, noise))
        segments.append(segment)
        initial = segments[0].value[0]
        magnitude = 1 + np.abs(segment.value[-1] - initial.mean()) / (initial.std() + 1e-300)
        remainder = np.exp(-model.discount_rate * state.time) * magnitude
        absorbed = np.any([segment.absorbed.any(0) for segment in segments], axis=0)
        is_negligible = np.where(absorbed, 0, remainder).mean() < truncation_threshold
        if is_negligible or not segment.dt[-1].any():
            break
    return Rollouts(*map(np.concatenate, zip(*segments, strict=True)))


@functools.partial(compile_function, serial=True)
def _scan_steps(
    model: Model,
    network: Network,
    weights: Weights,
    state: RolloutState,
    control: StepControl,
    noise: NoiseSamples,
) -> tuple[RolloutState, Rollouts]:
    step = functools.partial(step_paths, model, network, weights, control)
    state, records = jax.lax.scan(step, state, noise)
    return state, records.path


def start_paths(model: Model, starts: States, initial_stiffness: Scalar) -> RolloutState:
    xp = get_namespace(starts)
    zeros = xp.zeros(len(starts), starts.dtype)
    action = xp.zeros((len(starts), model.functions.action_size), starts.dtype)
    stiffness = zeros + initial_stiffness
    return RolloutState(starts, zeros, zeros == 0, 0 * starts, zeros, stiffness, zeros, action)


def step_paths(
    model: Model,
    network: Network,
    weights: Weights,
    control: StepControl,
    state: RolloutState,
    noise: NoiseSamples,
) -> tuple[RolloutState, StepRecord]:
    """Advance each path by one step of the greedy policy, with a step size of its own."""
    space, config = model.space, CONFIG.estimation
    characteristic_rate, refinement, min_rate, first_step_divisor = control
    decay_rate = model.discount_rate - float(space.regime_generator.min())
    min_rate = jnp.maximum(min_rate, 10 * decay_rate)
    y, has_started = state.y, state.dt > 0
    regime_values, gradient = network.compute_values_and_gradient(weights, y)
    action = select_greedy_actions(model, network, weights, y, gradient, state.action)
    terms = jax.vmap(model.compute_terms)(y, action)
    distance = jnp.abs(y - network.center) / network.length * space.is_interval
    is_defined = jnp.isfinite(terms.drift + terms.variance).all(1)
    is_active = state.is_active & is_defined & (distance.max(1) < config.max_distance)
    length = network.length * jnp.where(space.is_log, 1, jnp.maximum(1, distance / 2))

    drift_change = terms.drift - state.drift
    secant = jnp.abs(drift_change / length).max(1) / (state.displacement + 1e-300)
    secant = jnp.where(state.displacement > 0, secant, 0)
    stiffness = jnp.maximum(secant, config.stiffness_decay * state.stiffness)
    motion_rates = (
        jnp.abs(terms.drift) / (config.drift_step * length)
        + terms.variance / (config.noise_step * length) ** 2
    )
    # A switching policy appears stiff at every step size, so the rate from stiffness is capped.
    stiff_rate = jnp.minimum(
        2 * stiffness, 2 * refinement * characteristic_rate / config.drift_step
    )
    dt = 1 / (refinement * jnp.maximum(jnp.maximum(motion_rates.max(1), stiff_rate), min_rate))
    max_dt = jnp.where(has_started, 2 * state.dt, dt / first_step_divisor)
    dt = jnp.where(is_active, jnp.minimum(dt, max_dt), 0)

    # The two-step Adams-Bashforth method extrapolates the drift to the middle of the step.
    factor = jnp.where(has_started, jnp.minimum(dt / state.dt, 1) / 2, 0)
    extrapolated = terms._replace(drift=terms.drift + factor[:, None] * drift_change)
    step = jax.vmap(take_euler_step, (None, 0, 0, 0, 0))(model, y, extrapolated, dt, noise)
    next_y = jnp.where(is_active[:, None], step.y, y)
    displacement = (jnp.abs(next_y - y) / length).max(1)
    absorbed = is_active & step.absorbed
    reflection = jnp.where(is_active[:, None], step.reflection, 0)
    exit_value = jnp.where(absorbed, jax.vmap(model.compute_exit_value)(next_y), 0)
    value = (regime_values * space.get_combination_mask(y)).sum(1)
    unit_increment = jax.vmap(Terms.compute_diffusion_increment)(terms, noise.normal)
    record = StepRecord(
        path=Rollouts(y, state.time, dt, value, gradient, reflection, absorbed, exit_value),
        action=action,
        drift=terms.drift,
        reward=terms.reward,
        regime_values=regime_values,
        drift_increment=extrapolated.drift * dt[:, None],
        noise_increment=unit_increment * jnp.sqrt(dt)[:, None],
    )
    position = next_y, state.time + dt, is_active & ~absorbed
    return RolloutState(*position, terms.drift, dt, stiffness, displacement, action), record
