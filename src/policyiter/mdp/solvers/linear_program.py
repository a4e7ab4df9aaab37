"""The linear program of Reliable Policy Iteration, solved with HiGHS by constraint generation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..model import matrices

if TYPE_CHECKING:
    from highspy import Highs

    from ..types import Indices, Matrix, PairMask, PairVector

FEASIBILITY_TOLERANCE = 1e-9  # relative to max|slack|
MAX_ROUNDS = 200  # of adding violated constraints
HIGHS_OPTIONS: dict[str, bool | str | float] = {
    "output_flag": False,
    "presolve": "off",
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": FEASIBILITY_TOLERANCE,
    "dual_feasibility_tolerance": FEASIBILITY_TOLERANCE,
}


class LinearProgram:
    """Maximize the mean of g = Φθ subject to g − γP_μ g ≤ slack and, optionally, g ≥ 0.

    At pair i, the first inequality is constraint i, and the second is constraint S·A + i.

    Args:
        features: Φ, `(S·A, n)`.
        transitions: P, `(S·A, S)`.
        state_features: γ Σ_a μ(a | s) Φ(s, a), `(S, n)`, whose product with P is γP_μ Φ.
        slack: the right side of the first inequality.
        is_allowed: the pairs at which the constraints apply.
        nonnegative: whether to require g ≥ 0.
    """

    def __init__(
        self,
        features: Matrix,
        transitions: Matrix,
        state_features: Matrix,
        slack: PairVector,
        is_allowed: PairMask,
        nonnegative: bool,
    ) -> None:
        self.features, self.transitions, self.state_features = features, transitions, state_features
        self.objective = np.ravel(features.sum(axis=0)) / is_allowed.sum()
        self.scale = float(np.abs(slack).max()) or 1.0
        self.right_sides = np.concatenate([slack / self.scale, np.zeros(slack.size)])
        self.is_enforced = np.concatenate([is_allowed, is_allowed & nonnegative])

    def solve(self, warm_start: Indices, max_objective: float) -> tuple[PairVector | None, Indices]:
        """Return g, or `None` if HiGHS fails, and the constraints that are nearest to active.

        Args:
            warm_start: constraints that are likely to be active.
            max_objective: a bound on mean(g) / max|slack|, which keeps every relaxation bounded.
        """
        solver = self._create_solver(max_objective)
        batch_size = max(2 * len(self.objective), 50)
        enforced = np.flatnonzero(self.is_enforced)
        sample_size = min(2 * batch_size, enforced.size)
        sample = np.random.default_rng(0).choice(enforced, sample_size, replace=False)
        batch, added = np.union1d(warm_start[self.is_enforced[warm_start]], sample), warm_start[:0]
        for _ in range(MAX_ROUNDS):
            self._add_constraints(solver, batch)
            added = np.concatenate([added, batch])
            if not _run_solver(solver):
                return None, added[:0]
            weights = np.array(solver.getSolution().col_value)
            g = self.features @ weights
            left_sides = np.concatenate(
                [g - self.transitions @ (self.state_features @ weights), -g]
            )
            violations = left_sides - self.right_sides
            active = added[np.argsort(-violations[added])[:batch_size]]
            violations[added] = violations[~self.is_enforced] = 0
            violated = np.flatnonzero(violations > FEASIBILITY_TOLERANCE)
            if not violated.size:
                break
            batch = np.sort(violated[np.argsort(-violations[violated])[:batch_size]])
        return self.scale * g, active

    def _create_solver(self, max_objective: float) -> Highs:
        """A solver with the objective, and no constraint but its upper bound."""
        import highspy

        solver = highspy.Highs()
        for name, value in HIGHS_OPTIONS.items():
            solver.setOptionValue(name, value)
        count = len(self.objective)
        columns = np.arange(count, dtype=np.int32)
        costs = -self.objective / (np.abs(self.objective).max() or 1.0)
        solver.addVars(count, np.full(count, -np.inf), np.full(count, np.inf))
        solver.changeColsCost(count, columns, costs)
        solver.addRow(-np.inf, max_objective, count, columns, self.objective)
        return solver

    def _add_constraints(self, solver: Highs, constraints: Indices) -> None:
        """`constraints` must be in ascending order."""
        from scipy.sparse import vstack

        pair_count = self.features.shape[0]
        bellman_pairs = constraints[constraints < pair_count]
        sign_pairs = constraints[constraints >= pair_count] - pair_count
        next_features = matrices.create_csr(self.transitions[bellman_pairs] @ self.state_features)
        bellman_rows = matrices.create_csr(self.features[bellman_pairs]) - next_features
        rows = vstack((bellman_rows, -matrices.create_csr(self.features[sign_pairs])), format="csr")
        count = len(constraints)
        lower, upper = np.full(count, -np.inf), self.right_sides[constraints]
        solver.addRows(count, lower, upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)


def _run_solver(solver: Highs) -> bool:
    """Whether the simplex method or, if it fails, the interior-point method finds the optimum."""
    from highspy import HighsModelStatus

    solver.run()
    if solver.getModelStatus() != HighsModelStatus.kOptimal:
        solver.clearSolver()
        solver.setOptionValue("solver", "ipm")
        solver.run()
        solver.setOptionValue("solver", "simplex")
    return solver.getModelStatus() == HighsModelStatus.kOptimal
