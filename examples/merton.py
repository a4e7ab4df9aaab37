"""Merton's portfolio problem. The actions are consumption and the risky share of wealth."""

import jax.numpy as jnp
import numpy as np

import policyiter as pit

RISK_FREE_RATE, RISK_PREMIUM, VOLATILITY = 0.02, 0.04, 0.2

problem = pit.ControlProblem(
    drift=lambda w, a: (RISK_FREE_RATE + RISK_PREMIUM * a[1]) * w - a[0],
    noise=lambda w, a: VOLATILITY * a[1] * w,
    reward=lambda w, a: -1 / a[0],
    discount_rate=0.05,
    states=[pit.Interval(0.5, 3, scale="log", name="wealth")],
    actions=pit.Box([0, -jnp.inf], [jnp.inf, jnp.inf]),
)

if __name__ == "__main__":
    solution = pit.solve(problem)
    wealth = np.linspace(0.5, 3, 6)
    consumption, risky_share = solution.policy(wealth[:, None]).T
    print(solution.report)
    print("consumption over wealth, exactly 0.04:", consumption / wealth)
    print("risky share, exactly 0.5:", risky_share)
    np.testing.assert_allclose(solution.value(wealth[:, None]), -625 / wealth, rtol=0.02)
