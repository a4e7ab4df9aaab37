"""Policy improvement, and the linear equations that the improved policy's value must satisfy."""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.devices import map_chunks
from ...numerics.types import Matrix
from ..model.greedy import select_greedy_action
from ..model.model import Model, Terms
from ..model.space import OUTWARD_SIGNS
from ..model.state_constraints import find_feasible_actions
from ..model.types import Actions, Mask, Noise, RegimeValues, State, States, Values
from .network import Jets, Network, Weights

MIN_LAYER_WIDTH = 0.004  # in lengths: a much narrower boundary layer is not resolved
MAX_NOISE_COLUMNS = 24
BOUNDARY_WEIGHT = 2.0


class LinearEquations(NamedTuple):
    """At each state y, the residual `source + value_weights·v + drift·∇v + ½ tr(noiseᵀ ∇²v noise)`.

    The HJB equation of a policy, boundary conditions and regression all take this form. v has one
    entry for each combination of regimes. `noise` holds matrices or, for a shallow network,
    diagonals.
    """

    y: States
    source: Values
    value_weights: RegimeValues
    drift: States
    noise: Noise

    @classmethod
    def create_zeros(cls, model: Model, weights: Weights, y: States) -> LinearEquations:
        value_weights = np.zeros((len(y), model.space.combination_count))
        column_count = min(model.noise_size, MAX_NOISE_COLUMNS)
        noise = np.zeros(y.shape if _uses_diagonal(model, weights) else (*y.shape, column_count))
        return cls(y, np.zeros(len(y)), value_weights, np.zeros(y.shape), noise)

    @property
    def variance(self) -> States:
        noise = np.atleast_3d(self.noise)
        return np.einsum("ndk,ndk->nd", noise, noise)

    def compute_directional_variance(self, directions: States) -> Values:
        """|noiseᵀ·direction|² at each state."""
        if self.noise.ndim == 2:
            return ((directions * self.noise) ** 2).sum(1)
        return (np.einsum("nd,ndk->nk", directions, self.noise) ** 2).sum(1)

    def sketch_noise(self, column_count: int, rng: np.random.Generator) -> Noise:
        """Random columns with the noise's expected covariance; the noise, if it is as narrow."""
        noise = self.noise
        if noise.ndim == 3 and noise.shape[-1] <= column_count + 1:
            return noise
        bits = rng.integers(2, size=(len(noise), noise.shape[-1], column_count), dtype=np.int8)
        signs = (2 * bits - 1) / np.sqrt(column_count)
        return noise[..., None] * signs if noise.ndim == 2 else noise @ signs

    def split_probes(
        self, model: Model, probe_count: int, rng: np.random.Generator
    ) -> tuple[LinearEquations, Noise]:
        """Equations for the residuals, and `probe_count` noise columns for their gradient.

        The two share no random numbers, so the gradient of the squared residual is unbiased.
        """
        if self.noise.ndim == 2 or model.noise_size <= MAX_NOISE_COLUMNS:
            return self, self.sketch_noise(probe_count, rng)
        sampled, exact = np.split(self.noise, [MAX_NOISE_COLUMNS], axis=-1)
        remainder = np.sqrt(MAX_NOISE_COLUMNS / (MAX_NOISE_COLUMNS - probe_count)) * sampled
        remainder[..., :probe_count] = 0
        probes = np.sqrt(MAX_NOISE_COLUMNS / probe_count) * sampled[..., :probe_count]
        return self._replace(noise=np.dstack([remainder, exact])), np.dstack([probes, exact])


class PolicyImprovement(NamedTuple):
    """The greedy policy at a batch of states, with its equations and the value that induced it."""

    equations: LinearEquations
    value: Values
    action: Actions
    unbounded_action: Mask


def select_greedy_actions(
    model: Model,
    network: Network,
    weights: Weights,
    y: States,
    gradient: States,
    warm_start: Actions | None = None,
) -> Actions:
    """The greedy actions for this `gradient` and, if it is needed, the network's Hessian."""
    hessian = network.compute_hessian(weights, y) if model.has_controlled_noise else None
    select = jax.vmap(functools.partial(select_greedy_action, model))
    return select(y, gradient, hessian, warm_start)


