"""Exact actions at the equilibria of a noiseless problem.

A small error in ∇v moves the closed loop's equilibrium, at a cost of second order that training
does not resolve. The optimal equilibrium follows from Pontryagin's conditions alone.
"""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from ....numerics.runtime.compilation import compile_function
from ....numerics.runtime.devices import map_batches
from ....numerics.types import Matrix, Scalar, Vector
from ...config import CONFIG
from ...hjb.candidate import Candidate
from ...hjb.network import Network, Weights
from ...model.greedy import compute_hamiltonian
from ...model.model import Model
from ...model.sets import Finite
from ...model.types import Action, State, States, Values
from ...problem.problem import ControlProblem

BATCH_SIZE = 512
DIFFERENCE_STEP = 1e-5  # in lengths


def correct_equilibria(
    problem: ControlProblem, candidate: Candidate, final_states: States, samples: States
) -> Candidate:
    """Make the greedy action exact at the optimal equilibria near `final_states`.

    The correction is linear in the network's last weights, and changes v least at `samples`.
    """
    if not problem.scales.is_deterministic or isinstance(problem.actions, Finite):
        return candidate
    network, weights = candidate.network, candidate.weights
    compute_basis = functools.partial(
        map_batches, functools.partial(_compute_basis, network, weights), BATCH_SIZE
    )

    def compute_derivatives(y: State, directions: States) -> list[Values]:
        """The derivatives of v and of the basis functions along each row of `directions`."""
        points = y + DIFFERENCE_STEP * np.vstack([directions, -directions])
        return [np.subtract(*np.split(a, 2)) / (2 * DIFFERENCE_STEP) for a in compute_basis(points)]

    rows, deficits = [], []
    guesses = _select_distinct_states(problem, final_states)
    for y, action in zip(guesses, candidate.improve_policy(guesses).action, strict=True):
        gradient = compute_derivatives(y, np.diag(network.length))[0] / network.length
        if equilibrium := _solve_equilibrium(problem, network, y, action, gradient):
            y, costate, directions = equilibrium
            derivatives, basis_derivatives = compute_derivatives(y, directions)
            rows.append(basis_derivatives)
            deficits.append((directions @ costate - derivatives) / network.output_scale)
    if not rows:
        return candidate

    constraints, covariance = np.vstack(rows), np.cov(compute_basis(samples)[1].T)
    metric = covariance + 1e-3 * covariance.diagonal().mean() * np.eye(len(covariance))
    responses = scipy.linalg.solve(metric, constraints.T, assume_a="pos")
    multipliers = np.linalg.lstsq(constraints @ responses, np.concatenate(deficits), rcond=1e-7)[0]
    *layers, quadratic, output = weights.matrices
    output_change, linear_change = np.split(responses @ multipliers, [output.size])
    quadratic = np.column_stack([quadratic[:, 0] + linear_change, quadratic[:, 1:]])
    return candidate.replace_weights(
        weights._replace(matrices=[*layers, quadratic, output + output_change])
    )


def _select_distinct_states(problem: ControlProblem, states: States) -> States:
    cells = np.nan_to_num(states / problem.scales.length / CONFIG.equilibria.min_separation).round()
    _, first, counts = np.unique(cells, axis=0, return_index=True, return_counts=True)
    # Each Newton step costs of the order of d³.
    count = np.clip(20_000 // problem.dimension**2, 1, CONFIG.equilibria.max_count)
    return states[first[np.lexsort((first, -counts))[:count]]]


def _solve_equilibrium(
    problem: ControlProblem, network: Network, y: State, action: Action, gradient: State
) -> tuple[State, State, States] | None:
    """The state and costate by Newton's method, and the directions that the actions move there.

    Returns None unless it converges to an interior state near `y`.
    """
    model, d = problem.model, problem.dimension
    scales = network.length, network.output_scale / network.length, model.action_scale
    units, guess = np.concatenate(scales), y
    unknowns = np.concatenate([y, gradient, action])
    # A Parameter axis is fixed, and has no costate equation.
    is_free = np.concatenate([np.tile(problem.space.is_dynamic, 2), np.ones(len(action), bool)])
    for _ in range(CONFIG.equilibria.newton_step_count):
        residual, jacobian = jax.device_get(
            _linearize_conditions(model, unknowns, units, problem.scales.characteristic_rate)
        )
        y, costate = unknowns[:d], unknowns[d : 2 * d]
        distance = np.abs((y - guess) / network.length).max()
        if not (np.isfinite(jacobian).all() and distance < CONFIG.equilibria.max_distance):
            return None
        if np.abs(residual[is_free]).max() < 1e-9:
            interior = ((problem.space.boundaries[0] < y) & (y < problem.space.boundaries[1])).all()
            directions = (jacobian * units)[:d, 2 * d :].T * network.length
            return (y, costate, directions) if interior else None
        step = np.linalg.lstsq(
            (jacobian * units)[np.ix_(is_free, is_free)], residual[is_free], 1e-10
        )[0]
        unknowns = unknowns.copy()
        unknowns[is_free] -= units[is_free] * step
    return None


@compile_function
def _linearize_conditions(
    model: Model, unknowns: Vector, units: Vector, rate: Scalar
) -> tuple[Vector, Matrix]:
    """The dimensionless residuals of drift = 0, ∂H/∂y = λp and ∂H/∂a = 0, and their Jacobian.

    The last is projected on the action set. `unknowns` and `units` are (y, p, a), concatenated.
    """
    split_indices = model.space.dimension, 2 * model.space.dimension
    length, costate_unit, action_unit = jnp.split(units, split_indices)
    reward_unit = length[0] * costate_unit[0] * rate

    def compute_residual(unknowns: Vector) -> tuple[Vector, Vector]:
        y, costate, action = jnp.split(unknowns, split_indices)

        def evaluate_hamiltonian(y: State, costate: State, action: Action) -> Scalar:
            return compute_hamiltonian(model, y, costate, None, action)

        by_state, drift, by_action = jax.grad(evaluate_hamiltonian, (0, 1, 2))(y, costate, action)
        ascended = model.project_action(y, action + action_unit**2 * by_action / reward_unit)
        residual = jnp.concatenate(
            [
                drift / (length * rate),
                (by_state - model.discount_rate * costate) / (costate_unit * rate),
                (ascended - action) / action_unit,
            ]
        )
        return residual, residual

    jacobian, residual = jax.jacfwd(compute_residual, has_aux=True)(unknowns)
    return residual, jacobian


@compile_function
def _compute_basis(network: Network, weights: Weights, y: States) -> tuple[Values, Matrix]:
    """v without its offset, and the functions that multiply the output and linear weights."""
    features = network.compute_features(y)
    heads, inputs = network.propagate_jets(weights.matrices, features[:, None])
    return heads[0, 0], jnp.concatenate([inputs[-1][:, 0], features]).T
