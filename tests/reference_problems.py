"""Control problems with known solutions, shared by the tests and the benchmarks."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import policyiter as pit
from policyiter.problems import exact_solutions
from policyiter.problems.continuous import get_lqr_matrices

UNBOUNDED_ACTION = pit.Box([-np.inf], [np.inf])


class ReferenceCase(NamedTuple):
    """`value` and `policy` map states (n, d) to the solution. `points` replaces random states."""

    problem: pit.ControlProblem
    value: Callable[[np.ndarray], np.ndarray]
    policy: Callable[[np.ndarray], np.ndarray] | None = None
    points: np.ndarray | None = None

    def sample_states(self):
        if self.points is not None:
            return self.points
        region = self.problem.region
        return np.random.default_rng(7).uniform(region.low, region.high, (4000, region.dim))

    def compute_value_error(self, solution):
        return compute_relative_error(
            solution.value(self.sample_states()), self.value(self.sample_states())
        )

    def compute_policy_error(self, solution):
        return compute_relative_error(
            solution.policy(self.sample_states()), self.policy(self.sample_states())
        )


def compute_relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def create_pendulum():
    table = np.loadtxt(Path(__file__).parent / "data/pendulum_value.csv", delimiter=",", skiprows=1)
    return ReferenceCase(pit.problems.pendulum(), lambda x: table[:, 2], points=table[:, :2])


def create_free_lqr(dimension):
    A, B = get_lqr_matrices(dimension)
    exact = exact_solutions.solve_unbounded_lqr(A, B)
    return ReferenceCase(pit.problems.lqr(A, B, bounded=False), exact.value, exact.policy)


def create_wells(d, seed=0):
    exact = exact_solutions.solve_wells(d, seed)
    return ReferenceCase(pit.problems.wells(d, seed), exact.value, exact.policy)


def create_warped_wells(d, seed=0):
    exact = exact_solutions.solve_warped_wells(d, seed)
    points = np.random.default_rng(7).uniform(-1, 1, (256, d))  # `value` includes long rollouts.
    return ReferenceCase(pit.problems.warped_wells(d, seed), exact.value, exact.policy, points)


def create_merton():
    problem = pit.ControlProblem(
        drift=lambda w, a: (0.02 + 0.04 * a[1]) * w - a[0],
        noise=lambda w, a: 0.2 * a[1] * w,
        reward=lambda w, a: -1 / a[0],
        discount_rate=0.05,
        states=[pit.Interval(0.5, 3, scale="log")],
        actions=pit.Box([0, -np.inf], [np.inf, np.inf]),
    )
    return ReferenceCase(
        problem, lambda w: -625 / w[:, 0], lambda w: np.hstack([0.04 * w, 0 * w + 0.5])
    )


def create_sethi():
    problem = pit.ControlProblem(
        drift=lambda x, u: u * jnp.sqrt(1 - x) - 0.2 * x,
        noise=lambda x, u: 0.3 * jnp.sqrt(x * (1 - x)),
        reward=lambda x, u: x[0] - u[0] ** 2,
        discount_rate=0.1,
        states=[pit.Interval(0, 1, ends="confine")],
        actions=pit.Box([0], [np.inf]),
    )
    return ReferenceCase(problem, lambda x: 1.488061 * x[:, 0] + 5.535816)


def create_firm():
    problem = pit.ControlProblem(
        drift=lambda k, i: i - 0.1 * k,
        reward=lambda k, i: 0.2 * k[0] - i[0] - i[0] ** 2 / 2,
        discount_rate=0.05,
        states=[pit.Interval(0, 5, ends=("confine", "open"))],
        actions=UNBOUNDED_ACTION,
    )
    return ReferenceCase(problem, lambda k: 4 * k[:, 0] / 3 + 10 / 9, lambda k: 0 * k + 1 / 3)


def create_dividends():
    problem = pit.ControlProblem(
        drift=lambda x, u: 1 - u,
        noise=1.0,
        reward=lambda x, u: u[0],
        discount_rate=0.1,
        states=[pit.Interval(0, 6, ends=("absorb", "open"))],
        actions=pit.Box([0], [2]),
    )

    def compute_value(x):
        x, barrier = x[:, 0], 2.482175
        below = 7.546860 * (np.exp(0.0954451 * x) - np.exp(-2.0954451 * x))
        return np.where(x < barrier, below, 20 - 10.477226 * np.exp(-0.0954451 * (x - barrier)))

    return ReferenceCase(problem, compute_value)


def create_follower():
    problem = pit.ControlProblem(
        drift=lambda x, u: u,
        noise=1.0,
        cost=lambda x, u: x[0] ** 2,
        discount_rate=0.5,
        states=pit.Box([-3], [3]),
        actions=pit.Box([-1], [1]),
    )
    r = np.sqrt(2) - 1
    return ReferenceCase(
        problem, lambda x: (2 * x**2 - 8 * abs(x) + 20 - 8 / r * np.exp(-r * abs(x)))[:, 0]
    )


def create_controlled_noise():
    d, e, k = 5, 0.1, (np.sqrt(5) - 1) / 2

    def compute_cost(x, u):
        correction = (k**2 * (1 + 2 * e) ** 2 * x**2 / (1 + 2 * k * e**2 * x**2)).sum()
        return correction + k * x @ x + u @ u - 2 * k * d

    problem = pit.ControlProblem(
        drift=lambda x, u: u,
        noise=lambda x, u: np.sqrt(2) * (1 + e * x * u),
        cost=compute_cost,
        discount_rate=1.0,
        states=pit.Box(-np.ones(d), np.ones(d)),
        actions=pit.Box(np.full(d, -np.inf), np.inf),
    )
    return ReferenceCase(problem, lambda x: k * (x**2).sum(1))


def _add_discount_and_noise(drift, cost, value, policy=None):
    """A deterministic, undiscounted problem, changed so that its solution is the same."""
    problem = pit.ControlProblem(
        drift=drift,
        noise=0.1,
        cost=lambda x, u: cost(x, u) + 0.5 * value(x) - 0.005 * jnp.trace(jax.hessian(value)(x)),
        discount_rate=0.5,
        states=pit.Box([-1, -1], [1, 1]),
        actions=UNBOUNDED_ACTION,
    )
    return ReferenceCase(problem, vectorize_in_float64(value), policy)


def vectorize_in_float64(function):
    def call_on_batch(x):
        with jax.enable_x64(True):
            return np.asarray(jax.jit(jax.vmap(function))(x))

    return call_on_batch


def create_primbs():
    def compute_gain(x):
        return np.pi / 2 + jnp.arctan(5 * x[0])

    def compute_drift(x, u):
        spring = -x[0] * compute_gain(x) - 5 * x[0] ** 2 / (2 + 50 * x[0] ** 2)
        return jnp.array([x[1], spring + 4 * x[1] + 3 * u[0]])

    return _add_discount_and_noise(
        compute_drift,
        lambda x, u: x[1] ** 2 + u[0] ** 2,
        lambda x: x[0] ** 2 * compute_gain(x) + x[1] ** 2,
        lambda x: -3 * x[:, 1:],
    )


def create_bian_jiang():
    return _add_discount_and_noise(
        lambda x, u: jnp.array(
            [-(x[0] ** 3) / 2 - x[0] - 2 * x[1], x[1] ** 3 / 8 - x[1] + u[0] ** 3 / 2]
        ),
        lambda x, u: x[0] ** 4 + 2 * (x[0] + x[1]) ** 2 + 3 * u[0] ** 4 / 4,
        lambda x: x @ x,
        lambda x: -x[:, 1:],
    )


def create_carex():
    A, B, Q = np.array([[4, 3], [-4.5, -3.5]]), np.array([1.0, -1]), np.array([[9.0, 6], [6, 4]])
    return _add_discount_and_noise(
        lambda x, u: A @ x + B * u[0],
        lambda x, u: x @ Q @ x + u[0] ** 2,
        lambda x: (1 + np.sqrt(2)) * x @ Q @ x,
    )


LITERATURE = {
    "merton": create_merton,
    "sethi": create_sethi,
    "firm": create_firm,
    "dividends": create_dividends,
    "follower": create_follower,
    "controlled_noise": create_controlled_noise,
    "primbs": create_primbs,
    "bian_jiang": create_bian_jiang,
    "carex": create_carex,
}


@functools.cache
def _compile_cartpole_drift():
    return jax.jit(jax.vmap(pit.problems.cartpole().drift))


def simulate_cartpole_scores(policy, box, paths=10_000, seed=0):
    """The fraction of paths that last 500 of Gymnasium's Euler steps, and the mean return."""
    drift = _compile_cartpole_drift()
    rng = np.random.default_rng(seed)
    x, is_active, total = rng.uniform(box.low, box.high, (paths, 4)), np.ones(paths, bool), 0.0
    for step in range(500):
        total += is_active.mean() * 0.02 * np.exp(-0.01 * step)
        increment = 0.02 * np.asarray(drift(x, policy(x))) + 0.1 * 0.02**0.5 * rng.normal(
            size=x.shape
        )
        x = x + increment * is_active[:, None]
        is_active &= (abs(x[:, 0]) <= 2.4) & (abs(x[:, 2]) <= 0.2095)
    return is_active.mean(), total


