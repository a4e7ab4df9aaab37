"""Numerical tests of the PINN-PI paper's theorems, on problems with exact solutions."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from ... import problems
from ...control import NetworkSolution, PinnPI
from ...control.hjb.candidate import Candidate
from ...control.verification.error_estimation import compute_rms
from ...numerics.runtime.precision import use_float64
from ...plots.panels import create_panels
from ...problems import exact_solutions
from ...problems.continuous import get_lqr_matrices
from ..figures import plot_curves
from ..jobs import Job
from ..table import Table

UNBOUNDED_LQR = "lqr5, unbounded"
PROBLEMS = {
    "wells2": lambda: problems.wells(2),
    "wells5": lambda: problems.wells(5),
    UNBOUNDED_LQR: lambda: problems.lqr5(bounded=False),
}
RESIDUAL_NORMS = 1e-1, 1e-2, 1e-3, 1e-4, 1e-5
ITERATION_COUNT, POINT_COUNT = 10, 2048


def create_jobs(quick: bool) -> Iterator[Job]:
    """The tolerance is small, so that the iterates' errors span several orders of magnitude."""
    published = PinnPI.published(300, iterations=3) if quick else PinnPI.published(iterations=6)
    for name in list(PROBLEMS)[: 1 if quick else None]:
        problem = PROBLEMS[name]()
        options = {"watch": functools.partial(compute_errors, name), "tolerance": 5e-4}
        for method_name, method in {"published": published, "default": PinnPI()}.items():
            yield Job({"problem": name, "method": method_name}, problem, method, options=options)


def compute_errors(name: str, iterate: NetworkSolution) -> dict[str, float]:
    """RMS errors over the region. "true_error" is ‖v − V*‖ / ‖V*‖; the others are absolute."""
    problem = iterate.problem
    exact = (
        exact_solutions.solve_unbounded_lqr(*get_lqr_matrices(5))
        if name == UNBOUNDED_LQR
        else exact_solutions.solve_wells(problem.dimension)
    )
    x = problem.space.sample_states(problem.region, POINT_COUNT, np.random.default_rng(0))
    candidate = Candidate(problem.model, iterate.network, iterate.weights, POINT_COUNT)
    with use_float64():
        improved = candidate.improve_policy(x)
        residuals = candidate.compute_residuals(improved.equations)
    gradient_errors = np.linalg.norm(iterate.gradient(x) - exact.gradient(x), axis=1)
    return {
        "true_error": compute_rms(improved.value - exact.value(x)) / compute_rms(exact.value(x)),
        "hjb_residual": compute_rms(residuals),
        "gradient_error": compute_rms(gradient_errors),
        "policy_error": compute_rms(np.linalg.norm(improved.action - exact.policy(x), axis=1)),
    }


def compute_perturbed_iterates() -> Table:
    """Algorithm 1 on `wells(1)`, with a smooth random residual of given RMS in each evaluation."""
    grid = exact_solutions.WELL_GRID
    in_region = np.abs(grid) <= 1
    exact = exact_solutions.solve_wells(1).value(grid[in_region, None])
    rows = []
    for seed in range(5):
        frequencies = np.random.default_rng(seed).uniform(0, 4, (ITERATION_COUNT, 1))
        residuals = np.sin(frequencies * grid + seed)
        residuals /= np.sqrt(np.mean(residuals[:, in_region] ** 2, axis=1, keepdims=True))
        for norm in RESIDUAL_NORMS:
            for iteration, value in enumerate(
                exact_solutions.generate_well_iterates(norm * residuals), start=1
            ):
                error = compute_rms(value[in_region] - exact) / compute_rms(exact)
                rows.append(
                    {"residual": norm, "seed": seed, "iteration": iteration, "true_error": error}
                )
    return Table.from_rows(rows)


def summarize_errors(history: Table) -> Table:
    """For each problem and method: the final errors, and estimates of the theorems' constants."""
    rows = []
    for (problem, method), steps in history.select_finite("true_error").groups("problem", "method"):
        runs = [run for _, run in steps.groups("seed")]
        errors = [run["true_error"] for run in runs]
        logs = np.log(steps["hjb_residual"]), np.log(steps["true_error"])
        rows.append(
            {
                "problem": problem,
                "method": method,
                "last_error": np.mean([error[-1] for error in errors]),
                "last_residual": np.mean([run["hjb_residual"][-1] for run in runs]),
                "factor_per_iteration": np.mean(
                    [(error[-1] / error[0]) ** (1 / max(len(error) - 1, 1)) for error in errors]
                ),
                "power_of_residual": np.polyfit(*logs, 1)[0] if len(logs[0]) > 2 else np.nan,
                "policy_over_gradient": (steps["policy_error"] / steps["gradient_error"]).max(),
            }
        )
    return Table.from_rows(rows)


def create_figure(history: Table) -> Figure:
    figure, (decay_axes, residual_axes, policy_axes, perturbed_axes, floor_axes) = create_panels(5)
    perturbed = compute_perturbed_iterates()
    plot_curves(perturbed_axes, perturbed, "iteration", "true_error", by="residual")
    perturbed_axes.set(yscale="log", title="Algorithm 1 in one state, by residual")
    last_iterates = perturbed.select_rows(perturbed["iteration"] > ITERATION_COUNT - 3)
    floors = last_iterates.summary("true_error", "residual")
    floor_axes.loglog(floors["residual"], floors["mean"], "o-")
    floor_axes.set(
        xlabel="residual tolerance", ylabel="error floor", title="Algorithm 1 in one state"
    )

    steps = history.select_finite("true_error")
    steps["run"] = steps["problem"] + ": " + steps["method"]
    plot_curves(decay_axes, steps, "iteration", "true_error", by="run")
    decay_axes.set(yscale="log", title="Networks")
    for _, rows in steps.groups("run"):
        residual_axes.loglog(rows["hjb_residual"], rows["true_error"], ".")
        policy_axes.loglog(rows["gradient_error"], rows["policy_error"], ".")
    residual_axes.set(xlabel="HJB residual", ylabel="true error", title="Each iterate")
    policy_axes.set(xlabel="gradient error", ylabel="policy error", title="Each iterate")
    return figure
