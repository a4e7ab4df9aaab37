import pytest
import reference_problems

import policyiter as pit


@pytest.mark.integration
def test_pendulum_matches_the_reference():
    case = reference_problems.create_pendulum()
    assert case.compute_value_error(pit.solve(case.problem, pit.GridPI())) <= 5e-3


@pytest.mark.parametrize(
    "create_case",
    [
        reference_problems.create_merton,
        reference_problems.create_sethi,
        reference_problems.create_firm,
        reference_problems.create_dividends,
        reference_problems.create_follower,
        reference_problems.create_fixed_cost,
        reference_problems.create_subsidy,
    ],
)
@pytest.mark.integration
def test_the_estimate_covers_the_error(create_case):
    case = create_case()
    solution = pit.solve(case.problem, pit.GridPI())
    assert case.compute_value_error(solution) <= min(1e-2, 2 * solution.report.value_error)


def test_grids_that_would_not_fit_raise_problem_error():
    for problem, points in (pit.problems.cartpole(), None), (pit.problems.pendulum(), 10**5):
        with pytest.raises(pit.ProblemError, match="memory"):
            pit.solve(problem, pit.GridPI(points))