def compute_gain_over_clipped_riccati(solution, dimension, paths=2000):
    """The fraction by which the solution's return exceeds the clipped Riccati controller's."""
    A, B = get_lqr_matrices(dimension)
    gain = B.T @ exact_solutions.solve_riccati(A, B)
    solution_return, riccati_return = (
        pit.simulate(solution.problem, policy, paths=paths, horizon=12, dt=0.02).returns.mean()
        for policy in (solution, lambda x: -gain @ x)
    )
    return (solution_return - riccati_return) / abs(riccati_return)


def compute_pendulum_return_ratio(solution, paths=2000):
    """The simulated return over the optimal one, from the reference's points with |ω| ≤ 1."""
    case = create_pendulum()
    rows = np.resize(np.flatnonzero(abs(case.points[:, 1]) <= 1), paths)
    run = pit.simulate(
        case.problem, solution, paths=paths, horizon=14, dt=0.01, start=case.points[rows]
    )
    return run.returns.mean() / case.value(case.points)[rows].mean()


def create_shortest_exit():
    problem = pit.ControlProblem(
        drift=lambda x, a: a,
        cost=lambda x, a: 1.0,
        discount_rate=0.5,
        states=[pit.Interval(-1, 1, "absorb")],
        actions=pit.Box([-1], [1]),
    )
    return ReferenceCase(problem, lambda x: 2 - 2 * np.exp((abs(x[:, 0]) - 1) / 2))


