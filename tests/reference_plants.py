"""Nonlinear plants, shared by the tests and the benchmarks.

Each row of data/plants/NAME.csv is a start state, then the least cost that control-limited iLQR
with random restarts found from it. That open-loop optimum is an upper bound on the optimal cost.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize

import policyiter as pit


def create_box(*half_widths):
    return pit.Box(-np.array(half_widths, float), half_widths)


def create_arm():
    """Two torque-driven links, balanced upright."""

    def compute_drift(state, torque):
        (shoulder, elbow), rates = state.reshape(2, 2)
        coupling = 0.35 + 0.5 * jnp.cos(elbow)
        inertia = 1.6 + jnp.cos(elbow)
        gravity = 2 * jnp.sin(shoulder + elbow) + jnp.array([6 * jnp.sin(shoulder), 0])
        products = jnp.array([rates[1] * (2 * rates[0] + rates[1]), -(rates[0] ** 2)])
        force = torque + gravity + 0.5 * jnp.sin(elbow) * products - 0.1 * rates
        adjugate = jnp.array([[0.35, -coupling], [-coupling, inertia]])
        return jnp.concatenate([rates, adjugate @ force / (0.35 * inertia - coupling**2)])

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: 4 * (1 - jnp.cos(x[:2])).sum() + 0.2 * x[2:] @ x[2:] + 0.02 * u @ u,
        discount_rate=0.5,
        states=[pit.Angle(), pit.Angle(), pit.Interval(-2, 2), pit.Interval(-2, 2)],
        actions=create_box(12, 6),
    )


def create_allen_cahn(cell_count=32):
    """A bistable reaction-diffusion equation with insulated ends and four Gaussian actuators."""
    differences = np.diff(np.eye(cell_count), axis=0) * cell_count
    positions = (np.arange(cell_count) + 0.5) / cell_count
    actuators = np.exp(-100 * np.subtract.outer(positions, (np.arange(4) + 0.5) / 4) ** 2)
    return pit.ControlProblem(
        drift=lambda x, u: -0.005 * differences.T @ differences @ x + x - x**3 + actuators @ u,
        cost=lambda x, u: jnp.mean(x**2) + 0.05 * u @ u,
        discount_rate=0.3,
        states=create_box(*np.ones(cell_count)),
        actions=create_box(1, 1, 1, 1),
    )


def create_flock(agent_count=10):
    """Cucker-Smale agents in the plane, steered to a common velocity."""

    def compute_drift(state, force):
        positions, velocities = state.reshape(2, agent_count, 2)
        weights = 1 / (1 + ((positions[:, None] - positions[None]) ** 2).sum(-1))
        laplacian = jnp.diag(weights.sum(1)) - weights
        return jnp.append(velocities, force - (laplacian @ velocities).ravel() / agent_count)

    def compute_cost(state, force):
        velocities = state.reshape(2, agent_count, 2)[1]
        return velocities.var(0).sum() + 2 * force @ force / agent_count

    return pit.ControlProblem(
        drift=compute_drift,
        cost=compute_cost,
        discount_rate=0.3,
        states=create_box(*np.repeat([2, 1], 2 * agent_count)),
        actions=create_box(*np.ones(2 * agent_count)),
    )


def create_crane():
    """A gantry crane whose motor loses and regains half of its force at random, with noise."""

    def compute_drift(state, force):
        _, angle, velocity, angular_velocity, efficiency = state
        acceleration = efficiency * force[0] - 0.1 * velocity
        swing = -9.81 * jnp.sin(angle) - acceleration * jnp.cos(angle)
        return jnp.array([velocity, angular_velocity, acceleration, swing, 0])

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: x[0] ** 2 + 2 * x[1] ** 2 + 0.1 * x[2:4] @ x[2:4] + 0.1 * u @ u,
        noise=[0.02, 0.02, 0.1, 0.1, 0],
        discount_rate=0.3,
        states=[*(pit.Interval(-w, w) for w in (2, 0.6, 1, 1.5)), pit.Regime([1, 0.5], [0.3, 0.6])],
        actions=create_box(2),
    )


def create_lander():
    """A planar rocket that hovers 1.5 m above the ground. Touching the ground costs 30."""

    def compute_drift(state, action):
        thrust = 9.81 + action[0]
        forces = -thrust * jnp.sin(state[2]), thrust * jnp.cos(state[2]) - 9.81, action[1]
        return jnp.concatenate([state[3:], jnp.array(forces)])

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: x[:3] @ x[:3] + 0.2 * x[3:] @ x[3:] + 0.05 * u @ u,
        noise=0.02,
        discount_rate=0.4,
        states=[
            pit.Interval(-1, 1),
            pit.Interval(-1.5, 1, ends=("absorb", "open")),
            *(pit.Interval(-w, w) for w in (0.6, 1, 1, 1)),
        ],
        region=create_box(1, 1, 0.6, 1, 1, 1),
        exit_value=30.0,
        actions=create_box(4, 6),
    )


def create_orbit():
    """Planar station keeping near a circular orbit, with a limit on the thrust's magnitude."""

    def compute_drift(state, thrust):
        radius, radial_rate, angular_rate = 1 + state[0], state[2], 1 + state[3]
        radial = radius * angular_rate**2 - 1 / radius**2 + thrust[0]
        tangential = (thrust[1] - 2 * radial_rate * angular_rate) / radius
        return jnp.array([state[2], state[3], radial, tangential])

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: x @ x + 0.5 * u @ u,
        discount_rate=0.2,
        states=create_box(0.15, 0.3, 0.15, 0.15),
        actions=pit.Ball(0.4, 2),
    )


