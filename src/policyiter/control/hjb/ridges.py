"""Directions along which a problem with many states is not linear-quadratic.

The value is mostly nonlinear along the same directions as the model. From random weights, gradient
descent needs a number of samples that is cubic in the number of states to find them.
"""

from __future__ import annotations

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...numerics.runtime.compilation import compile_function
from ...numerics.types import NumericArray
from ..model.model import Model
from ..model.types import Action, Hessian, State, States, Values
from ..problem.scaling import ProblemScales

Directions: TypeAlias = Float[np.ndarray, "direction state"]
Derivatives: TypeAlias = tuple[
    Float[NumericArray, "batch state state"], Float[NumericArray, "state action"]
]


def find_ridge_directions(scales: ProblemScales) -> Directions:
    """Unit rows, for states in units of `length`: the model's ridges, then the actuated ones."""
    hessians, action_jacobian = _sample_derivatives(scales)
    directions = np.zeros((0, len(scales.length)))
    if np.isfinite(hessians).all():
        first, second = hessians[1:3] - hessians[0]
        directions = _find_common_directions(first, second, np.abs(hessians).max())
    for row in _normalize_rows(np.linalg.pinv(np.nan_to_num(action_jacobian, posinf=0, neginf=0))):
        if np.abs(directions @ row).max(initial=0) < 0.98:
            directions = np.vstack([directions, row])
    return directions


def has_ridge_structure(scales: ProblemScales) -> bool:
    """Whether the Hamiltonian is a quadratic plus functions of at most d linear forms."""
    hessians, _ = _sample_derivatives(scales)
    if not np.isfinite(hessians).all():
        return False
    first, second, held_out = hessians[1:] - hessians[0]
    magnitude = np.abs(hessians).max()
    u = _find_common_directions(first, second, magnitude)
    coefficients = np.linalg.lstsq((u @ u.T) ** 2, ((u @ held_out) * u).sum(1))[0]
    return bool(np.abs(held_out - u.T * coefficients @ u).max() <= 1e-6 * magnitude)


def _sample_derivatives(scales: ProblemScales) -> Derivatives:
    costate = np.random.default_rng(0).normal(size=len(scales.length))
    y, action = scales.sampled_states[:4], scales.sampled_actions[0]
    return jax.device_get(_compute_derivatives(scales.model, scales.length, costate, y, action))


def _find_common_directions(first: Hessian, second: Hessian, magnitude: float) -> Directions:
    """The vectors u, if both matrices are sums of multiples of u uᵀ (Jennrich's method)."""
    eigenvalues, eigenvectors = np.linalg.eigh(first)
    is_nonzero = np.abs(eigenvalues) > 1e-10 * magnitude
    basis = eigenvectors[:, is_nonzero]
    ratios, vectors = np.linalg.eig(basis.T @ second @ basis / eigenvalues[is_nonzero])
    return _normalize_rows((basis @ np.where(ratios.imag < 0, vectors.imag, vectors.real)).T)


def _normalize_rows(rows: Directions) -> Directions:
    norms = np.linalg.norm(rows, axis=1)
    return rows[norms > 0] / norms[norms > 0, None]


@compile_function
def _compute_derivatives(
    model: Model, length: State, costate: State, y: States, action: Action
) -> Derivatives:
    """The Hessian of one Hamiltonian at each state, and ∂drift/∂action at the first."""
    rewards = jax.vmap(model.compute_terms, (0, None))(y, action).reward
    reward_scale = jnp.abs(rewards).mean() + 1e-300

    def compute_hamiltonian(y: State) -> Values:
        terms = model.compute_terms(y, action)
        return terms.reward / reward_scale + (terms.drift / length) @ costate

    action_jacobian = jax.jacfwd(lambda a: model.compute_terms(y[0], a).drift / length)(action)
    return jax.vmap(jax.hessian(compute_hamiltonian))(y) * length * length[:, None], action_jacobian
