import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_mdps import compute_optimal_values, compute_policy_values, create_random_mdp

import policyiter as pit
from policyiter.mdp.solvers.linear_program import LinearProgram


@pytest.mark.integration
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 10), st.booleans(), st.booleans())
def test_estimates_are_feasible_nondecreasing_lower_bounds(seed, feature_count, grow, conservative):
    mdp = create_random_mdp(seed)
    features = np.random.default_rng(seed).normal(size=(18, feature_count))
    method = pit.ReliablePI(features, grow=grow, conservative=conservative, iterations=6)
    run = method.prepare(mdp, seed=0, tolerance=None, initial=None)
    state, is_allowed = run.create_state(), mdp.rewards > -np.inf
    while not run.is_done(state):
        previous, (state, _) = state, run.run_step(state)
        f = state.estimate.reshape(6, 3)
        backup = mdp.compute_action_values((previous.policy * f).sum(1))
        true_q = mdp.compute_action_values(compute_policy_values(mdp, previous.policy))
        assert (f <= backup)[is_allowed].all()
        assert (f <= true_q)[is_allowed].all()
        assert previous.iteration_count == 0 or (state.estimate >= previous.estimate).all()

    solution, report = run.build_solution(state)
    policy_values = compute_policy_values(mdp, solution.probabilities(mdp.states))
    optimal_values = compute_optimal_values(mdp)
    norm = abs(optimal_values).max()
    assert (solution.lower_bound(mdp.states) <= policy_values).all()
    assert (optimal_values - policy_values).max() <= (report.policy_gap + 1e-12) * norm


@pytest.mark.integration
def test_grow_reaches_the_inventory_optimum_where_the_published_method_stalls():
    mdp, features = pit.problems.inventory(), np.random.default_rng(0).uniform(1, 5, (2500, 75))
    grown, published = (
        pit.solve(mdp, pit.ReliablePI(features, grow=grow)) for grow in (True, False)
    )
    assert 1000 <= grown.history["estimate"][-1] <= 1007.6940963
    assert published.report.status == "stalled"
    assert published.history["estimate"][-1] < published.history["true_value"][-1] < 1000


def test_run_continues_after_a_linear_program_fails(monkeypatch):
    monkeypatch.setattr(
        LinearProgram, "solve", lambda self, warm_start, max_objective: (None, warm_start)
    )
    mdp = create_random_mdp(1)
    solution = pit.solve(mdp, pit.ReliablePI(np.ones((18, 1))))
    np.testing.assert_allclose(solution.value(mdp.states), compute_optimal_values(mdp), rtol=1e-6)
