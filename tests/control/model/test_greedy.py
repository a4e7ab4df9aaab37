import jax
import jax.numpy as jnp
import numpy as np
import pytest

import policyiter as pit
from policyiter.control.model.greedy import (
    compute_hamiltonian,
    linearize_greedy_action,
    select_greedy_action,
)
from policyiter.numerics.runtime.precision import use_float64

SQUARE = pit.Box([-1, -1], [1, 1])
CASES = {
    "separable": (lambda x, a: a, lambda x, a: -a @ a, SQUARE),
    "cross terms": (lambda x, a: a, lambda x, a: -a @ a - 1.5 * a[0] * a[1], SQUARE),
    "bang-bang": (lambda x, a: a, lambda x, a: 0.0, SQUARE),
    "several peaks": (lambda x, a: jnp.sin(4 * a), lambda x, a: -a @ a / 4, SQUARE),
    "cubic": (lambda x, a: a**3, lambda x, a: -(a**4).sum(), pit.Box([-np.inf] * 2, np.inf)),
    "logarithm": (
        lambda x, a: -a * 9,
        lambda x, a: jnp.log(a).sum() - a.sum() * 30,
        pit.Box([0, 0], np.inf),
    ),
    "ball": (lambda x, a: a, lambda x, a: -(a[0] ** 2) - a[1] ** 2 / 9, pit.Ball(0.7, 2)),
    "state-dependent box": (
        lambda x, a: a,
        lambda x, a: -a @ a,
        lambda x: pit.Box(x - 0.2, x + 0.2),
    ),
    "finite": (lambda x, a: a, lambda x, a: -a @ a, pit.Finite([[0, 1], [1, 0], [-1, -1]])),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.integration
def test_no_action_on_a_fine_grid_is_better_than_the_greedy_one(name, warm):
    drift, reward, actions = CASES[name]
    model = pit.ControlProblem(
        drift=drift, reward=reward, discount_rate=1, states=SQUARE, actions=actions
    ).model
    line = np.linspace(-3, 3, 241)
    grid = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)

    def compute_regret(y, gradient):
        def compute_objective(action):
            return compute_hamiltonian(model, y, gradient, None, model.project_action(y, action))

        action = select_greedy_action(model, y, gradient)
        action = (
            select_greedy_action(model, y, gradient, warm_start=0.9 * action) if warm else action
        )
        return jnp.nanmax(jax.vmap(compute_objective)(grid)) - compute_objective(
            action
        ), action - model.project_action(y, action)

    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        regrets, projection_errors = jax.jit(jax.vmap(compute_regret))(
            rng.uniform(-1, 1, (40, 2)), rng.uniform(-3, 3, (40, 2))
        )
    assert np.asarray(regrets).max() < (0.02 if name == "several peaks" else 1e-6)
    assert np.abs(projection_errors).max() < 1e-12


@pytest.mark.parametrize("cross_term", [0.0, 0.5])
@pytest.mark.integration
def test_the_linearized_greedy_step_matches_finite_differences(cross_term):
    model = pit.ControlProblem(
        drift=lambda x, a: a * (2 + x[::-1]),
        cost=lambda x, a: a @ a + cross_term * a[0] * a[1] if cross_term else a @ a,
        discount_rate=1,
        states=pit.Box([-1, -1], [1, 1]),
        actions=lambda x: pit.Box(-jnp.ones(2), 1 + 0.2 * x),
    ).model
    # The first action is on its upper bound, and the second is free.
    y, slope, direction = np.array([0.3, -0.2]), np.array([4.0, 0.3]), np.array([0.0, 1.0])
    with use_float64():
        select = jax.jit(
            lambda step: select_greedy_action(model, y + step * direction, slope + step)
        )
        expected, action = (select(1e-4) - select(-1e-4)) / 2e-4, select(0.0)
        derivative = jax.jacfwd(
            lambda step: linearize_greedy_action(
                model, y + step * direction, slope + step, action, 1.0
            )
        )(0.0)
    np.testing.assert_allclose(derivative, expected, atol=1e-4)


DISCONTINUOUS = {
    "fixed cost": (lambda x, a: -((a[0] - 0.5) ** 2) - 1.0 * (a[0] != 0), [0.0]),
    "closed threshold": (lambda x, a: -a @ a + 2.0 * (a[0] >= 0.83), [0.83]),
    "open threshold": (lambda x, a: -a @ a + jnp.where(a[0] > x[0], 2.0, 0), [0.3]),
    "nonlinear threshold": (lambda x, a: -a @ a - a[0] + 2.0 * (a @ a > 0.2), [-0.5]),
    "narrow interval": (lambda x, a: -a @ a + 2.0 * (jnp.abs(a[0] - 0.711) < 1e-3), [0.71]),
    "nested call": (jax.jit(lambda x, a: -a @ a + 2 * jnp.heaviside(a[0] - 0.83, 1.0)), [0.83]),
    "separate costs": (lambda x, a: a[0] * 3 + a[1] / 2 - (a != 0).sum(), [1.0, 0.0]),
    "shared cost": (lambda x, a: a.sum() / 4 - jnp.any(a != 0), [0.0, 0.0]),
}


@pytest.mark.parametrize("name", DISCONTINUOUS)
@pytest.mark.integration
def test_the_greedy_step_finds_an_optimum_at_a_discontinuity(name):
    reward, expected = DISCONTINUOUS[name]
    model = pit.ControlProblem(
        drift=lambda x, a: -x,
        reward=reward,
        discount_rate=1,
        states=pit.Box([-1], [1]),
        actions=pit.Box(np.full(len(expected), -0.7), 1),
    ).model
    with use_float64():
        action = jax.jit(select_greedy_action)(model, np.array([0.3]), np.zeros(1))
    np.testing.assert_allclose(action, expected, atol=1e-9)
