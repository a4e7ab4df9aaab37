import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference_problems

import policyiter as pit


def create_problem(drift):
    return pit.ControlProblem(
        drift=drift,
        cost=lambda x, a: x @ x + a @ a,
        discount_rate=1,
        states=pit.Box([-1], [1]),
        actions=reference_problems.UNBOUNDED_ACTION,
    )


@pytest.mark.integration
def test_other_coefficients_compile_nothing_and_give_their_own_solution(caplog):
    def create_linear_problem(pole):
        return create_problem(lambda x, a: pole * (jax.nn.relu(x) - jax.nn.relu(-x)) + a)

    pit.solve(create_linear_problem(1.0)).policy([[0.5]])
    with jax.log_compiles():
        action = pit.solve(create_linear_problem(2.0)).policy([[0.5]])
    assert "Compiling" not in caplog.text
    assert action[0, 0] == pytest.approx(-0.5 * (1.5 + np.hypot(1.5, 1)), rel=0.03)
    assert jax.config.jax_compilation_cache_dir is None


def create_drift_with_jvp_rule(k):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda x, dx: (x[0], k * dx[0]))
    return lambda x, a: function(x) + a


@pytest.mark.parametrize(
    "create_drift",
    [
        lambda k: lambda x, a: jnp.abs(x) ** float(k) + a,
        lambda k: lambda x, a: jax.jit(lambda x: x * np.array([k / 1.0]))(x) + a,
        lambda k: lambda x, a: jax.lax.fori_loop(0, k, lambda _, x: jnp.sin(x), x) + a,
        lambda k: lambda x, a: jnp.array([x, a, x + a])[np.array([k])][0],
        create_drift_with_jvp_rule,
    ],
)
def test_problems_with_different_static_constants_do_not_share_code(create_drift):
    def linearize_drift(drift):
        with jax.enable_x64(True):
            return linearize_model(create_problem(drift).model)

    @jax.jit
    def linearize_model(model):
        return jax.jvp(
            lambda y: model.compute_terms(y, y / 3).drift, (np.full(1, 0.5),), (np.ones(1),)
        )

    assert not np.allclose(linearize_drift(create_drift(1)), linearize_drift(create_drift(2)))
