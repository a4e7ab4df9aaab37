import pytest
from quadratic_networks import create_linear_problem

import policyiter as pit
from policyiter.control.pinn.solver.state import DefaultState, RunRecord
from policyiter.control.verification.error_estimation import NO_ESTIMATE


@pytest.mark.parametrize(("tail", "expected"), [(0.0, "stalled"), (0.1, "diverged")])
def test_an_earlier_finite_value_refutes_divergence(tail, expected):
    run = pit.PinnPI().prepare(create_linear_problem(), seed=0, tolerance=None, initial=None)
    iterate = run.create_iterate((4,), 1.0, run.create_rng(RunRecord(None)))
    best = NO_ESTIMATE._replace(value_error=0.2, policy_gap=0.2, tail=tail)
    record = RunRecord(iterate, best, divergence_count=99)
    state = DefaultState(iterate, record, None, None, is_done=True)
    assert run.build_solution(state)[1].status == expected
