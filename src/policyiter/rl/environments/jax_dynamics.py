"""JAX implementations of some Gymnasium environments, which compile into the training loop.

Each class is a named tuple of physical constants. These are traced, so other values do not cause
recompilation. `jax_environments` reads them from a Gymnasium environment.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

State: TypeAlias = Float[Array, "state"]
StepResult: TypeAlias = tuple[State, Float[Array, ""], Bool[Array, ""]]
"""The next state, the reward, and whether the episode has terminated."""


class Dynamics(Protocol):
    """An environment as a JAX pytree with pure methods. The caller applies the time limit."""

    def reset(self, key: PRNGKeyArray) -> State:
        """Sample an initial state."""

    def get_observation(self, state: State) -> Float[Array, "observation"]:
        """The observation in `state`."""

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> StepResult:
        """Sample a transition. `action` is an element of the environment's action space."""


class CartPole(NamedTuple):
    """CartPole-v1, with one explicit Euler step for each action."""

    gravity: float
    pole_mass: float
    total_mass: float
    pole_half_length: float
    pole_moment: float  # pole_mass · pole_half_length
    force_magnitude: float
    dt: float
    max_angle: float
    max_position: float

    def reset(self, key: PRNGKeyArray) -> State:
        return _sample_uniform(key, [0.05] * 4)

    def get_observation(self, state: State) -> Float[Array, "observation"]:
        return state

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> StepResult:
        _, x_dot, theta, theta_dot = state
        sin, cos = jnp.sin(theta), jnp.cos(theta)
        force = jnp.where(action == 1, self.force_magnitude, -self.force_magnitude)
        specific_force = (force + self.pole_moment * theta_dot**2 * sin) / self.total_mass
        length = self.pole_half_length * (4 / 3 - self.pole_mass * cos**2 / self.total_mass)
        theta_ddot = (self.gravity * sin - cos * specific_force) / length
        x_ddot = specific_force - self.pole_moment * theta_ddot * cos / self.total_mass
        state = state + self.dt * jnp.stack([x_dot, x_ddot, theta_dot, theta_ddot])
        terminated = (abs(state[0]) > self.max_position) | (abs(state[2]) > self.max_angle)
        return state, jnp.float32(1), terminated


class Pendulum(NamedTuple):
    """Pendulum-v1: θ̈ = (3g / 2l) sin θ + 3u / (m l²), with a semi-implicit Euler step."""

    gravity: float
    mass: float
    length: float
    dt: float
    max_speed: float
    max_torque: float

    def reset(self, key: PRNGKeyArray) -> State:
        return _sample_uniform(key, [jnp.pi, 1.0])

    def get_observation(self, state: State) -> Float[Array, "observation"]:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> StepResult:
        theta, theta_dot = state
        u = jnp.clip(action[0], -self.max_torque, self.max_torque)
        cost = _wrap_angle(theta) ** 2 + 0.1 * theta_dot**2 + 0.001 * u**2
        gravity_term = 1.5 * self.gravity / self.length * jnp.sin(theta)
        theta_ddot = gravity_term + 3 * u / (self.mass * self.length**2)
        theta_dot = jnp.clip(theta_dot + self.dt * theta_ddot, -self.max_speed, self.max_speed)
        state = jnp.stack([_wrap_angle(theta + self.dt * theta_dot), theta_dot])
        return state, -cost, jnp.bool_(False)


class Acrobot(NamedTuple):
    """Acrobot-v1: the equations of Sutton and Barto's book, with one Runge-Kutta step."""

    dt: float
    length1: float
    mass1: float
    mass2: float
    center_of_mass1: float
    center_of_mass2: float
    link_inertia: float
    max_speed1: float
    max_speed2: float

    def reset(self, key: PRNGKeyArray) -> State:
        return _sample_uniform(key, [0.1] * 4)

    def get_observation(self, state: State) -> Float[Array, "observation"]:
        cos_sin = jnp.stack([jnp.cos(state[:2]), jnp.sin(state[:2])], axis=1)
        return jnp.concatenate([cos_sin.ravel(), state[2:]])

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> StepResult:
        torque = action.astype(state.dtype) - 1
        state = _integrate_rk4(lambda x: self._compute_derivative(x, torque), state, self.dt)
        max_speeds = jnp.stack([self.max_speed1, self.max_speed2])
        angles, velocities = _wrap_angle(state[:2]), jnp.clip(state[2:], -max_speeds, max_speeds)
        terminated = -jnp.cos(angles[0]) - jnp.cos(angles.sum()) > 1
        return jnp.concatenate([angles, velocities]), terminated.astype(state.dtype) - 1, terminated

    def _compute_derivative(self, state: State, torque: Array) -> State:
        """Solve the equations of motion M(q) q̈ = f(q, q̇, torque) for the joint angles q."""
        q1, q2, q1_dot, q2_dot = state
        m1, m2, l1 = self.mass1, self.mass2, self.length1
        c1, c2 = self.center_of_mass1, self.center_of_mass2
        coupling = m2 * l1 * c2
        inertia22 = m2 * c2**2 + self.link_inertia
        inertia12 = inertia22 + coupling * jnp.cos(q2)
        inertia11 = m1 * c1**2 + self.link_inertia + m2 * l1**2 + 2 * inertia12 - inertia22
        gravity2 = 9.8 * m2 * c2 * jnp.sin(q1 + q2)
        gravity1 = 9.8 * (m1 * c1 + m2 * l1) * jnp.sin(q1) + gravity2
        f1 = coupling * jnp.sin(q2) * q2_dot * (q2_dot + 2 * q1_dot) - gravity1
        f2 = torque - coupling * jnp.sin(q2) * q1_dot**2 - gravity2
        q2_ddot = (f2 - inertia12 / inertia11 * f1) / (inertia22 - inertia12**2 / inertia11)
        return jnp.stack([q1_dot, q2_dot, (f1 - inertia12 * q2_ddot) / inertia11, q2_ddot])


