"""The problems of the files in tests/data/format1. Their fingerprints forbid any change."""

import jax.numpy as jnp

import policyiter as pit


def make_tracking_problem():
    return pit.ControlProblem(
        drift=lambda x, u: u,
        cost=lambda x, u: x @ x + u @ u,
        noise=0.3,
        states=[pit.Interval(-1, 1)],
        actions=pit.Box([-2], [2]),
        discount_rate=1.0,
    )


def make_regime_problem():
    return pit.ControlProblem(
        drift=lambda x, c: jnp.array([0.02 * x[0] + x[1] - c[0], 0.0]),
        reward=lambda x, c: jnp.log(c[0]),
        states=[pit.Interval(0, 3, ends="confine"), pit.Regime([0.5, 1.0], [[-1, 1], [2, -2]])],
        actions=pit.Box([0.05], [4]),
        discount_rate=0.2,
    )


def make_absorbing_problem():
    return pit.ControlProblem(
        drift=lambda x, u: jnp.array([x[2] * u[0], x[1] * (1 - x[1]), 0.0]),
        reward=lambda x, u: -x[1] * x[0] ** 2 - 0.1 * u[0] ** 2,
        noise=lambda x, u: jnp.array([0.4, 0.2 * x[1], 0.0]),
        states=[
            pit.Interval(-1, 1, ends=("reflect", "absorb")),
            pit.Interval(0.5, 2, scale="log"),
            pit.Parameter(0.5, 1.5),
        ],
        actions=pit.Finite([[-1.0], [0.0], [1.0]]),
        exit_value=lambda x: -x[1],
        discount_rate=1.0,
    )


def make_ball_problem():
    return pit.ControlProblem(
        drift=lambda x, u: u,
        cost=lambda x, u: x @ x + 0.5 * u @ u,
        noise=[[0.3, 0.1], [0.0, 0.2]],
        states=pit.Box([-1, -1], [1, 1]),
        actions=pit.Ball(0.8, 2),
        discount_rate=1.0,
    )


PROBLEMS = {
    "reliable_network": make_tracking_problem,
    "published_network": make_tracking_problem,
    "regime_network": make_regime_problem,
    "regime_grid": make_regime_problem,
    "absorbing_network": make_absorbing_problem,
    "ball_network": make_ball_problem,
}