def create_reactors():
    """Two exothermic stirred tanks in series. The set point is not an unforced equilibrium."""

    def compute_drift(state, cooling):
        conversion, temperature = state.reshape(2, 2)
        rate = 0.072 * (1 - conversion) * jnp.exp(temperature / (1 + temperature / 20))
        inflow = jnp.array([[0, conversion[0]], [0, temperature[0]]])
        heating = 8 * rate - 0.3 * temperature + cooling
        return (inflow - state.reshape(2, 2) + jnp.array([rate, heating])).ravel()

    set_point = np.array([0.4, 0.7, 2.5, 3.0])
    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: np.array([10, 10, 1, 1]) @ (x - set_point) ** 2 + 0.2 * u @ u,
        discount_rate=0.3,
        states=pit.Box([0.2, 0.5, 1.5, 2], [0.6, 0.9, 3.5, 4]),
        actions=create_box(3, 3),
    )


def create_ball_and_beam():
    """A ball between two end stops on a beam, with an unknown constant torque as a parameter."""

    def compute_drift(state, torque):
        position, angle, velocity, angular_velocity, load = state
        rolling = 5 / 7 * (position * angular_velocity**2 - 9.81 * jnp.sin(angle))
        return jnp.array([velocity, angular_velocity, rolling, torque[0] + load - position, 0])

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: 2 * x[0] ** 2 + x[1] ** 2 + 0.1 * x[2:4] @ x[2:4] + 0.05 * u @ u,
        discount_rate=0.5,
        states=[
            pit.Interval(-1, 1, ends="reflect"),
            *(pit.Interval(-w, w) for w in (0.3, 0.7, 0.7)),
            pit.Parameter(-1, 1),
        ],
        actions=create_box(5),
    )


