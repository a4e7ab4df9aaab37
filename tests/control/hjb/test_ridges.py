import jax
import numpy as np
import pytest
import reference_problems

import policyiter as pit
from policyiter.control.hjb.ridges import find_ridge_directions, has_ridge_structure
from policyiter.numerics.runtime.precision import use_float64
from policyiter.problems import exact_solutions


def test_ridges_are_found_in_skewed_coordinates():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(7, 12))
    mixing = rng.normal(size=(12, 7))
    problem = pit.ControlProblem(
        drift=lambda x, a: mixing @ (rows @ x) ** 3 + 0 * a,
        cost=lambda x, a: x @ x + a @ a,
        discount_rate=1,
        states=pit.Box(-np.ones(12), np.ones(12)),
        actions=pit.Box([-1], [1]),
    )
    with use_float64():
        directions = find_ridge_directions(problem.scales)
    cosines = abs(directions @ rows.T) / np.linalg.norm(rows, axis=1)
    assert len(directions) == 7
    np.testing.assert_allclose(cosines.max(0), 1, atol=1e-8)


@pytest.mark.integration
def test_warped_wells_solve_their_equation_and_have_no_ridges():
    problem, exact = pit.problems.warped_wells(4), exact_solutions.solve_warped_wells(4)
    x = np.random.default_rng(0).uniform(-1, 1, (50, 4))
    steps = 0.02 * np.eye(4)
    hessian = np.stack([(exact.gradient(x + s) - exact.gradient(x - s)) / 0.04 for s in steps], 1)
    with use_float64():
        terms = jax.device_get(jax.jit(jax.vmap(problem.model.compute_terms))(x, exact.policy(x)))
        assert not has_ridge_structure(problem.scales)
        assert has_ridge_structure(pit.problems.wells(4).scales)
    diffusion = np.einsum("nik,nij,njk->n", terms.noise, hessian, terms.noise) / 2
    generator = (terms.drift * exact.gradient(x)).sum(1) + diffusion
    assert (
        reference_problems.compute_relative_error(terms.reward + generator, 0.5 * exact.value(x))
        < 2e-3
    )