def create_reflected_noise():
    problem = pit.ControlProblem(
        drift=lambda x, a: 0 * x,
        noise=1.0,
        reward=lambda x, a: x[0],
        discount_rate=0.5,
        states=[pit.Interval(0, 1, "reflect")],
        actions=pit.Box([-1], [1]),
    )
    return ReferenceCase(problem, lambda x: 2 * x[:, 0] - 2 * np.sinh(x[:, 0] - 0.5) / np.cosh(0.5))


def create_cake_eating():
    problem = pit.ControlProblem(
        drift=lambda w, c: -c,
        reward=lambda w, c: jnp.log(c[0]),
        discount_rate=0.1,
        states=[pit.Interval(1, 10, scale="log")],
        actions=pit.Box([0], [np.inf]),
    )
    return ReferenceCase(problem, lambda w: 10 * np.log(w[:, 0] / 10) - 10)


def _create_scalar_problem(drift, reward, min_action):
    return pit.ControlProblem(
        drift=drift,
        reward=lambda x, a: reward(a[0]) - x @ x - a @ a,
        discount_rate=0.1,
        states=pit.Box([-1], [1]),
        actions=pit.Box([min_action], [1]),
    )


def create_fixed_cost():
    """Any nonzero action costs more than it gains."""
    problem = _create_scalar_problem(lambda x, a: a - x, lambda a: -1.0 * (a != 0), -0.5)
    return ReferenceCase(problem, lambda x: -(x[:, 0] ** 2) / 2.1)


def create_subsidy():
    """The optimal action is the threshold of the subsidy."""
    problem = _create_scalar_problem(lambda x, a: -x, lambda a: 2.0 * (a >= 0.8), -1)
    return ReferenceCase(problem, lambda x: 13.6 - x[:, 0] ** 2 / 2.1)


CASES = LITERATURE | {
    "pendulum": create_pendulum,
    "free_lqr": create_free_lqr,
    "wells": create_wells,
    "warped_wells": create_warped_wells,
    "shortest_exit": create_shortest_exit,
    "reflected_noise": create_reflected_noise,
    "cake_eating": create_cake_eating,
}
