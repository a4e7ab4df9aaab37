"""Built-in nonlinear plants with saturating actuators. Each is regulated to the origin."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..control import Angle, Box, ControlProblem, Interval
from .continuous import register_built_in

GRAVITY = 9.81  # m/s²
ATTITUDE_NAMES = "roll", "pitch", "yaw"
BODY_RATE_NAMES = "roll_rate", "pitch_rate", "yaw_rate"


@register_built_in
def quadrotor(noise: ArrayLike = 0.0) -> ControlProblem:
    """Return a quadrotor to hover: 12 states, 4 actions in [−1, 1].

    The first action adds up to ±5 m/s² to the hover thrust. The others are body torques, in units
    of 0.25 N·m.

    Args:
        noise: as in `ControlProblem`.
    """
    inertia = np.array([0.05, 0.05, 0.1])
    state_weights = np.repeat([1.0, 0.3, 1.0, 0.1], 3)

    def compute_drift(state: Array, action: Array) -> Array:
        _, velocity, attitude, body_rate = state.reshape(4, 3)
        sin_roll, sin_pitch, sin_yaw = jnp.sin(attitude)
        cos_roll, cos_pitch, cos_yaw = jnp.cos(attitude)
        thrust_direction = jnp.array(
            [
                cos_roll * sin_pitch * cos_yaw + sin_roll * sin_yaw,
                cos_roll * sin_pitch * sin_yaw - sin_roll * cos_yaw,
                cos_roll * cos_pitch,
            ]
        )
        acceleration = (GRAVITY + 5 * action[0]) * thrust_direction - np.array([0, 0, GRAVITY])
        rotation = _compute_rotation_drift(attitude, body_rate, 0.25 * action[1:], inertia)
        return jnp.concatenate([velocity, acceleration, rotation])

    return ControlProblem(
        drift=compute_drift,
        cost=lambda state, action: state_weights @ state**2 + 0.5 * action @ action,
        noise=noise,
        discount_rate=0.3,
        states=[
            *_create_axes(1.0, "x", "y", "z", "velocity_x", "velocity_y", "velocity_z"),
            *_create_axes(0.5, *ATTITUDE_NAMES),
            *_create_axes(1.0, *BODY_RATE_NAMES),
        ],
        actions=Box(-np.ones(4), np.ones(4)),
    )


@register_built_in
def satellite(noise: ArrayLike = 0.0) -> ControlProblem:
    """Stop and orient a rigid body: 6 states, 3 torques of at most 1.5 N·m.

    Args:
        noise: as in `ControlProblem`.
    """
    inertia = np.array([2.0, 3.0, 4.0])
    state_weights = np.repeat([1.0, 5.0], 3)
    return ControlProblem(
        drift=lambda state, torque: _compute_rotation_drift(state[:3], state[3:], torque, inertia),
        cost=lambda state, torque: state_weights @ state**2 + 0.25 * torque @ torque,
        noise=noise,
        discount_rate=0.2,
        states=[*_create_axes(0.8, *ATTITUDE_NAMES), *_create_axes(0.5, *BODY_RATE_NAMES)],
        actions=Box(np.full(3, -1.5), np.full(3, 1.5)),
    )


@register_built_in
def swing_up(noise: ArrayLike = 0.0) -> ControlProblem:
    """Swing a pole up from any angle and balance it, with at most 10 N on its cart: 4 states.

    Args:
        noise: as in `ControlProblem`.
    """
    cart_mass, pole_mass, pole_length = 1.0, 0.2, 0.5

    def compute_drift(state: Array, force: Array) -> Array:
        _, angle, velocity, angular_velocity = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        reaction = pole_mass * sin * (pole_length * angular_velocity**2 - GRAVITY * cos)
        acceleration = (force[0] + reaction) / (cart_mass + pole_mass * sin**2)
        angular_acceleration = (GRAVITY * sin - acceleration * cos) / pole_length
        return jnp.array([velocity, angular_velocity, acceleration, angular_acceleration])

    def compute_cost(state: Array, force: Array) -> Array:
        displacement = 0.5 * state[0] ** 2 + 4 * (1 - jnp.cos(state[1]))
        return displacement + 0.05 * state[2:] @ state[2:] + 0.02 * force @ force

    return ControlProblem(
        drift=compute_drift,
        cost=compute_cost,
        noise=noise,
        discount_rate=0.5,
        states=[
            Interval(-1, 1, name="position"),
            Angle(name="angle"),
            Interval(-2, 2, name="velocity"),
            Interval(-5, 5, name="angular_velocity"),
        ],
        actions=Box([-10], [10]),
    )


def _compute_rotation_drift(
    attitude: Float[Array, "3"],
    body_rate: Float[Array, "3"],
    torque: Float[Array, "3"],
    inertia: Float[np.ndarray, "3"],
) -> Float[Array, "6"]:
    """The rates of the Z-Y-X Euler angles, then Euler's equations for the body rates."""
    roll, pitch, _ = attitude
    p, q, r = body_rate
    vertical_rate = q * jnp.sin(roll) + r * jnp.cos(roll)
    attitude_rate = jnp.array(
        [
            p + vertical_rate * jnp.tan(pitch),
            q * jnp.cos(roll) - r * jnp.sin(roll),
            vertical_rate / jnp.cos(pitch),
        ]
    )
    angular_acceleration = (torque - jnp.cross(body_rate, inertia * body_rate)) / inertia
    return jnp.concatenate([attitude_rate, angular_acceleration])


def _create_axes(half_width: float, *names: str) -> list[Interval]:
    return [Interval(-half_width, half_width, name=name) for name in names]
