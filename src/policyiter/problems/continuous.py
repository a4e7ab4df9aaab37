"""Built-in control problems: the benchmarks of the PINN-PI paper, and two with exact solutions."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from importlib import resources
from typing import ParamSpec

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..control import Angle, Box, ControlProblem, Finite, Interval
from ..control.model.sets import validate_array
from ..control.model.types import States
from ..control.problem.problem import MAX_STATE_COUNT
from ..core.errors import ProblemError, validate_integer
from ..core.file_format import BuiltInKeys
from ..numerics.types import get_namespace

WARP_AMPLITUDE = 0.5

Arguments = ParamSpec("Arguments")


def register_built_in(
    create_problem: Callable[Arguments, ControlProblem],
) -> Callable[Arguments, ControlProblem]:
    """Record the call, so that `load` can create the problem of a saved solution again.

    The function's name, parameter names and defaults therefore belong to the file format.
    """

    @functools.wraps(create_problem)
    def create_and_record(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ControlProblem:
        problem = create_problem(*args, **kwargs)
        call = {
            BuiltInKeys.NAME: create_problem.__name__,
            BuiltInKeys.POSITIONAL_ARGUMENTS: args,
            BuiltInKeys.KEYWORD_ARGUMENTS: kwargs,
        }
        json_call = json.loads(json.dumps(call, default=lambda array: np.asarray(array).tolist()))
        object.__setattr__(problem, "built_in", json_call)
        return problem

    return create_and_record


@register_built_in
def pendulum(noise: float = 0.1) -> ControlProblem:
    """Swing a pendulum up, with a torque limit below the peak torque of gravity.

    Args:
        noise: the diffusion coefficient of each state variable.
    """
    return ControlProblem(
        drift=lambda x, a: jnp.array([x[1], 15 * jnp.sin(x[0]) + 3 * a[0]]),
        reward=lambda x, a: -(x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * a[0] ** 2),
        noise=noise,
        discount_rate=0.5,
        states=[Angle(name="theta"), Interval(-8, 8, ends="reflect", name="omega")],
        actions=Box([-2], [2]),
        start=Box([-np.pi, -1], [np.pi, 1]),
    )


@register_built_in
def cartpole(continuous: bool = False, noise: float = 0.1) -> ControlProblem:
    """Balance a pole on a cart.

    Args:
        continuous: whether the force is in the interval [−10, 10] N, and not ±10 N.
        noise: the diffusion coefficient of each state variable.
    """
    gravity, total_mass, pole_mass, half_length = 9.8, 1.1, 0.1, 0.5

    def compute_drift(x: Array, a: Array) -> Array:
        sin, cos = jnp.sin(x[2]), jnp.cos(x[2])
        thrust = (a[0] + pole_mass * half_length * x[3] ** 2 * sin) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cos**2 / total_mass)
        angular_acceleration = (gravity * sin - cos * thrust) / inertia
        acceleration = thrust - pole_mass * half_length * angular_acceleration * cos / total_mass
        return jnp.array([x[1], acceleration, x[3], angular_acceleration])

    region = np.array([0.96, 1.2, 0.084, 1.2])
    return ControlProblem(
        drift=compute_drift,
        reward=lambda x, a: 1.0,
        noise=noise,
        discount_rate=0.5,
        states=[
            Interval(-2.4, 2.4, ends="absorb", name="position"),
            Interval(-3, 3, name="velocity"),
            Interval(-0.2095, 0.2095, ends="absorb", name="angle"),
            Interval(-3, 3, name="angular_velocity"),
        ],
        actions=Box([-10], [10]) if continuous else Finite([-10, 10]),
        region=Box(-region, region),
        start=Box(-0.05, 0.05),
        tolerance=5e-2,
    )


@register_built_in
def lqr(A: ArrayLike, B: ArrayLike, bounded: bool = True, noise: float = 0.1) -> ControlProblem:
    """The linear system Ax + Bu with the reward −5|x|² − |u|².

    Args:
        A: the state matrix, of shape `(d, d)`.
        B: the input matrix, of shape `(d, m)`.
        bounded: if true, |u|∞ ≤ 1, the boundaries at ±2 reflect, and the region is [−0.1, 0.1]ᵈ.
            If false, there are no constraints, the region is [−1, 1]ᵈ, and the Riccati equation
            gives the exact solution.
        noise: the diffusion coefficient of each state variable.
    """
    A, B = np.atleast_2d(validate_array("A", A)), validate_array("B", B)
    B = B.reshape(-1, 1) if B.ndim < 2 else B
    if B.ndim != 2 or A.shape != (len(B), len(B)):
        raise ProblemError(
            f"A and B need shapes (d, d) and (d, m), but have {A.shape} and {B.shape}."
        )
    limit = np.full(B.shape[1], 1.0 if bounded else np.inf)
    return ControlProblem(
        drift=lambda x, u: A @ x + B @ u,
        reward=lambda x, u: -5 * x @ x - u @ u,
        noise=noise,
        discount_rate=0.5,
        states=[Interval(-2, 2, ends="reflect") if bounded else Interval(-1, 1)] * len(A),
        actions=Box(-limit, limit),
        region=Box(-0.1, 0.1) if bounded else None,
        start=np.zeros(len(A)),
    )


@register_built_in
def lqr5(bounded: bool = True, noise: float = 0.1) -> ControlProblem:
    """The PINN-PI paper's linear system with 5 states.

    Args:
        bounded: as in `lqr`.
        noise: the diffusion coefficient of each state variable.
    """
    return lqr(*get_lqr_matrices(5), bounded, noise)


@register_built_in
def lqr10(bounded: bool = True, noise: float = 0.1) -> ControlProblem:
    """The PINN-PI paper's linear system with 10 states.

    Args:
        bounded: as in `lqr`.
        noise: the diffusion coefficient of each state variable.
    """
    return lqr(*get_lqr_matrices(10), bounded, noise)


@register_built_in
def lqr20(bounded: bool = True, noise: float = 0.1) -> ControlProblem:
    """A linear system with 20 states, drawn at random as the PINN-PI paper's was.

    Args:
        bounded: as in `lqr`.
        noise: the diffusion coefficient of each state variable.
    """
    return lqr(*get_lqr_matrices(20), bounded, noise)


def get_lqr_matrices(d: int) -> tuple[Float[np.ndarray, "d d"], Float[np.ndarray, "d action"]]:
    """A and B of the built-in system with `d` = 5, 10 or 20 states."""
    if d == 20:
        rng = np.random.default_rng(0)
        return rng.uniform(0, 0.1, (20, 20)), rng.uniform(0, 0.5, (20, 20))
    matrices = json.loads((resources.files(__package__) / f"data/lqr{d}.json").read_bytes())
    return np.array(matrices["A"]), np.array(matrices["B"])


@register_built_in
def wells(d: int = 5, seed: int = 0) -> ControlProblem:
    """Hold a particle between two wells along each of `d` rotated axes, with a limited force.

    Args:
        d: the number of states and of actions.
        seed: the seed of the random rotation.
    """
    rotation = create_rotation_matrix(d, seed)
    ones = np.ones(len(rotation))
    return ControlProblem(
        drift=lambda x, a: _compute_wells_drift(x, a, rotation),
        reward=lambda x, a: -2 * x @ x - a @ a,
        noise=0.3,
        discount_rate=0.5,
        states=Box(-ones, ones),
        actions=Box(-0.7 * ones, 0.7 * ones),
    )


@register_built_in
def warped_wells(d: int = 20, seed: int = 0) -> ControlProblem:
    """`wells(d, seed)` in nonlinear coordinates, where its value is not a sum of ridge functions.

    The state x of this problem is the state `warp_states(x, mixing)` of `wells`.

    Args:
        d: the number of states and of actions.
        seed: the seed of the random rotation and warp.
    """
    rotation, mixing = create_rotation_matrix(d, seed), create_warp_matrix(d, seed)
    noise = 0.3

    def compute_drift(x: Array, a: Array) -> Array:
        drift = _compute_wells_drift(warp_states(x, mixing), a, rotation)
        # Itô's formula for the inverse map, x = z − WARP_AMPLITUDE·sin(mixing·z).
        first_order = jnp.cos(mixing @ x) * (mixing @ drift)
        second_order = -jnp.sin(mixing @ x) * (mixing**2).sum(1) * noise**2 / 2
        return drift - WARP_AMPLITUDE * (first_order + second_order)

    def compute_noise(x: Array, a: Array) -> Array:
        return noise * (jnp.eye(len(x)) - WARP_AMPLITUDE * jnp.cos(mixing @ x)[:, None] * mixing)

    ones = np.ones(len(rotation))
    return ControlProblem(
        drift=compute_drift,
        reward=lambda x, a: -2 * (warp_states(x, mixing) ** 2).sum() - a @ a,
        noise=compute_noise,
        discount_rate=0.5,
        states=Box(-ones, ones),
        actions=Box(-0.7 * ones, 0.7 * ones),
    )


def _compute_wells_drift(x: States, a: Array, rotation: Float[np.ndarray, "d d"]) -> Array:
    y = x @ rotation
    return jnp.matmul(rotation, jnp.sin(2 * y) - y / 2 + a)


def warp_states(x: States, mixing: Float[np.ndarray, "d d"]) -> States:
    return x + WARP_AMPLITUDE * get_namespace(x).sin(x @ mixing.T)


def create_warp_matrix(d: int, seed: int) -> Float[np.ndarray, "d d"]:
    """A matrix that maps the first half of a state to the second, so that the warp is a shear."""
    mixing = np.zeros((d, d))
    if half := d // 2:
        mixing[-half:, :half] = 2 * create_rotation_matrix(half, seed + 1)
    return mixing


def create_rotation_matrix(d: int, seed: int) -> Float[np.ndarray, "d d"]:
    """The orthogonal Q for which `wells(d, seed)` is separable in Qᵀx."""
    d = validate_integer("d", d)
    if d > MAX_STATE_COUNT:
        raise ProblemError(f"d is {d}, more than the limit of {MAX_STATE_COUNT} state variables.")
    rng = np.random.default_rng(validate_integer("seed", seed, minimum=0))
    q, r = np.linalg.qr(rng.standard_normal((d, d)))
    return q * np.sign(r.diagonal())
