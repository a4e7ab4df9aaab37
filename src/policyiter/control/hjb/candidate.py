"""A value network on its problem, evaluated from NumPy in batches of one compiled size."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from ...numerics.runtime.devices import map_batches
from ..model.model import Model
from ..model.types import Actions, States, Values
from .equations import LinearEquations, PolicyImprovement, compute_residuals, improve_policy
from .network import Network, Weights


@dataclasses.dataclass(frozen=True)
class Candidate:
    model: Model
    network: Network
    weights: Weights
    batch_size: int

    def replace_weights(self, weights: Weights) -> Candidate:
        return dataclasses.replace(self, weights=weights)

    def replace_precision(self, uses_float32: bool) -> Candidate:
        """The precision applies to the greedy step. Residuals are always in float64."""
        network = dataclasses.replace(self.network, uses_float32=uses_float32)
        return dataclasses.replace(self, network=network)

    def convert_to_float32(self) -> Candidate:
        """The same with float32 matrices. The offset stays in float64."""
        weights = Weights(
            [np.asarray(matrix, np.float32) for matrix in self.weights.matrices],
            np.float64(self.weights.offset),
        )
        return self.replace_precision(uses_float32=True).replace_weights(weights)

    def improve_policy(
        self, y: States, normals: States | None = None, action: Actions | None = None
    ) -> PolicyImprovement:
        """See `equations.improve_policy`. By default no state has a boundary condition."""
        normals = np.zeros(y.shape) if normals is None else normals
        improve = functools.partial(improve_policy, self.model, self.network, self.weights)
        return map_batches(improve, self.batch_size, y, normals, action)

    def compute_residuals(self, equations: LinearEquations) -> Values:
        compute = functools.partial(compute_residuals, self.network, self.weights)
        return map_batches(compute, self.batch_size, equations)

    def compute_value(self, y: States) -> Values:
        """As the residual of v = 0, which needs no further compilation."""
        equations = LinearEquations.create_zeros(self.model, self.weights, y)
        mask = self.model.space.get_combination_mask(y)
        return self.compute_residuals(equations._replace(value_weights=mask))
