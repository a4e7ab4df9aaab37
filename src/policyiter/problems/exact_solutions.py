"""Exact solutions of built-in control problems, for tests and studies. No solver uses them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from ..control.model.types import Actions, States, Values
from .continuous import WARP_AMPLITUDE, create_rotation_matrix, create_warp_matrix, warp_states

WELL_GRID, GRID_SPACING = np.linspace(-7, 7, 14001, retstep=True)


class ExactSolution(NamedTuple):
    """The optimal value, its gradient and the optimal policy, for states of shape `(n, d)`."""

    value: Callable[[States], Values]
    gradient: Callable[[States], States]
    policy: Callable[[States], Actions]


def solve_riccati(
    A: Float[np.ndarray, "d d"], B: Float[np.ndarray, "d m"]
) -> Float[np.ndarray, "d d"]:
    """The P for which `lqr(A, B, bounded=False)` has the value −xᵀPx, plus a constant.

    With the discount rate ρ = 0.5, it solves AᵀP + PA − ρP − PBBᵀP + 5I = 0.
    """
    d, m = B.shape
    return scipy.linalg.solve_continuous_are(A - 0.25 * np.eye(d), B, 5 * np.eye(d), np.eye(m))


def solve_unbounded_lqr(A: Float[np.ndarray, "d d"], B: Float[np.ndarray, "d m"]) -> ExactSolution:
    """V(x) = −xᵀPx − σ² tr(P) / ρ and u = −BᵀPx, for the default noise σ = 0.1."""
    P = solve_riccati(A, B)
    return ExactSolution(
        lambda x: -((x @ P) * x).sum(1) - 0.02 * np.trace(P),
        lambda x: -2 * x @ P,
        lambda x: -x @ P @ B,
    )


def solve_wells(d: int, seed: int = 0) -> ExactSolution:
    """V(x) = Σᵢ v(yᵢ), where y = Qᵀx and v is the value of `wells(1)`."""
    *_, value = generate_well_iterates(np.zeros((30, 1)))
    derivative, Q = np.gradient(value, GRID_SPACING), create_rotation_matrix(d, seed)
    return ExactSolution(
        lambda x: np.interp(x @ Q, WELL_GRID, value).sum(1),
        lambda x: np.interp(x @ Q, WELL_GRID, derivative) @ Q.T,
        lambda x: np.interp(x @ Q, WELL_GRID, derivative / 2).clip(-0.7, 0.7),
    )


def solve_warped_wells(d: int, seed: int = 0) -> ExactSolution:
    """The solution of `wells(d, seed)`, composed with the change of coordinates."""
    unwarped, mixing = solve_wells(d, seed), create_warp_matrix(d, seed)

    def compute_gradient(x: States) -> States:
        gradient = unwarped.gradient(warp_states(x, mixing))
        return gradient + WARP_AMPLITUDE * (gradient * np.cos(x @ mixing.T)) @ mixing

    return ExactSolution(
        lambda x: unwarped.value(warp_states(x, mixing)),
        compute_gradient,
        lambda x: unwarped.policy(warp_states(x, mixing)),
    )


def generate_well_iterates(
    residuals: Float[np.ndarray, "iteration #point"],
) -> Iterator[Float[np.ndarray, " point"]]:
    """Howard's iterates for `wells(1)` on `WELL_GRID`, by central differences, from the action 0.

    Each policy evaluation solves ρv − f v′ − σ² v″ / 2 = reward + the next row of `residuals`.
    """
    action, diffusion = np.zeros_like(WELL_GRID), 0.045 / GRID_SPACING**2
    for residual in residuals:
        drift = (np.sin(2 * WELL_GRID) - WELL_GRID / 2 + action) / (2 * GRID_SPACING)
        down, up = diffusion - drift, diffusion + drift
        down[0] = up[-1] = 0
        bands = np.array([-np.roll(up, 1), 0.5 + down + up, -np.roll(down, -1)])
        value = scipy.linalg.solve_banded((1, 1), bands, residual - 2 * WELL_GRID**2 - action**2)
        yield value
        action = np.clip(np.gradient(value, GRID_SPACING) / 2, -0.7, 0.7)
