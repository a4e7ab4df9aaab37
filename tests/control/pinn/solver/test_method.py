import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference_problems
from generated import generate_problem

import policyiter as pit
from policyiter.problems.continuous import get_lqr_matrices
from policyiter.problems.exact_solutions import solve_riccati

pytestmark = pytest.mark.integration


def assert_within_tolerance(case, solution, tolerance=1e-2, reference_error=0.0):
    error = case.compute_value_error(solution)
    assert error <= tolerance
    assert error <= max(2 * solution.report.value_error, reference_error)


@pytest.mark.parametrize(
    "name", [name for name in reference_problems.LITERATURE if name != "merton"]
)
def test_problems_from_the_literature(name):
    case = reference_problems.LITERATURE[name]()
    assert_within_tolerance(case, pit.solve(case.problem), reference_error=1e-6)


@pytest.mark.parametrize(
    "create_case",
    [
        reference_problems.create_shortest_exit,
        reference_problems.create_reflected_noise,
        reference_problems.create_cake_eating,
        reference_problems.create_fixed_cost,
    ],
)
def test_nonsmooth_problems_boundaries_and_logarithms(create_case):
    case = create_case()
    assert_within_tolerance(case, pit.solve(case.problem), reference_error=1e-4)


@pytest.mark.parametrize("seed", [0, 2, 3, 8, 54, 58])
def test_generated_problems(seed):
    case, _ = generate_problem(seed)
    assert_within_tolerance(case, pit.solve(case.problem))


def test_error_estimate_covers_a_residual_on_a_narrow_ridge():
    case, _ = generate_problem(14)  # Without noise, the fit has a spurious ridge.
    run = pit.PinnPI().prepare(case.problem, seed=14, tolerance=None, initial=None)
    state = run.create_state()
    while not run.is_done(state) and state.record.iteration_count < 30:
        state, _ = run.run_step(state)
    solution, report = run.build_solution(state)
    assert case.compute_value_error(solution) <= 2 * report.value_error


def test_unbounded_lqr_matches_riccati():
    case = reference_problems.create_free_lqr(5)
    solution = pit.solve(case.problem, tolerance=1e-4)
    assert_within_tolerance(case, solution, 1e-4)
    assert case.compute_policy_error(solution) < 1e-3


def test_a_smooth_problem_reaches_a_tight_tolerance():
    case = reference_problems.create_bian_jiang()
    assert_within_tolerance(case, pit.solve(case.problem, tolerance=1e-6), 1e-6)


@pytest.mark.xdist_group("pendulum")
def test_reliable_pendulum_is_accurate_and_bounded_below():
    case = reference_problems.create_pendulum()
    solution = pit.solve(case.problem, pit.PinnPI(reliable=True))
    assert_within_tolerance(case, solution)
    assert solution.report.expected_return.mean == pytest.approx(-4.99, rel=0.01)
    shortfall = case.value(case.points) - solution.lower_bound(case.points)
    assert (shortfall >= -0.04).mean() >= 0.999
    assert shortfall.mean() <= 0.03 * abs(case.value(case.points)).mean()
    bound = solution.history["bound"]
    assert (bound[1:] >= bound[:-1]).all()
    held = pit.simulate(case.problem, solution.sampled(0.05), paths=4000, horizon=12, dt=0.05)
    starts = solution.value(held.states[:, 0])
    assert held.returns.mean() == pytest.approx(starts.mean(), rel=0.02)


def test_value_of_an_unrecoverable_state_beyond_the_region_is_accurate():
    problem, (A, B) = pit.problems.lqr5(), get_lqr_matrices(5)
    solution, gain = pit.solve(problem, tolerance=2e-2), B.T @ solve_riccati(A, B)
    unrecoverable_state = np.full(5, 0.3)  # No action stabilizes it.
    paths = pit.simulate(
        problem, lambda x: -gain @ x, paths=200, horizon=12, dt=0.02, start=unrecoverable_state
    )
    assert solution.value(unrecoverable_state) == pytest.approx(paths.returns.mean(), rel=0.25)


@pytest.fixture(scope="module")
def scalar_problem():
    """dx = (pole·x + a)dt + 0.2 dW, with the cost offset + x² + a²."""
    return pit.ControlProblem(
        drift=lambda x, a, p: p["pole"] * x + a,
        cost=lambda x, a, p: p["offset"] + x @ x + a @ a,
        noise=0.2,
        discount_rate=1,
        states=pit.Box([-1], [1]),
        actions=reference_problems.UNBOUNDED_ACTION,
        params={"pole": 1.0, "offset": 0.0},
    )


@pytest.fixture(scope="module")
def scalar_solution(scalar_problem):
    return pit.solve(scalar_problem)


def compute_gain(pole):
    return pole - 0.5 + np.hypot(pole - 0.5, 1)


