"""The Jacobian J of the residuals in factored form, and a least-squares solve without forming J."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import linalg
from jax.typing import DTypeLike
from jaxtyping import Float

from ....numerics.runtime.compilation import compile_function
from ....numerics.runtime.devices import map_chunks
from ....numerics.types import Matrix, Scalar, Vector
from ...config import CONFIG
from ...hjb.equations import LinearEquations, apply_operator
from ...hjb.network import Jets, Network
from ...model.types import Values

LinearMap = Callable[[Vector], Vector]


def compute_jacobian_factors(
    network: Network, matrices: list[Matrix], equations: LinearEquations, dtype: DTypeLike
) -> tuple[list[Jets], list[Jets]]:
    """For each matrix, the cotangents of its product and its input jets.

    A residual's gradient is the outer product of the two at its point, summed over the streams.
    """
    jets = network.compute_feature_jets(equations.y, equations.drift, equations.noise).astype(dtype)

    def sum_residuals(perturbations: list[Jets]) -> tuple[Scalar, list[Jets]]:
        residuals, inputs = apply_operator(network, matrices, equations, jets, perturbations)
        return residuals.sum(), inputs

    stream_counts = [jets.shape[1]] * (len(matrices) - 1) + [2]
    shapes = ((len(m), s, jets.shape[2]) for m, s in zip(matrices, stream_counts, strict=True))
    return jax.grad(sum_residuals, has_aux=True)([jnp.zeros(shape, dtype) for shape in shapes])


def compute_gram_matrix(rows: Matrix) -> Float[Array, "row row"]:
    """`rows @ rows.T`. Only the strips above the diagonal are multiplied."""
    edges = np.linspace(0, len(rows), 1 + min(1 + len(rows) // 250, 5)).astype(int)
    strips = [
        jnp.pad(rows[start:stop] @ rows[start:].T, ((0, 0), (start, 0)))
        for start, stop in itertools.pairwise(edges)
    ]
    upper, index = jnp.vstack(strips), jnp.arange(len(rows))
    return jnp.where(index >= index[:, None], upper, upper.T)


@compile_function
def solve_last_layers(
    network: Network,
    matrices: list[Matrix],
    equations: LinearEquations,
    offset_response: Values,
    target: Values,
    damping: Scalar,
) -> Vector:
    """argmin |J·change − target|² over the quadratic form and the output layer, flattened.

    The unit vector `offset_response` is projected out. Each pass over the points costs as much as
    one evaluation of the two layers.
    """

    def compute_last_factors(chunk: LinearEquations) -> tuple[Array, Array, Array]:
        cotangents, inputs = compute_jacobian_factors(network, matrices, chunk, jnp.float32)
        rows = sum(cotangents[-1][:, None, s] * inputs[-1][None, :, s] for s in range(2))
        return cotangents[-2].T, inputs[-2].T, jnp.vstack(rows).T  # type: ignore[arg-type]

    cotangents, inputs, output_jacobian = map_chunks(compute_last_factors, equations)
    response, target, damping = map(jnp.float32, (offset_response, target, damping))
    point_count, output_size = output_jacobian.shape
    fraction = min(1, 4 * output_size / point_count)
    gram = compute_gram_matrix(output_jacobian[: round(fraction * point_count)].T) / fraction
    ridge = (1e-2 * damping + 1e-7) * gram.diagonal().mean()
    output_inverse = _invert_gram(gram + ridge * jnp.eye(output_size, dtype=gram.dtype), 1e-5)
    # The quadratic form's block of JᵀJ is close to a Kronecker product.
    left, right = (_invert_gram(a[:, 0].T @ a[:, 0], 1e-3) for a in (cotangents, inputs))

    def split_layers(vector: Vector) -> tuple[Matrix, Vector]:
        shape = cotangents.shape[-1], inputs.shape[-1]
        return vector[:-output_size].reshape(shape), vector[-output_size:]

    def multiply_transpose(residuals: Values) -> Float[Array, " weight"]:
        residuals -= response * (response @ residuals)
        form = jnp.tensordot(cotangents * residuals[:, None, None], inputs, ((0, 1), (0, 1)))
        return jnp.append(form, residuals @ output_jacobian)

    def multiply_normal_matrix(change: Vector) -> Vector:
        form, output = split_layers(change)
        through_form = ((inputs @ form.T) * cotangents).reshape(point_count, -1).sum(1)
        product = multiply_transpose(through_form + output_jacobian @ output)
        return product.at[-output_size:].add(ridge * output)

    def apply_preconditioner(gradient: Vector) -> Vector:
        form, output = split_layers(gradient)
        return jnp.append(left @ form @ right * (point_count / 3), output_inverse @ output)

    right_side = multiply_transpose(target)
    return _run_conjugate_gradients(multiply_normal_matrix, apply_preconditioner, right_side)


def _run_conjugate_gradients(
    multiply: LinearMap, precondition: LinearMap, right_side: Vector
) -> Vector:
    """JAX's own starts with a product by constant zeros, for which XLA 0.10 reads out of bounds."""

    def take_step(_: int, carry: tuple[Vector, ...]) -> tuple[Vector, ...]:
        x, residual, direction, previous_product = carry
        preconditioned = precondition(residual)
        product = residual @ preconditioned
        direction = preconditioned + product / previous_product * direction
        image = multiply(direction)
        step = jnp.nan_to_num(product / (direction @ image))
        return x + step * direction, residual - step * image, direction, product + 1e-30

    zeros, count = jnp.zeros_like(right_side), CONFIG.gauss_newton.conjugate_gradient_step_count
    return jax.lax.fori_loop(0, count, take_step, (zeros, right_side, zeros, jnp.float32(1)))[0]


def _invert_gram(gram: Matrix, regularization: float) -> Matrix:
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    shift = identity * regularization * (gram.diagonal().mean() + gram.diagonal())
    return linalg.cho_solve(linalg.cho_factor(gram + shift), identity)
