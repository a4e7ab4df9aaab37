"""Discounted integrals of the HJB residual along rollouts."""

from __future__ import annotations

import jax
import numpy as np

from ..config import CONFIG
from ..hjb.candidate import Candidate
from ..hjb.equations import LinearEquations
from ..model.types import Values
from .nonsmooth_corrections import compute_value_jumps, find_ridge_crossings
from .rollouts import PathValues, Rollouts


class Quadrature:
    """Random nodes and their weights on each path of a candidate's greedy policy.

    Attributes:
        weights: of shape (node, path).
        improvement: the policy and its equations at the nodes, flattened.
        final_discount: at the end of each path; 0 if it was absorbed.
    """

    def __init__(self, candidate: Candidate, rollouts: Rollouts, rng: np.random.Generator) -> None:
        self.rollouts = rollouts
        rate, dt = candidate.model.discount_rate, rollouts.dt
        node_count, (step_count, path_count) = CONFIG.estimation.node_count, dt.shape
        self.discount = np.exp(-rate * rollouts.time)
        self.final_discount = np.exp(-rate * dt.sum(0)) * ~rollouts.absorbed.any(0)
        weights = self.discount * -np.expm1(-rate * dt) / rate
        # The trapezoid rule moves half of each step's weight to the next point.
        moved = weights / 2 * np.roll(dt > 0, -1, axis=0)
        moved[-1] = 0
        weights += np.roll(moved, 1, axis=0) - np.where(rollouts.absorbed, weights / 2, moved)
        # The time beyond the end of a path is extrapolated from its second half.
        second_half = dt * (np.arange(step_count) >= step_count // 2)[:, None]
        weights += self.final_discount / rate * normalize_weights(second_half)

        # Systematic importance sampling: half by weight, and half by discounted steps.
        by_steps = normalize_weights(self.discount * (dt > 0))
        probabilities = (normalize_weights(weights) + by_steps) / 2
        quantiles = (np.arange(node_count)[:, None] + rng.random(path_count)) / node_count
        pairs = zip(probabilities.cumsum(0).T, quantiles.T, strict=True)
        steps = np.array([np.searchsorted(*pair) for pair in pairs]).T.clip(0, step_count - 1)
        nodes = steps, np.arange(path_count)
        self.weights = weights[nodes] / np.maximum(node_count * probabilities[nodes], 1e-300)
        self.improvement = candidate.improve_policy(rollouts.y[nodes].reshape(steps.size, -1))

        node_steps, node_paths = map(np.ravel, np.broadcast_arrays(*nodes))
        crossings, ridge_states = find_ridge_crossings(
            candidate, rollouts, node_steps, node_paths, self.improvement.equations
        )
        if crossings.size:
            on_ridges = jax.tree.leaves(candidate.improve_policy(ridge_states))
            for array, rows in zip(jax.tree.leaves(self.improvement), on_ridges, strict=True):
                array[crossings] = rows

    def integrate_nodes(self, integrand: Values) -> PathValues:
        integrand = np.where(self.weights > 0, integrand.reshape(self.weights.shape), 0)
        return (self.weights * integrand).sum(0)

    def estimate_errors(self, candidate: Candidate) -> PathValues:
        """An unbiased estimate of V^π − v at each start, where v is the value of `candidate`.

        It is ∫ exp(−λt) residual dt, plus the discounted jumps of v, plus exit value − v at an
        absorption, plus ∇v·displacement at each reflection.
        """
        rollouts, space = self.rollouts, candidate.model.space
        errors = self.integrate_nodes(candidate.compute_residuals(self.improvement.equations))
        errors += (self.discount[1:] * compute_value_jumps(space, rollouts)).sum(0)
        steps, paths = np.nonzero(rollouts.absorbed[:-1] | rollouts.reflection[:-1].any(-1))
        if not steps.size:
            return errors
        reflection, (low, high) = rollouts.reflection[steps, paths], space.boundaries
        y = np.where(reflection < 0, high, rollouts.y[steps + 1, paths])
        y = np.where(reflection > 0, low, y)
        conditions = LinearEquations.create_zeros(candidate.model, candidate.weights, y)._replace(
            source=rollouts.exit_value[steps, paths],
            value_weights=-space.get_combination_mask(y) * rollouts.absorbed[steps, paths, None],
            drift=reflection,
        )
        boundary_errors = self.discount[steps + 1, paths] * candidate.compute_residuals(conditions)
        return errors + np.bincount(paths, boundary_errors, len(errors))

    def estimate_gains(self, reference: Candidate) -> PathValues:
        """The gain on each path from the greedy policy of `reference`, a closer estimate of V*."""
        stride = CONFIG.estimation.gain_stride
        nodes = np.arange(self.weights.size).reshape(self.weights.shape)[1::stride].ravel()
        current = LinearEquations(*(array[nodes] for array in self.improvement.equations))
        improved = reference.improve_policy(current.y).equations
        gains = reference.compute_residuals(improved) - reference.compute_residuals(current)
        weights = stride * self.weights[1::stride]
        gains = np.where(weights > 0, np.maximum(gains.reshape(weights.shape), 0), 0)
        return (weights * gains).sum(0)


def normalize_weights(weights: Values) -> Values:
    """`weights` divided by their sums over the first axis."""
    return weights / np.maximum(weights.sum(0), 1e-300)