class InvertedPendulum(NamedTuple):
    """MuJoCo's InvertedPendulum-v5, with two Runge-Kutta steps for each action.

    Attributes:
        center_distance: from the hinge to the pole's center of mass.
        center_angle: from the vertical to that center, when the pole is upright.
        pole_inertia: the moment of inertia about that center.
        cart_inverse_mass: scales the compliance of the rail's limits in MuJoCo.
    """

    gravity: float
    cart_mass: float
    pole_mass: float
    center_distance: float
    center_angle: float
    pole_inertia: float
    cart_inverse_mass: float
    reset_noise_scale: float

    def reset(self, key: PRNGKeyArray) -> State:
        return _sample_uniform(key, [self.reset_noise_scale] * 4)

    def get_observation(self, state: State) -> Float[Array, "observation"]:
        return state

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> StepResult:
        force = 100 * jnp.clip(action[0], -3, 3)

        def run_substep(_: int, state: State) -> State:
            return _integrate_rk4(lambda x: self._compute_derivative(x, force), state, 0.02)

        state = jax.lax.fori_loop(0, 2, run_substep, state)
        terminated = abs(state[1]) > 0.2
        return state, 1 - terminated.astype(state.dtype), terminated

    def _compute_derivative(self, state: State, force: Array) -> State:
        """Solve the equations of motion, with unit damping on both joints, by eliminating θ̈."""
        x, theta, x_dot, theta_dot = state
        moment = self.pole_mass * self.center_distance
        sin = jnp.sin(theta + self.center_angle)
        coupling = moment * jnp.cos(theta + self.center_angle)
        inertia = self.pole_inertia + moment * self.center_distance
        torque = self.gravity * moment * sin - theta_dot
        force += moment * sin * theta_dot**2 - x_dot - coupling / inertia * torque
        mass = self.cart_mass + self.pole_mass - coupling**2 / inertia
        x_ddot = (force + self._compute_limit_force(x, x_dot, force / mass, mass)) / mass
        return jnp.stack([x_dot, theta_dot, x_ddot, (torque - coupling * x_ddot) / inertia])

    def _compute_limit_force(
        self, x: Array, x_dot: Array, free_x_ddot: Array, mass: Array
    ) -> Array:
        """The force of the rail's limits: MuJoCo's soft constraint with its default settings."""
        side, penetration = jnp.sign(x), abs(x) - 1
        ramp = jnp.clip(penetration / 0.001, 0, 1)
        impedance = 0.9 + 0.05 * jnp.where(ramp < 0.5, 2 * ramp**2, 1 - 2 * (1 - ramp) ** 2)
        tau = 0.95 * 0.04  # the maximum impedance times the time constant
        reference_acceleration = 2 * side * x_dot / tau + impedance * penetration / tau**2
        acceleration = reference_acceleration + side * free_x_ddot
        magnitude = acceleration / (1 / mass + (1 / impedance - 1) * self.cart_inverse_mass)
        return -side * jnp.where(penetration > 0, jnp.maximum(magnitude, 0), 0)


def _integrate_rk4(derivative: Callable[[State], State], state: State, dt: float) -> State:
    """One step of the classical fourth-order Runge-Kutta method."""

    def compute_stage(previous_slope: State, node: Array) -> tuple[State, State]:
        slope = derivative(state + node * dt * previous_slope)
        return slope, slope

    nodes = jnp.array([0, 0.5, 0.5, 1], state.dtype)
    k1, k2, k3, k4 = jax.lax.scan(compute_stage, jnp.zeros_like(state), nodes)[1]
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def _sample_uniform(key: PRNGKeyArray, half_widths: list[float]) -> State:
    high = jnp.array(half_widths, jnp.float32)
    return jax.random.uniform(key, high.shape, jnp.float32, -high, high)


def _wrap_angle(angle: Array) -> Array:
    """The equivalent angle in [−π, π)."""
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
