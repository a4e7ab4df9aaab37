"""Simulation of any policy on a control problem, with a zero-order hold."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike

from ...core.errors import ProblemError, validate_integer, validate_positive
from ...core.solution import Solution
from ...core.types import Tree
from ...numerics.runtime.compilation import compile_function, use_jax_settings
from ...numerics.runtime.devices import has_accelerator
from ..model.model import Model
from ..model.sets import Box
from ..model.state_constraints import find_feasible_actions
from ..model.types import Actions, Mask, States, Values
from ..problem.problem import ControlProblem, require_control_problem, validate_box
from .compilable_policy import BatchFunction, CompilablePolicy
from .integrator import NoiseSamples, integrate_constant_action
from .user_policy import UserPolicy, validate_policy, vectorize_policy

MAX_RESULT_SIZE = 2**29  # numbers, which take 4 GiB
NOISE_CHUNK_SIZE = 2**20  # random numbers that are drawn at once
POLICY_BLOCK_SIZE = 1024  # states whose network layers fit in a CPU's cache

PathState: TypeAlias = tuple[States, Mask]
"""The states in working coordinates, and whether each path is absorbed."""

StepOutputs: TypeAlias = tuple[States, Actions, Values]
"""The next states in user coordinates, the actions and the rewards."""

Simulator: TypeAlias = Callable[[States, Mask, float, NoiseSamples], tuple[PathState, StepOutputs]]
"""Takes a `PathState`, `dt` and the noise, and advances one step for each row of the noise."""


class Paths(NamedTuple):
    """Simulated episodes, in the problem's units and sign.

    After absorption, the state is constant and the reward is 0.

    Attributes:
        states: `(paths, steps + 1, d)`.
        actions: `(paths, steps, m)`.
        rewards: `(paths, steps)`: the integral over each step, discounted to the step's start,
            with any exit value.
        returns: `(paths,)`, discounted to time 0.
    """

    states: Float[np.ndarray, "path step+1 state"]
    actions: Float[np.ndarray, "path step action"]
    rewards: Float[np.ndarray, "path step"]
    returns: Float[np.ndarray, " path"]


def simulate(
    problem: ControlProblem,
    policy: Solution | UserPolicy,
    *,
    paths: int,
    horizon: float,
    dt: float,
    start: Box | ArrayLike | None = None,
    seed: int = 0,
) -> Paths:
    """Simulate `policy` in closed loop.

    Args:
        problem: the dynamics and the reward.
        policy: a solution, or a function of one state in JAX or NumPy. Its actions are projected
            onto the feasible ones.
        paths: the number of episodes.
        horizon: the duration of each episode.
        dt: the time for which each action is held.
        start: a point, a `Box`, or one state for each path. By default the problem's.
        seed: the same seed gives every policy the same noise.
    """
    model = require_control_problem(problem, "simulate").model
    paths, dt = validate_integer("paths", paths), validate_positive("dt", dt)
    step_count = count_steps(validate_positive("horizon", horizon), dt)
    if paths * (step_count + 1) * (problem.dimension + problem.action_size + 1) > MAX_RESULT_SIZE:
        raise ProblemError(
            f"{paths:,} paths of {step_count:,} steps would exceed the limit of "
            f"{MAX_RESULT_SIZE:,} numbers. Simulate in several calls with different seeds."
        )
    rng = np.random.default_rng(validate_integer("seed", seed, minimum=0))
    path_state: PathState = _sample_starts(problem, start, paths, rng), np.zeros(paths, bool)
    substep_count = problem.scales.count_substeps(dt)
    noise_size = step_count * paths * substep_count * model.noise_size
    chunk_size = math.ceil(step_count / math.ceil(noise_size / NOISE_CHUNK_SIZE))
    states = np.empty((paths, step_count + 1, problem.dimension))
    actions = np.empty((paths, step_count, problem.action_size))
    rewards = np.empty((paths, step_count))
    states[:, 0] = model.space.to_user(path_state[0])
    with use_jax_settings(float64=True):
        simulator = _create_simulator(problem, policy, states[:4, 0])
        for first in range(0, step_count, chunk_size):
            noise = NoiseSamples.from_generator(model, rng, chunk_size, paths, substep_count)
            path_state, outputs = simulator(*path_state, dt, noise)
            for array, output in zip((states[:, 1:], actions, rewards), outputs, strict=True):
                chunk = np.asarray(output)[: step_count - first]
                array[:, first : first + chunk_size] = chunk.swapaxes(0, 1)
    for path, step in np.argwhere(np.isnan(actions).any(-1) | np.isnan(rewards))[:1]:
        is_action_nan = np.isnan(actions[path, step]).any()
        cause = "policy" if is_action_nan else "problem's drift, noise or reward"
        raise ProblemError(f"The {cause} gives NaN at the state {states[path, step]}.")
    returns = rewards @ np.exp(-problem.discount_rate * dt * np.arange(step_count))
    return Paths(states, actions, rewards, returns)


def simulate_returns(
    problem: ControlProblem,
    policy: Solution | UserPolicy,
    path_count: int,
    dt: float | None,
    horizon: float | None,
    seed: int,
) -> Float[np.ndarray, " path"]:
    """The returns of `simulate`, in batches that limit the memory."""
    dt = get_default_dt(problem) if dt is None else validate_positive("dt", dt)
    horizon = get_default_horizon(problem) if horizon is None else horizon
    horizon = validate_positive("horizon", horizon)
    size = path_count * count_steps(horizon, dt) * (problem.dimension + problem.action_size + 1)
    batch_count = min(path_count, math.ceil(16 * size / MAX_RESULT_SIZE))
    batch_size = math.ceil(path_count / batch_count)
    batches = (
        simulate(problem, policy, paths=batch_size, horizon=horizon, dt=dt, seed=batch_seed)
        for batch_seed in range(seed * batch_count, (seed + 1) * batch_count)
    )
    return np.concatenate([batch.returns for batch in batches])[:path_count]


def get_default_dt(problem: ControlProblem) -> float:
    """A step that approximates continuous time."""
    return 0.04 / problem.scales.max_rate


def get_default_horizon(problem: ControlProblem) -> float:
    """The time at which the discount factor is about 0.001."""
    return 7 / problem.discount_rate


def count_steps(horizon: float, dt: float) -> int:
    return max(1, math.ceil(horizon / dt - 1e-9))


def _create_simulator(problem: ControlProblem, policy: object, examples: States) -> Simulator:
    """The policy is compiled into the loop if that is possible."""
    model = problem.model
    if inspect.ismethod(policy) and isinstance(owner := policy.__self__, Solution):
        policy = owner if policy == owner.policy else policy
    if isinstance(policy, CompilablePolicy):
        return functools.partial(_simulate_steps, model, *policy.compile_policy(problem))
    function = validate_policy(policy)
    host_policy = vectorize_policy(problem, function, examples)

    def trace_policy(_: None, x: Array) -> Array:
        return jax.vmap(lambda x: jnp.asarray(function(x), float).reshape(problem.action_size))(x)

    try:
        # A random or stateful policy fails this comparison, and must be called at every step.
        compiled_actions = compile_function(trace_policy)(None, examples)
        is_compilable = np.allclose(compiled_actions, host_policy(examples), 1e-5, 1e-12)
    except Exception:
        is_compilable = False
    if is_compilable:
        return functools.partial(_simulate_steps, model, trace_policy, None)

    def simulate_on_host(
        y: States, absorbed: Mask, dt: float, noise: NoiseSamples
    ) -> tuple[PathState, StepOutputs]:
        outputs = []
        for normal, uniform in zip(*noise, strict=True):
            actions = host_policy(model.space.to_user(np.asarray(y)))
            row = NoiseSamples(normal[None], uniform[None])
            (y, absorbed), output = _simulate_steps(model, None, actions, y, absorbed, dt, row)
            outputs.append(output)
        return (y, absorbed), jax.tree.map(lambda *rows: np.concatenate(rows), *outputs)

    return simulate_on_host


def _apply_in_blocks(policy: Callable[[Array], Array], x: Array) -> Array:
    block_count = len(x) // POLICY_BLOCK_SIZE
    if block_count < 2 or has_accelerator():
        return policy(x)
    padded = jnp.pad(x, ((0, -len(x) % block_count), (0, 0)), mode="edge")
    actions = jax.lax.map(policy, padded.reshape(block_count, -1, x.shape[1]))
    return actions.reshape(len(padded), -1)[: len(x)]


@functools.partial(compile_function, serial=True, static_argnames="policy")
def _simulate_steps(
    model: Model,
    policy: BatchFunction | None,
    data: Tree,
    y: States,
    absorbed: Mask,
    dt: float,
    noise: NoiseSamples,
) -> tuple[PathState, StepOutputs]:
    """`policy(data, states)` gives the actions. Without a policy, they are `data` itself."""
    integrate = jax.vmap(integrate_constant_action, (None, 0, 0, None, 0))

    def take_step(carry: PathState, noise: NoiseSamples) -> tuple[PathState, StepOutputs]:
        y, absorbed = carry
        x = jnp.asarray(model.space.to_user(y))
        requested = _apply_in_blocks(functools.partial(policy, data), x) if policy else data
        requested = requested.astype(y.dtype)
        action = find_feasible_actions(model, y, requested)
        transition = integrate(model, y, action, dt, noise)
        y = jnp.where(absorbed[:, None], y, transition.y)
        reward = jnp.where(absorbed, 0, model.functions.sign * transition.reward)
        action = jnp.where(jnp.isnan(requested), jnp.nan, action)
        return (y, absorbed | transition.absorbed), (model.space.to_user(y), action, reward)

    return jax.lax.scan(take_step, (y, absorbed), noise)


def _sample_starts(
    problem: ControlProblem, start: object, path_count: int, rng: np.random.Generator
) -> States:
    space = problem.space
    if isinstance(start, list | tuple | np.ndarray | Array) and np.ndim(start) == 2:
        x = np.asarray(start, float)
        if len(x) not in (1, path_count):
            raise ProblemError(f"start has {len(x)} states, but there are {path_count} paths.")
        validate_box("start", Box(x.min(0), x.max(0)), space)
        return space.project_user_states(np.broadcast_to(x, (path_count, space.dimension)))
    box = problem.start if start is None else validate_box("start", start, space)
    return space.project_states(space.sample_states(box, path_count, rng))
