"""Multi-step errors of a value network and of its gradient, along a segment of each path.

With the residual r of v, the look-ahead error e(x) = E ∫ exp(−(λ + ρ)t) r(X_t) dt makes w = v + e
the solution of (λ + ρ)w − 𝓛w = reward + ρv: one step of pseudo-time. With ρ = 0, w is V^π. A
backward pass over the segment gives e and, by the adjoint equation, ∇e at every visited state.
"""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...numerics.runtime.compilation import compile_function
from ...numerics.types import Flag, NumericArray, Scalar, Vector
from ..config import CONFIG
from ..hjb.network import Network, Weights
from ..model.greedy import compute_hamiltonian, linearize_greedy_action, select_greedy_action
from ..model.model import Model
from ..model.state_constraints import get_constraint_normal
from ..model.types import Action, Mask, State, States, Values
from ..simulation.integrator import NoiseSamples
from .rollouts import (
    PathValues,
    Rollouts,
    RolloutState,
    StepControl,
    StepRecord,
    StepStates,
    StepValues,
    step_paths,
)
from .td_errors import (
    compute_first_order_residual,
    compute_td_errors,
    is_continuous_step,
    reduce_noise_variance,
)

STEP_COUNT = 32
PATH_COUNT = 128
GAIN_STRIDE = 4  # steps for each evaluation of the gain


class SegmentSettings(NamedTuple):
    """The numbers that `simulate_segment` takes without compiling again.

    Attributes:
        lookahead_steps: the look-ahead 1 / ρ without noise, in steps. If it is infinite, ρ = 0.
        feedback_weight: the fraction of the policy's own derivative that the adjoint includes.
        backward: whether to run the backward pass. Without it, its results are 0.
    """

    control: StepControl
    lookahead_steps: Scalar
    feedback_weight: Scalar
    backward: Flag = True


class LookaheadErrors(NamedTuple):
    """e, ∇e, and the decrease of e for each unit that is added to v."""

    value: Values
    gradient: States
    offset_response: Values


BackwardInputs: TypeAlias = tuple[
    StepRecord, StepRecord, Values, Values, Float[NumericArray, "*step path noise"]
]
"""The steps, their successors, δ, ρ·dt and the normal samples."""

BackwardCarry: TypeAlias = tuple[LookaheadErrors, States, Flag]
"""The next step's errors and forcing term, and whether there is no next step."""


class Segment(NamedTuple):
    """Arrays over (steps, paths).

    Attributes:
        decay: ρ·dt.
        residual: of the HJB equation, with a one-sample estimate of its diffusion term.
        gain: the increase of the Hamiltonian at ∇v + ∇e from a greedy step, integrated over the
            segment and discounted to time 0, for each path.
        unbounded_time: the discounted time with an unbounded action, for each path.
    """

    path: Rollouts
    drift: StepStates
    decay: StepValues
    residual: StepValues
    td_error: StepValues
    errors: LookaheadErrors
    gain: PathValues
    unbounded_time: PathValues


def sample_segment_noise(model: Model, rng: np.random.Generator) -> NoiseSamples:
    return NoiseSamples.from_generator(model, rng, STEP_COUNT + 1, PATH_COUNT)