@compile_function
def improve_policy(
    model: Model,
    network: Network,
    weights: Weights,
    y: States,
    normals: States,
    action: Actions | None,
) -> PolicyImprovement:
    """The equations reward + 𝓛v − λv = 0 of the greedy policy, or else of `action`.

    A nonzero row of `normals`, ±1 on one axis, selects the boundary condition instead:
    v = exit value if the boundary absorbs, and ∂v/∂n = 0 if it reflects.
    """
    space, rate = model.space, model.discount_rate
    regime_values, gradient = network.compute_values_and_gradient(weights, y)
    regime_mask = space.get_combination_mask(y)
    value = (regime_values * regime_mask).sum(1)
    on_boundary = (normals * OUTWARD_SIGNS[:, None] > 0).transpose(1, 0, 2)
    is_absorbing = (on_boundary & space.is_absorbing).any((1, 2))
    is_reflecting = (on_boundary & space.is_reflecting).any((1, 2))
    exit_value = jnp.where(is_absorbing, jax.vmap(model.compute_exit_value)(y), value)
    if action is None:
        if space.is_absorbing.any():
            # If the exit value exceeds v, the policy exits, whatever the gradient of v.
            exit_gain = jnp.maximum(exit_value - value, 0)[:, None]
            gradient = gradient + normals * exit_gain / (MIN_LAYER_WIDTH * network.length)
        action = select_greedy_actions(model, network, weights, y, gradient)
    else:
        action = find_feasible_actions(model, y, action)
    terms = jax.vmap(model.compute_terms)(y, action)
    value_weights = regime_mask @ space.regime_generator - rate * regime_mask
    noise = terms.noise if _uses_diagonal(model, weights) else jax.vmap(_limit_columns)(terms, y)
    equations = LinearEquations(y, terms.reward, value_weights, terms.drift, noise)
    if (space.is_absorbing | space.is_reflecting).any():
        scaled_normals = normals / network.length
        speed = (terms.drift * scaled_normals).sum(1)
        diffusion = (terms.variance * scaled_normals**2).sum(1) / 2
        attainability = _compute_attainability(speed, diffusion)
        weight = BOUNDARY_WEIGHT * attainability * (rate + abs(speed) + diffusion)
        conditions = LinearEquations(
            y,
            jnp.where(is_absorbing, weight * exit_value, 0),
            -(is_absorbing * weight)[:, None] * regime_mask,
            -(is_reflecting * weight)[:, None] * normals * network.length,
            jnp.zeros_like(noise),
        )
        mask = is_absorbing | is_reflecting
        equations = jax.tree.map(lambda a, b: jnp.where(mask, a.T, b.T).T, conditions, equations)
    is_unbounded = jax.vmap(model.is_action_unbounded)(y, action)
    return PolicyImprovement(equations, value, action, is_unbounded)


def apply_operator(
    network: Network,
    matrices: list[Matrix],
    equations: LinearEquations,
    jets: Jets,
    perturbations: list[Jets] | None = None,
) -> tuple[Values, list[Jets]]:
    """The residuals without the source and the offset, and the input jets of each matrix."""
    inputs: list[Jets] = []
    if equations.noise.ndim == 2:
        heads = network.propagate_shallow_jets(matrices, jets)
    else:
        heads, inputs = network.propagate_jets(matrices, jets, perturbations)
    regime_mask = network.space.get_combination_mask(equations.y).T.astype(jets.dtype)
    value_weights = equations.value_weights.T.astype(jets.dtype)
    return (value_weights * heads[:, 0] + regime_mask * heads[:, 1]).sum(0), inputs


@compile_function
def compute_residuals(network: Network, weights: Weights, equations: LinearEquations) -> Values:
    def apply_to_chunk(chunk: LinearEquations) -> Values:
        jets = network.compute_feature_jets(chunk.y, chunk.drift, chunk.noise)
        return apply_operator(network, weights.matrices, chunk, jets)[0]

    constant = equations.source + equations.value_weights.sum(1) * weights.offset
    return constant + map_chunks(apply_to_chunk, equations)


def _uses_diagonal(model: Model, weights: Weights) -> bool:
    return weights.is_shallow and len(model.functions.noise.shape) < 2


def _limit_columns(terms: Terms, y: State) -> Matrix:
    """The noise matrix or, if it is very wide, random columns with its expected covariance."""
    noise_size = terms.noise.shape[-1]
    if noise_size <= MAX_NOISE_COLUMNS:
        return terms.noise_matrix
    key = jax.random.key(jax.lax.bitcast_convert_type(y.sum().astype(jnp.float32), jnp.int32))
    signs = jax.random.rademacher(key, (MAX_NOISE_COLUMNS, noise_size), y.dtype)
    columns = jax.vmap(terms.compute_diffusion_increment, out_axes=1)(signs)
    return columns / np.sqrt(MAX_NOISE_COLUMNS)


def _compute_attainability(outward_speed: Values, diffusion: Values) -> Values:
    """Pe / (exp Pe − 1): 1 where paths reach the boundary, and 0 where the drift prevents it."""
    peclet = jnp.clip(-outward_speed * MIN_LAYER_WIDTH / (diffusion + 1e-300), 1e-9, 50)
    return jnp.where((outward_speed <= 0) & (diffusion == 0), 0, peclet / jnp.expm1(peclet))