@pytest.mark.xdist_group("scalar_problem")
def test_queries_keep_the_users_sign_and_shapes(scalar_solution):
    solution, x = scalar_solution, np.linspace(-1, 1, 6).reshape(2, 3, 1)
    np.testing.assert_allclose(
        solution.value(x), compute_gain(1) * (x[..., 0] ** 2 + 0.04), rtol=0.02, atol=2e-3
    )
    np.testing.assert_allclose(solution.gradient(x), 2 * compute_gain(1) * x, rtol=0.02)
    np.testing.assert_allclose(
        jax.jit(solution.policy)(jnp.asarray(x)), solution.policy(x), rtol=1e-4
    )
    assert solution.report.expected_return.low <= solution.report.expected_return.high
    assert {"residual", "policy_change", "return", "contraction"} <= set(solution.history)


@pytest.mark.xdist_group("scalar_problem")
def test_a_sampled_policy_converges_to_the_greedy_one_and_costs_less_when_held(
    scalar_problem, scalar_solution
):
    solution = scalar_solution
    assert solution.sampled(1e-5)([0.5]) == pytest.approx(solution.policy([0.5]), rel=1e-3)
    plain, sampled = (
        pit.simulate(scalar_problem, policy, paths=2500, horizon=9, dt=1.5).returns.mean()
        for policy in (solution, solution.sampled(1.5))
    )
    assert sampled < 0.9 * plain
    with pytest.raises(pit.ProblemError, match="dt"):
        solution.sampled(0)


@pytest.mark.xdist_group("scalar_problem")
def test_the_same_seed_gives_the_same_result(scalar_problem):
    assert len({float(pit.solve(scalar_problem, seed=3).value([0.3])) for _ in range(2)}) == 1


@pytest.mark.xdist_group("scalar_problem")
def test_new_params_compile_nothing_and_a_constant_cost_does_not_change_the_policy(
    scalar_problem, scalar_solution, caplog
):
    first = scalar_solution
    pit.solve(scalar_problem, initial=first)
    with jax.log_compiles():
        second = pit.solve(
            scalar_problem.replace(params={"pole": 2.0, "offset": 1e6}), initial=first
        )
    assert "Compiling" not in caplog.text
    assert second.policy([0.5])[0] == pytest.approx(-0.5 * compute_gain(2), rel=0.02)


@pytest.mark.xdist_group("scalar_problem")
def test_upper_bound_holds_after_an_initial_policy(scalar_problem):
    solution = pit.solve(scalar_problem, pit.PinnPI(reliable=True), initial=lambda x: -3 * x)
    x = np.linspace(-1, 1, 21)
    excess = solution.upper_bound(x[:, None]) - compute_gain(1) * (x**2 + 0.04)
    assert excess.min() > -1e-6
    assert excess.max() < 0.02


@pytest.mark.xdist_group("scalar_problem")
def test_the_time_limit_raises_with_the_best_iterate(scalar_problem):
    with pytest.raises(pit.NotConverged, match="time limit") as error:
        pit.solve(scalar_problem, tolerance=1e-12, time_limit=1e-9)
    assert np.isfinite(error.value.solution.policy([0.5])).all()


@pytest.mark.xdist_group("pendulum")
def test_the_published_recipe_does_not_converge_on_the_pendulum():
    case = reference_problems.create_pendulum()
    with pytest.raises(pit.NotConverged) as error:
        pit.solve(case.problem, pit.PinnPI.published(100, 64, 1e-3))
    assert (
        0.1
        < case.compute_value_error(error.value.solution)
        < 2 * error.value.solution.report.value_error
    )


ILL_POSED = {
    "paths diverge": {
        "drift": lambda x, a: 2 * x + a,
        "cost": lambda x, a: x @ x,
        "actions": pit.Box([-1], [1]),
    },
    "action is unbounded": {
        "drift": lambda x, a: -x,
        "reward": lambda x, a: a[0] - x @ x,
        "actions": reference_problems.UNBOUNDED_ACTION,
    },
}


@pytest.mark.parametrize("method", [pit.PinnPI(), pit.GridPI()])
@pytest.mark.parametrize("cause", ILL_POSED)
def test_infinite_values_raise_not_converged(cause, method):
    problem = pit.ControlProblem(
        noise=0.1, discount_rate=0.5, states=pit.Box([-1], [1]), **ILL_POSED[cause]
    )
    with pytest.raises(pit.NotConverged, match=cause if method == pit.PinnPI() else "infinite"):
        pit.solve(problem, method)


def test_nan_beyond_an_open_boundary_is_reported():
    problem = pit.ControlProblem(
        drift=lambda x, a: a / 10 - jnp.sqrt(x),
        reward=lambda x, a: x[0] - a @ a,
        noise=0.5,
        discount_rate=0.5,
        states=pit.Box([0], [1]),
        actions=pit.Box([-1], [1]),
    )
    with pytest.raises(pit.ProblemError, match="drift gives NaN.*open boundary"):
        pit.solve(problem)


def test_wells_too_large_for_a_direct_solve():
    case = reference_problems.create_wells(45, seed=3)
    solution = pit.solve(case.problem)
    assert case.compute_value_error(solution) <= min(3e-3, 2 * solution.report.value_error)
    assert case.compute_policy_error(solution) <= 0.05
