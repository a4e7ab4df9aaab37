"""A planar quadrotor recovers from large tilts, for any mass in a range, with limited thrusts."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

import policyiter as pit

GRAVITY, ARM_LENGTH, INERTIA, MAX_THRUST, DISCOUNT_RATE = 9.81, 0.25, 0.1, 9.0, 1.0
STATE_WEIGHTS, THRUST_WEIGHT = np.array([1, 1, 2, 0.2, 0.2, 0.05]), 0.02


def compute_drift(state, thrusts):
    _, _, tilt, velocity_x, velocity_z, tilt_rate, mass = state
    specific_thrust = thrusts.sum() / mass
    tilt_acceleration = ARM_LENGTH * (thrusts[1] - thrusts[0]) / INERTIA
    acceleration = -specific_thrust * jnp.sin(tilt), specific_thrust * jnp.cos(tilt) - GRAVITY
    return jnp.array([velocity_x, velocity_z, tilt_rate, *acceleration, tilt_acceleration, 0])


def compute_cost(state, thrusts):
    excess_thrusts = thrusts - state[6] * GRAVITY / 2
    return STATE_WEIGHTS @ state[:6] ** 2 + THRUST_WEIGHT * (excess_thrusts**2).sum()


problem = pit.ControlProblem(
    drift=compute_drift,
    cost=compute_cost,
    noise=np.array([0, 0, 0, 0.1, 0.1, 0.1, 0]),
    discount_rate=DISCOUNT_RATE,
    states=[
        pit.Interval(-1, 1, name="x"),
        pit.Interval(-1, 1, name="z"),
        pit.Interval(-1.5, 1.5, name="tilt"),
        pit.Interval(-1, 1, name="velocity_x"),
        pit.Interval(-1, 1, name="velocity_z"),
        pit.Interval(-1, 1, name="tilt_rate"),
        pit.Parameter(0.8, 1.2, name="mass"),
    ],
    actions=pit.Box([0, 0], [MAX_THRUST, MAX_THRUST]),
    tolerance=0.05,
)


def create_lqr_policy(mass):
    """The LQR for the linearization at hover. `simulate` clips its thrusts to their limits."""
    hover = jnp.zeros(7).at[6].set(mass), jnp.full(2, mass * GRAVITY / 2)
    A, B = (np.array(jacobian)[:6, :6] for jacobian in jax.jacobian(compute_drift, (0, 1))(*hover))
    discounted_A = A - DISCOUNT_RATE / 2 * np.eye(6)
    P = scipy.linalg.solve_continuous_are(
        discounted_A, B, np.diag(STATE_WEIGHTS), THRUST_WEIGHT * np.eye(2)
    )
    gain = B.T @ P
    return lambda state: hover[1] - gain @ state[:6] / THRUST_WEIGHT


if __name__ == "__main__":
    solution = pit.solve(problem)
    print(solution.report)
    for mass in 0.8, 1.2:
        start = pit.Box([-1, -1, 1.2, -1, -1, -1, mass], [1, 1, 1.5, 1, 1, 1, mass])
        policy_cost, lqr_cost = (
            pit.simulate(problem, policy, paths=200, horizon=6, dt=0.01, start=start).returns.mean()
            for policy in (solution, create_lqr_policy(mass))
        )
        print(f"mass {mass}: cost {policy_cost:.2f}, against {lqr_cost:.2f} for saturated LQR")
        assert policy_cost < lqr_cost
