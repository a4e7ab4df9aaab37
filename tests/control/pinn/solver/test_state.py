import numpy as np

from policyiter.control.pinn.solver.state import ConsistencyState


def test_a_value_that_increases_beyond_its_error_estimates_is_inconsistent():
    steady = rising = ConsistencyState()
    for step in range(6):
        steady = steady.add_iterate(np.full(3, 1 - 0.5**step), error=0.5**step)
        rising = rising.add_iterate(np.full(3, 1 + 0.1 * step), error=0.01)
    assert (steady.violation_score, rising.violation_score) == (0, 5)
