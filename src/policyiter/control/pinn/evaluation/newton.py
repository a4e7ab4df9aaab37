"""Damped Gauss-Newton steps with a line search."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Float

from ....numerics.runtime.compilation import compile_function
from ....numerics.types import Matrix, Vector
from ...config import CONFIG
from ...hjb.equations import LinearEquations
from ...hjb.network import Network
from ...model.types import Values
from .fitting import LeastSquares
from .jacobian import compute_gram_matrix, compute_jacobian_factors, solve_last_layers


def take_gauss_newton_step(
    fit: LeastSquares, matrices: list[Matrix], damping: float, dtype: np.dtype, frozen_count: int
) -> tuple[list[Matrix], Values, float]:
    """Step along −(JᵀJ + damping)⁻¹Jᵀr. Returns the matrices, their residuals and the next damping.

    `dtype` is that of the Jacobian J. The first `frozen_count` matrices are unchanged. If the
    others are too large for a direct solve, they must be the last two.
    """
    config, initial_residuals = CONFIG.gauss_newton, fit.eliminate_offset(fit.initial_residuals)
    scale = np.abs(initial_residuals).max()
    response = fit.offset_response / max(float(np.linalg.norm(fit.offset_response)), 1e-300)
    system = fit.network, matrices, fit.equations, response, initial_residuals / scale
    frozen, trained = matrices[:frozen_count], matrices[frozen_count:]
    sizes = [matrix.size for matrix in trained]
    if sum(sizes) > CONFIG.network_size.max_direct_weight_count:
        direction = np.asarray(solve_last_layers(*system, damping), float)
    else:
        gram, gradient = jax.device_get(_build_normal_equations(*system, dtype, frozen_count))
        if not (np.isfinite(gradient + gram.diagonal()).all() and gradient.any()):
            return matrices, fit.initial_residuals, damping
        direction, damping = _solve_damped_system(gram, gradient, sizes, damping)
    changes = np.split(-scale * direction, np.cumsum(sizes)[:-1])

    best, best_loss = (matrices, fit.initial_residuals), initial_residuals @ initial_residuals
    best_factor = None
    for length, damping_factor in config.line_search:
        pairs = zip(trained, changes, strict=True)
        trial = frozen + [
            matrix + length * change.reshape(matrix.shape) for matrix, change in pairs
        ]
        residuals = fit.compute_residuals(trial)
        if (loss := np.sum(fit.eliminate_offset(residuals) ** 2)) < best_loss:
            best, best_loss, best_factor = (trial, residuals), loss, damping_factor
        elif best_factor:
            break
    damping *= best_factor or config.rejection_damping_factor
    return *best, float(np.clip(damping, np.finfo(dtype).eps, config.max_damping))


@functools.partial(compile_function, static_argnames=("dtype", "frozen_count"))
def _build_normal_equations(
    network: Network,
    matrices: list[Matrix],
    equations: LinearEquations,
    offset_response: Values,
    target: Values,
    dtype: np.dtype,
    frozen_count: int,
) -> tuple[Matrix, Vector]:
    """JᵀJ and Jᵀ·target, with the unit vector `offset_response` projected out of J."""
    factors = compute_jacobian_factors(network, matrices, equations, dtype)
    cotangents, inputs = jax.lax.optimization_barrier(factors)
    blocks = [
        sum(left[:, None, s] * right[None, :, s] for s in range(left.shape[1]))
        for left, right in zip(cotangents[frozen_count:], inputs[frozen_count:], strict=True)
    ]
    blocks = [*jax.lax.optimization_barrier(blocks), offset_response, target]
    rows = jnp.vstack([jnp.reshape(block, (-1, len(target))) for block in blocks], dtype=dtype)
    gram = compute_gram_matrix(rows)
    projection = gram[:-2, -2]
    return gram[:-2, :-2] - jnp.outer(projection, projection), gram[:-2, -1]


def _solve_damped_system(
    gram: Float[np.ndarray, "weight weight"], gradient: Vector, sizes: list[int], damping: float
) -> tuple[Float[np.ndarray, " weight"], float]:
    """The solution, and the smallest damping from `damping` up that permits a Cholesky solve.

    The quadratic form has far less damping, so that linear-quadratic problems are solved exactly.
    """
    diagonal = np.abs(gram.diagonal())
    min_shift = 30 * np.finfo(gram.dtype).eps * (diagonal + diagonal.mean() / 100)
    matrix_factors = [1.0] * (len(sizes) - 2) + [CONFIG.gauss_newton.quadratic_damping, 1.0]
    factors = np.repeat(matrix_factors, sizes)
    while True:
        damped = gram.copy()
        damped.flat[:: len(gram) + 1] += damping * diagonal.mean() * factors + min_shift
        try:
            cholesky = scipy.linalg.cho_factor(damped.T, overwrite_a=True, check_finite=False)
        except scipy.linalg.LinAlgError:
            damping, min_shift = 3 * damping, 10 * min_shift
        else:
            solution = scipy.linalg.cho_solve(cholesky, gradient, check_finite=False)
            return solution.astype(float), damping
