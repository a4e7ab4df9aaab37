"""Preconditioned BiCGSTAB. Unlike SciPy's, it terminates on the span of the residual."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ..types import Vector

MAX_STEPS = 50


def solve_bicgstab(
    multiply: Callable[[Vector], Vector],
    precondition: Callable[[Vector], Vector],
    right_side: Vector,
    target_span: float,
) -> Vector:
    """Solve Ax = `right_side`, where `multiply` applies A and `precondition` approximates A⁻¹.

    The iteration can diverge, so the iterate whose residual has the smallest span is returned.
    """
    best_x = x = np.zeros_like(right_side)
    min_span = float(np.ptp(right_side))
    target_span = min(target_span, 0.3 * min_span)
    residual = shadow_residual = direction = right_side
    rho = _compute_dot(shadow_residual, residual)
    with np.errstate(all="ignore"):
        for _ in range(MAX_STEPS):
            y = precondition(direction)
            Ay = multiply(y)
            alpha = rho / _compute_dot(shadow_residual, Ay)
            x, residual = x + alpha * y, residual - alpha * Ay
            if np.ptp(residual) <= target_span:
                return x
            z = precondition(residual)
            Az = multiply(z)
            omega = _compute_dot(Az, residual) / _compute_dot(Az, Az)
            x, residual = x + omega * z, residual - omega * Az
            span = float(np.ptp(residual))
            if span < min_span:
                best_x, min_span = x, span
            if not span > target_span:  # also for NaN
                break
            rho, previous_rho = _compute_dot(shadow_residual, residual), rho
            beta = rho / previous_rho * alpha / omega
            direction = residual + beta * (direction - omega * Ay)
    return best_x


def _compute_dot(left: Vector, right: Vector) -> np.float64:
    """A dot product without BLAS, whose threads cost more time than they save here."""
    return np.einsum("i,i", left, right)
