import jax.numpy as jnp
import numpy as np
import pytest

import policyiter as pit

VALID_ARGUMENTS = {
    "drift": lambda x, a: jnp.array([x[1], a[0]]),
    "reward": lambda x, a: -x @ x - a @ a,
    "discount_rate": 1.0,
    "states": pit.Box([-1, -1], [1, 1]),
    "actions": pit.Box([-1], [1]),
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": lambda x, a: a}, r"drift must give .*\(2,\)"),
        ({"drift": lambda x, a: jnp.array([x[2], a[0]])}, "drift.*fails when given"),
        ({"drift": lambda x, a: jnp.sqrt(x)}, "drift gives NaN"),
        ({"drift": lambda x, a: np.sin(x)}, "drift.*jax.numpy"),
        ({"reward": lambda x, a: x[0] if x[0] > 0 else 0.0}, "reward.*jnp.where"),
        ({"reward": lambda x, a: -(x**2)}, "reward must give one number"),
        ({"cost": VALID_ARGUMENTS["reward"]}, "exactly one"),
        ({"reward": None}, "exactly one"),
        ({"discount_rate": 0}, "discount_rate"),
        ({"noise": [1, 2, 3]}, "noise must be"),
        ({"actions": [-1, 1]}, "actions must be"),
        ({"actions": lambda x: pit.Box(x[0], 0)}, "actions gives an empty"),
        ({"states": pit.Box(-np.ones(1001), 1)}, "limit of 1000"),
        ({"states": [pit.Interval(-1, 1, ends="confine")] * 2}, "No action keeps x0 inside"),
        ({"states": [pit.Interval(-1, 1, ends="reflect")] * 2, "start": [2, 0]}, "start reaches"),
    ],
)
def test_invalid_problems_name_the_argument(changes, message):
    with pytest.raises(pit.ProblemError, match=message):
        pit.ControlProblem(**VALID_ARGUMENTS | changes)


def test_an_empty_range_raises_problem_error():
    with pytest.raises(pit.ProblemError, match="empty"):
        pit.Interval(1, 1)


def test_a_global_changed_later_does_not_change_the_problem():
    gain = np.array([1.0])
    problem = pit.ControlProblem(**VALID_ARGUMENTS | {"drift": lambda x, a: gain * jnp.ones(2)})
    gain[0] = 5.0
    run = pit.simulate(problem, lambda x: 0.0, paths=1, horizon=1, dt=0.5, start=[0, 0])
    np.testing.assert_allclose(run.states[0, -1], 1)