@functools.partial(compile_function, serial=True)
def simulate_segment(
    model: Model,
    network: Network,
    weights: Weights,
    settings: SegmentSettings,
    state: RolloutState,
    noise: NoiseSamples,
    final_gradient_error: States,
) -> tuple[RolloutState, Segment]:
    """Advance the paths by `STEP_COUNT` steps. `final_gradient_error` is ∇e at their ends."""
    advance = functools.partial(step_paths, model, network, weights, settings.control)
    noise = reduce_noise_variance(model, noise)

    def take_step(
        states: tuple[RolloutState, RolloutState], noise: NoiseSamples
    ) -> tuple[tuple[RolloutState, RolloutState], StepRecord]:
        state, record = advance(states[1], noise)
        return (states[1], state), record

    # The last step only evaluates the end point, so the paths resume from the state before it.
    (state, _), records = jax.lax.scan(take_step, (state, state), noise)
    steps = jax.tree.map(lambda rows: rows[:-1], records)
    successors = jax.tree.map(lambda rows: rows[1:], records)
    path, td_error = steps.path, compute_td_errors(model, steps, successors)
    weight = jnp.exp(-model.discount_rate * path.time) * path.dt

    # Noise adds variance to the targets, and spreads the residual's effect by itself. So the
    # look-ahead also ends once the noise has moved the state by one length.
    diffused = ((steps.noise_increment / network.length) ** 2).sum(-1)
    is_training = settings.lookahead_steps < jnp.inf
    decay = jnp.where(is_training, 1 / settings.lookahead_steps + diffused, 0)
    bound = jnp.where(is_training, _estimate_value_bound(model, network, steps), jnp.inf)

    def run_backward() -> tuple[LookaheadErrors, PathValues]:
        rows = steps, successors, td_error, decay, noise.normal[:-1]
        final = final_gradient_error
        errors = _accumulate_errors(model, network, weights, settings, rows, final, bound)
        nodes = jax.tree.map(lambda rows: rows[1::GAIN_STRIDE], (steps, errors.gradient, weight))
        gains = jax.vmap(functools.partial(_compute_gains, model, network, weights))(*nodes)
        return errors, GAIN_STRIDE * gains.sum(0)

    def skip_backward() -> tuple[LookaheadErrors, PathValues]:
        return LookaheadErrors(0 * path.dt, jnp.zeros_like(path.y), 0 * path.dt), 0 * path.dt[0]

    errors, gain = jax.lax.cond(settings.backward, run_backward, skip_backward)
    gradient_change = jnp.where(
        is_continuous_step(model, steps, successors)[..., None],
        successors.path.value_gradient - path.value_gradient,
        0,
    )
    diffusion = (gradient_change * steps.noise_increment).sum(-1) / (2 * path.dt)
    residual = compute_first_order_residual(model, steps) + diffusion
    unbounded = jax.vmap(jax.vmap(model.is_action_unbounded))(path.y, steps.action)
    unbounded_time = (weight * unbounded).sum(0)
    return state, Segment(
        path, steps.drift, decay, residual, td_error, errors, gain, unbounded_time
    )


def _estimate_value_bound(model: Model, network: Network, steps: StepRecord) -> Scalar:
    """A value that no visited state exceeds: the best reward forever, or the best exit value.

    Far from its data the network can extrapolate above it, and the greedy policy then diverges in
    that direction. Values near the region are always allowed, so that v's offset has no effect.
    """
    path = steps.path
    distance = jnp.abs(path.y - network.center) * model.space.is_interval
    is_near = (distance < 2 * network.length).all(-1)
    candidates = (
        (steps.reward / model.discount_rate, path.dt > 0),
        (path.exit_value, path.absorbed),
        (path.value, is_near),
    )
    maxima = [jnp.max(values, where=mask, initial=-jnp.inf) for values, mask in candidates]
    return jnp.stack(maxima).max() + CONFIG.multistep.value_bound_margin * network.output_scale


def _accumulate_errors(
    model: Model,
    network: Network,
    weights: Weights,
    settings: SegmentSettings,
    rows: BackwardInputs,
    final_gradient_error: States,
    value_bound: Scalar,
) -> LookaheadErrors:
    """The recursions e = δ + γe' and ∇e = ∇δ + γ(∂y'/∂y)ᵀ∇e', from the last step to the first."""
    space, rate = model.space, model.discount_rate

    evaluate_network = functools.partial(network.compute_values_and_gradient, weights)

    def evaluate_model(
        y: State, costate: State, action: Action, normal: Vector
    ) -> tuple[State, State, Values]:
        terms = model.compute_terms(
            y, linearize_greedy_action(model, y, costate, action, settings.feedback_weight)
        )
        return terms.drift, terms.compute_diffusion_increment(normal), terms.reward

    def step_backward(
        carry: BackwardCarry, row: BackwardInputs
    ) -> tuple[BackwardCarry, LookaheadErrors]:
        next_errors, next_forcing, is_last = carry
        step, successor, td_error, decay, normal = row
        path = step.path
        dt, costate = path.dt[:, None], path.value_gradient
        discount = jnp.exp(-rate * path.dt)
        trace = discount * jnp.exp(-decay) * ~path.absorbed
        continuous = is_continuous_step(model, step, successor)
        continuous = (continuous & ~_is_confined(model, successor.path.y))[:, None]
        # A reflecting boundary sets the normal derivative of the value to zero.
        unreflected = path.reflection == 0
        next_costate = jnp.where(continuous, successor.path.value_gradient * unreflected, costate)
        adjoint = trace[:, None] * next_errors.gradient * unreflected

        _, pull_model = jax.vjp(
            lambda y, costate: jax.vmap(evaluate_model)(y, costate, step.action, normal),
            path.y,
            costate,
        )
        # The forcing term of the costate equation, ∂H/∂y − λ∇v.
        forcing = pull_model((costate, jnp.zeros_like(costate), jnp.ones_like(path.dt)))[0]
        forcing -= rate * costate
        next_forcing = jnp.where(continuous & ~is_last, next_forcing, forcing)
        through_state, through_costate = pull_model(
            (
                dt * adjoint,
                jnp.sqrt(dt) * (adjoint + next_costate - costate),
                jnp.zeros_like(path.dt),
            )
        )
        if model.has_switching_policy:
            by_state, by_costate = _pull_back_switch(model, step, successor, continuous * adjoint)
            through_state, through_costate = through_state + by_state, through_costate + by_costate
        # ∇v' − ∇v contains ∇²v·Δy. The Hessian product replaces that by ∇²v·drift·dt.
        increment = step.drift_increment + step.noise_increment
        defect = jnp.where(
            continuous, dt * (step.drift + successor.drift) / 2 - increment, dt * step.drift
        )
        coupling = dt * space.get_combination_mask(path.y) @ space.regime_generator
        (through_network,) = jax.vjp(evaluate_network, path.y)[1](
            (coupling, through_costate + defect)
        )
        gradient = (
            adjoint
            + through_state
            + through_network
            + dt * (forcing + next_forcing) / 2
            + (next_costate - costate)
        )
        valid = (path.dt > 0) & ~_is_confined(model, path.y)
        error, max_error = td_error + trace * next_errors.value, value_bound - path.value
        gradient = jnp.where((error > max_error)[:, None], -costate, gradient)
        gradient = _clip_gradient(network, gradient, valid)
        errors = LookaheadErrors(
            value=jnp.minimum(error, max_error),
            gradient=gradient,
            offset_response=1 - discount * ~path.absorbed + trace * next_errors.offset_response,
        )
        return (errors, forcing, jnp.array(False)), errors

    zeros = jnp.zeros(len(final_gradient_error))
    final = LookaheadErrors(zeros, final_gradient_error, zeros)
    carry: BackwardCarry = final, final_gradient_error, jnp.array(True)
    return jax.lax.scan(step_backward, carry, rows, reverse=True)[1]


