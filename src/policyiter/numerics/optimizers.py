"""Adam and SOAP updates for one weight matrix.

SOAP is Adam in the eigenbases of the gradient's row and column covariances (Vyas and others, 2024).
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from .types import Matrix, Scalar


class AdamState(NamedTuple):
    """The bias-corrected first and second moments of the gradient."""

    mean: Matrix
    square: Matrix
    step_count: Scalar


class SoapState(NamedTuple):
    """`adam` is in the coordinates of `bases`. Each pair is for the rows, then the columns."""

    adam: AdamState
    covariances: tuple[Matrix, Matrix]
    bases: tuple[Matrix, Matrix]


def initialize_adam(matrix: Matrix) -> AdamState:
    zeros = np.zeros(matrix.shape, np.float32)
    return AdamState(zeros, zeros, np.zeros((), np.float32))


def initialize_soap(matrix: Matrix) -> SoapState:
    left, right = (np.eye(size, dtype=np.float32) for size in matrix.shape)
    return SoapState(initialize_adam(matrix), (0 * left, 0 * right), (left, right))


def compute_adam_step(
    gradient: Matrix, state: AdamState, beta1: float, beta2: float
) -> tuple[Matrix, AdamState]:
    """The step to subtract for a learning rate of 1, and the next state."""
    count = state.step_count + 1
    mean = state.mean + (1 - beta1) / (1 - beta1**count) * (gradient - state.mean)
    square = state.square + (1 - beta2) / (1 - beta2**count) * (gradient**2 - state.square)
    return mean / (jnp.sqrt(square) + 1e-12), AdamState(mean, square, count)


def compute_soap_step(
    gradient: Matrix, state: SoapState, beta1: float, beta2: float
) -> tuple[Matrix, SoapState]:
    """As `compute_adam_step`. Entries are clipped to ±1, since the bases may be out of date."""
    (left, right), (rows, columns) = state.bases, state.covariances
    step, adam = compute_adam_step(left.T @ gradient @ right, state.adam, beta1, beta2)
    covariances = beta2 * rows + gradient @ gradient.T, beta2 * columns + gradient.T @ gradient
    return left @ jnp.clip(step, -1, 1) @ right.T, SoapState(adam, covariances, state.bases)


def update_soap_bases(state: SoapState) -> SoapState:
    """Recompute the eigenbases, and express the moments in them."""
    new_left, new_right = (
        jnp.linalg.eigh(covariance / (jnp.abs(covariance).max() + 1e-30))[1]
        for covariance in state.covariances
    )
    left, right = state.bases[0].T @ new_left, state.bases[1].T @ new_right
    mean, square, count = state.adam
    adam = AdamState(left.T @ mean @ right, left.T**2 @ square @ right**2, count)
    return SoapState(adam, state.covariances, (new_left, new_right))
