"""Huggett's consumption and saving problem, with two income regimes and a borrowing limit."""

import jax.numpy as jnp
import numpy as np

import policyiter as pit

INTEREST_RATE, BORROWING_LIMIT = 0.03, -0.15

problem = pit.ControlProblem(
    drift=lambda x, c: jnp.array([INTEREST_RATE * x[0] + x[1] - c[0], 0]),
    reward=lambda x, c: -1 / c[0],
    discount_rate=0.05,
    states=[
        pit.Interval(BORROWING_LIMIT, 2, ends=("confine", "open"), name="assets"),
        pit.Regime([0.1, 0.2], rates=[[0, 1.2], [1.2, 0]], name="income"),
    ],
    actions=pit.Box([0], [jnp.inf]),
)

if __name__ == "__main__":
    network_solution = pit.solve(problem)
    grid_solution = pit.solve(problem, pit.GridPI(), tolerance=1e-3)
    states = [[assets, income] for income in (0.1, 0.2) for assets in (BORROWING_LIMIT, 0, 1, 2)]
    print(network_solution.report)
    print("assets, income, consumption by PinnPI and by GridPI")
    print(
        np.hstack([states, network_solution.policy(states), grid_solution.policy(states)]).round(4)
    )
    np.testing.assert_allclose(
        network_solution.value(states), grid_solution.value(states), rtol=0.02
    )
    np.testing.assert_allclose(
        network_solution.policy(states), grid_solution.policy(states), rtol=0.1
    )