def _pull_back_switch(
    model: Model, step: StepRecord, successor: StepRecord, adjoint: States
) -> tuple[States, States]:
    """The jump of the adjoint at a switch from the action a to a', as cotangents of y and ∇v.

    The switching function s = H(a) − H(a') changes sign within the step, from s to s'. A change δs
    delays the switch by dt·δs / (s − s'), which moves the state by that time × (b(a) − b(a')).
    """

    def evaluate_switch(y: States, costate: States) -> tuple[Values, States]:
        before, after = (jax.vmap(model.compute_terms)(y, s.action) for s in (step, successor))
        drift_change = before.drift - after.drift
        return before.reward - after.reward + (drift_change * costate).sum(1), drift_change

    first, pull_back, drift_change = jax.vjp(
        evaluate_switch, step.path.y, step.path.value_gradient, has_aux=True
    )
    decrease = first - evaluate_switch(successor.path.y, successor.path.value_gradient)[0]
    delay = jnp.where(decrease > 0, CONFIG.multistep.switch_weight * step.path.dt / decrease, 0)
    return pull_back(delay * (drift_change * adjoint).sum(1))


def _is_confined(model: Model, y: States) -> Mask:
    """Whether each state is on a confining boundary, where the costate has a multiplier."""
    return jnp.any(jax.vmap(get_constraint_normal, (None, 0))(model, y), 1)


def _clip_gradient(network: Network, gradient: States, valid: Mask) -> States:
    """`gradient` with a bounded norm; 0 along regime axes, and where it is invalid or undefined."""
    gradient = jnp.where(network.space.is_regime, 0, gradient)
    norm = jnp.linalg.norm(gradient * network.length, axis=1) / network.output_scale
    scaled = gradient * jnp.minimum(1, CONFIG.multistep.max_gradient_error / norm)[:, None]
    return jnp.where((valid & jnp.isfinite(norm))[:, None], scaled, 0)


def _compute_gains(
    model: Model,
    network: Network,
    weights: Weights,
    step: StepRecord,
    gradient_error: States,
    weight: Values,
) -> Values:
    y, costate = step.path.y, step.path.value_gradient + gradient_error
    hessian = network.compute_hessian(weights, y) if model.has_controlled_noise else None
    improved = jax.vmap(functools.partial(select_greedy_action, model))(
        y, costate, hessian, step.action
    )
    evaluate = functools.partial(
        jax.vmap(functools.partial(compute_hamiltonian, model)), y, costate
    )
    gain = evaluate(hessian, improved) - evaluate(hessian, step.action)
    return jnp.where(weight > 0, weight * jnp.maximum(gain, 0), 0)
