import numpy as np
import pytest
import reference_plants
import reference_problems

import policyiter as pit


@pytest.mark.integration
def test_satellite_solution_is_optimal_converges_resumes_and_reloads(tmp_path):
    problem, checkpoint = pit.problems.satellite(), tmp_path / "checkpoint"
    with pytest.raises(pit.NotConverged, match="time limit"):
        pit.solve(problem, time_limit=1e-9, checkpoint=checkpoint)
    solution = pit.solve(problem, checkpoint=checkpoint)
    assert solution.network.is_residual
    starts, optimum = reference_plants.load_reference("satellite")
    costs, final_states = reference_plants.simulate_costs(problem, solution, starts, dt=0.01)
    assert reference_problems.compute_relative_error(costs, optimum) < 2e-3
    assert reference_problems.compute_relative_error(solution.value(starts), optimum) < min(
        1e-2, 2 * solution.report.value_error
    )
    assert np.abs(final_states / problem.space.widths).max() < 1e-4
    solution.save(tmp_path / "solution")
    np.testing.assert_array_equal(
        pit.load(tmp_path / "solution").value(starts), solution.value(starts)
    )
    assert pit.export(solution, tmp_path / "policy.c").exact
