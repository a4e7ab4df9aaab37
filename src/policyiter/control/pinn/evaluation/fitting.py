"""Linear equations as a dimensionless least-squares problem."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from ....numerics.runtime.devices import shard_rows
from ....numerics.types import Matrix, Scalar
from ...config import CONFIG
from ...hjb.candidate import Candidate
from ...hjb.equations import LinearEquations, compute_residuals
from ...hjb.network import Network, Weights
from ...model.types import Values


class LeastSquares(NamedTuple):
    """Weighted equations for a network with the output scale 1 and the offset 0.

    Attributes:
        offset_response: the derivative of the residuals in a constant added to the value. That
            constant is eliminated exactly, so that a small discount rate costs no precision.
        initial_residuals: before the step.
    """

    network: Network
    equations: LinearEquations
    offset_response: Values
    initial_residuals: Values

    def compute_residuals(self, matrices: list[Matrix]) -> Values:
        weights = Weights(matrices, np.float64(0))
        return np.asarray(compute_residuals(self.network, weights, self.equations))

    def solve_offset(self, residuals: Values) -> Scalar:
        """The constant that minimizes the sum of the squared residuals."""
        response = self.offset_response
        return -(residuals @ response) / (response @ response + 1e-30)

    def eliminate_offset(self, residuals: Values) -> Values:
        return residuals + self.solve_offset(residuals) * self.offset_response


def build_least_squares(
    candidate: Candidate,
    equations: LinearEquations,
    weights: Values,
    offset_response: Values,
    rng: np.random.Generator,
    violation_weight: float = 1.0,
) -> tuple[LeastSquares, float]:
    """The problem of fitting `equations`, and their mean absolute residual.

    Negative residuals count `violation_weight` times as much as positive ones. With many noise
    columns the Jacobian uses only a few random probes, but the step starts from exact residuals.
    """
    config, network = CONFIG.gauss_newton, candidate.network
    equations, probes = equations.split_probes(candidate.model, config.probe_count, rng)
    residuals = candidate.compute_residuals(equations)
    weights = np.where(np.isfinite(residuals), weights, 0)
    residuals, response = (np.where(weights > 0, a, 0) for a in (residuals, offset_response))
    weighted_response = weights**2 * response
    projection = (
        response * (weighted_response @ residuals) / (weighted_response @ response + 1e-300)
    )
    centered = weights * (residuals - projection)
    if violation_weight > 1:
        weights = weights * np.where(residuals < 0, np.sqrt(violation_weight), 1)
    else:
        # Only negative outliers count linearly. A true kink causes those, while a positive one is a
        # gain that the policy misses.
        threshold = config.outlier_threshold * np.sqrt(np.mean(centered**2)) + 1e-300
        weights = weights / np.sqrt(np.maximum(1, -centered / threshold))

    rates = np.abs(equations.value_weights).max(1) + np.abs(equations.drift / network.length).max(1)
    weights = weights / (np.nanmean(weights * rates) + 1e-300)

    def scale_rows(array: Matrix, factors: Values) -> Matrix:
        return np.where(weights > 0, array.T * factors, 0).T.copy()

    scaled = LinearEquations(
        y=np.where(weights[:, None] > 0, equations.y, equations.y[weights.argmax()]),
        source=0 * residuals,
        value_weights=scale_rows(equations.value_weights, weights),
        drift=scale_rows(equations.drift, weights),
        noise=scale_rows(probes, np.sqrt(weights)),
    )
    fit = LeastSquares(
        dataclasses.replace(network, output_scale=np.float64(1)),
        shard_rows(scaled),
        weights * response,
        weights * residuals / network.output_scale,
    )
    source = shard_rows(fit.initial_residuals - fit.compute_residuals(candidate.weights.matrices))
    fit = fit._replace(equations=fit.equations._replace(source=source))
    return fit, float(np.abs(centered).mean())