def create_vehicle():
    """Lane keeping at 15 m/s with saturating tires and a rate-limited steering angle."""

    def compute_drift(state, steering_rate):
        _, heading, slip_velocity, yaw_rate, steering = state
        slips = jnp.array([steering, 0]) - (slip_velocity + np.array([1.2, -1.4]) * yaw_rate) / 15
        front, rear = 4.5 * jnp.tanh(10 * slips)
        lateral = 15 * jnp.sin(heading) + slip_velocity * jnp.cos(heading)
        accelerations = front + rear - 15 * yaw_rate, (1.2 * front - 1.4 * rear) / 1.7
        return jnp.array([lateral, yaw_rate, *accelerations, steering_rate[0]])

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: np.array([1, 10, 0.1, 1, 5]) @ x**2 + 2 * u @ u,
        discount_rate=0.5,
        states=create_box(2, 0.15, 1, 0.4, 0.08),
        actions=create_box(0.5),
    )


def create_power_grid(machine_count=8):
    """A ring of generators, each tied to an infinite bus. Every second one has a governor."""
    governors = np.eye(machine_count)[:, ::2]

    def compute_drift(state, power):
        angles, frequencies = state.reshape(2, machine_count)
        flows = jnp.sin(angles - jnp.roll(angles, 1))
        load = 1.5 * (flows - jnp.roll(flows, -1)) + jnp.sin(angles + 0.4) - np.sin(0.4)
        return jnp.append(frequencies, governors @ power - load - 0.1 * frequencies)

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: x @ x + u @ u,
        discount_rate=0.3,
        states=create_box(*np.full(2 * machine_count, 0.7)),
        actions=create_box(*np.full(machine_count // 2, 0.6)),
    )


def create_rotary_pendulum():
    """A Furuta pendulum that starts within 0.4 rad of upright."""

    def compute_drift(state, torque):
        _, angle, arm_rate, rate = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        inertia, coupling = 2 + sin**2, 0.8 * cos
        first = torque[0] - 2 * sin * cos * arm_rate * rate + 0.8 * sin * rate**2 - 0.2 * arm_rate
        second = sin * cos * arm_rate**2 + 12 * sin
        accelerations = jnp.array([first - coupling * second, inertia * second - coupling * first])
        return jnp.append(state[2:], accelerations / (inertia - coupling**2))

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: x[0] ** 2 + 10 * (1 - jnp.cos(x[1])) + 0.1 * x[2:] @ x[2:] + 0.01 * u @ u,
        discount_rate=0.5,
        states=[pit.Interval(-1, 1), pit.Angle(), pit.Interval(-1, 1), pit.Interval(-1, 1)],
        region=create_box(1, 0.4, 1, 1),
        actions=create_box(40),
    )


def create_tanks():
    """Four coupled tanks with noisy positive levels, and two pumps with three speeds each."""

    def compute_drift(levels, speeds):
        outflows = 0.5 * jnp.sqrt(levels)
        inflows = jnp.append(0.4 * speeds + outflows[2:], 0.6 * speeds[::-1])
        return inflows - outflows

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: 4 * ((x[:2] - 1) ** 2).sum() + 0.1 * u @ u,
        noise=lambda x, u: 0.03 * x,
        discount_rate=0.1,
        states=[pit.Interval(low, 4 * low, scale="log") for low in (0.5, 0.5, 0.2, 0.2)],
        actions=pit.Finite([[a, b] for a in (0.1, 0.5, 0.9) for b in (0.1, 0.5, 0.9)]),
    )


def create_burgers(cell_count=24):
    """An unstable viscous Burgers equation with fixed ends and three actuators."""
    positions = (1 + np.arange(cell_count)) / (cell_count + 1)
    actuators = np.exp(-60 * np.subtract.outer(positions, [0.25, 0.5, 0.75]) ** 2)

    def compute_drift(state, force):
        padded, spacing = jnp.pad(state, 1), positions[0]
        left, right = padded[:-2], padded[2:]
        advection = (left + state + right) * (right - left) / (6 * spacing)
        return 0.02 * jnp.diff(padded, 2) / spacing**2 - advection + 0.6 * state + actuators @ force

    return pit.ControlProblem(
        drift=compute_drift,
        cost=lambda x, u: jnp.mean(x**2) + 0.1 * u @ u,
        discount_rate=0.3,
        states=create_box(*np.ones(cell_count)),
        actions=create_box(0.5, 0.5, 0.5),
    )


# Plants with reference costs.
PLANTS = {
    "satellite": pit.problems.satellite,
    "quadrotor": pit.problems.quadrotor,
    "swing_up": pit.problems.swing_up,
    "arm": create_arm,
    "allen_cahn": create_allen_cahn,
    "flock": create_flock,
}
OTHER_PLANTS = {
    "crane": create_crane,
    "lander": create_lander,
    "orbit": create_orbit,
    "reactors": create_reactors,
    "ball_and_beam": create_ball_and_beam,
    "vehicle": create_vehicle,
    "power_grid": create_power_grid,
    "rotary_pendulum": create_rotary_pendulum,
    "tanks": create_tanks,
    "burgers": create_burgers,
}


def load_reference(name):
    """The start states, and the open-loop optimum from each."""
    rows = np.loadtxt(Path(__file__).parent / f"data/plants/{name}.csv", delimiter=",")
    return rows[:, :-1], rows[:, -1]


def simulate_costs(problem, policy, starts, repeat_count=1, dt=0.005):
    """The mean discounted cost from each start, and the final states of all paths."""
    starts = starts.repeat(repeat_count, 0)
    horizon = 8 / problem.discount_rate
    run = pit.simulate(problem, policy, paths=len(starts), horizon=horizon, dt=dt, start=starts)
    return run.returns.reshape(-1, repeat_count).mean(1), run.states[:, -1]


def create_lqr_policy(problem):
    """The discounted LQR controller at the origin. `simulate` saturates its actions."""
    origin = np.zeros(problem.dimension), np.zeros(problem.action_size)
    with jax.enable_x64(True):
        A, B = map(np.array, jax.jacobian(problem.drift, (0, 1))(*origin))
        Q, R = (np.array(jax.hessian(problem.cost, index)(*origin)) for index in (0, 1))
    identity = np.eye(len(A))
    shifted = A - problem.discount_rate / 2 * identity
    P = scipy.linalg.solve_continuous_are(shifted, B, (Q + Q.T) / 2 + 1e-7 * identity, R)
    gain = np.linalg.solve(R, B.T @ P)
    return lambda state: -gain @ state


def refine_open_loop_costs(problem, policy, starts, dt=0.02):
    """The costs of `policy` on a deterministic plant, and those after optimizing its actions.

    L-BFGS optimizes an open-loop offset to the policy, whose feedback keeps the paths stable. The
    search is local, so the difference is a lower bound on the policy gap.
    """
    drift, cost = jax.vmap(problem.drift), jax.vmap(problem.cost)
    low, high = problem.actions.low, problem.actions.high
    step_count = round(5 / problem.discount_rate / dt)
    shape = step_count // 2, len(starts), problem.action_size

    def compute_costs(offsets):
        def take_step(x, row):
            def evaluate_plant(x):
                action = jnp.clip(policy(x) + (high - low) * row[1], low, high)
                return drift(x, action), cost(x, action)

            rate, running_cost = evaluate_plant(x + dt / 2 * evaluate_plant(x)[0])
            return x + dt * rate, dt * jnp.exp(-problem.discount_rate * row[0]) * running_cost

        offsets = jnp.pad(offsets.reshape(shape), ((0, step_count - shape[0]), (0, 0), (0, 0)))
        times = dt * (np.arange(step_count) + 0.5)
        return jax.lax.scan(take_step, starts, (times, offsets))[1].sum(0)

    with jax.enable_x64(True):
        initial, zeros = jax.jit(compute_costs), np.zeros(np.prod(shape))
        objective = jax.jit(jax.value_and_grad(lambda offsets: compute_costs(offsets).sum()))
        result = scipy.optimize.minimize(
            objective, zeros, jac=True, method="L-BFGS-B", options={"maxiter": 30}
        )
        return np.array(initial(zeros)), np.array(initial(result.x))
