"""A grid over the state space, and multilinear interpolation on it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.devices import map_batches
from ...numerics.types import NumericArray, get_namespace
from ..model.space import OUTWARD_SIGNS, StateSpace
from ..model.types import Mask, State, States
from ..problem.problem import ControlProblem

BATCH_SIZE = 2048  # the same for all lattices, so that each function compiles once

Table: TypeAlias = Float[np.ndarray, "node ..."]
"""One row for each node, in C order over (combination of regimes, *continuous axes)."""

Stencil: TypeAlias = tuple[Int[Array, " corner"], Float[Array, " corner"]]
"""The table rows of a cell's corners, and their interpolation weights."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lattice:
    """`size` nodes on each continuous axis, for each combination of regimes.

    Node i has asinh((y − center) / scale) = origin + i·spacing, so that the nodes extend far past
    open boundaries. On an angle y = origin + i·spacing, and the first node follows the last.
    """

    space: StateSpace = dataclasses.field(metadata={"static": True})
    center: Float[NumericArray, " axis"]
    scale: Float[NumericArray, " axis"]
    origin: Float[NumericArray, " axis"]
    spacing: Float[NumericArray, " axis"]
    size: Int[NumericArray, ""]

    @classmethod
    def from_problem(cls, problem: ControlProblem, size: int, level: int) -> Lattice:
        """Finer levels also extend further, so that comparing two includes the truncation error."""
        space, length, center = problem.space, problem.scales.length, problem.scales.center
        axes = space.continuous_axes
        extent = np.where(space.is_log, length + 2 + level / 2, length * 3 * 1.3**level)
        limits = np.where(space.has_boundary, space.boundaries, center + OUTWARD_SIGNS * extent)
        limits = np.where(space.is_interval, limits, space.ranges)[:, axes]
        center, scale, is_periodic = center[axes], length[axes], space.is_periodic[axes]
        first, last = np.where(is_periodic, limits, np.arcsinh((limits - center) / scale))
        spacing = (last - first) / (size - 1 + is_periodic)
        return cls(space, center, scale, first, spacing, np.asarray(size, np.int64))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.combination_count, *[int(self.size)] * len(self.center)

    def get_coordinates(
        self, index: Float[NumericArray, "*batch #axis"]
    ) -> Float[NumericArray, "*batch axis"]:
        """The coordinates of the nodes with these indices on the continuous axes."""
        xp, uniform = get_namespace(index), self.origin + self.spacing * index
        return xp.where(self._is_periodic, uniform, self.center + self.scale * xp.sinh(uniform))

    def build_nodes(self) -> Float[np.ndarray, "node state"]:
        space, (low, high) = self.space, self.space.boundaries
        regimes = [regime.values for regime in space.regimes.values()]
        coordinates = self.get_coordinates(np.arange(int(self.size))[:, None])
        grids = np.meshgrid(*regimes, *coordinates.T, indexing="ij")
        order = np.argsort([*space.regimes, *space.continuous_axes])
        y = np.stack([grids[i].ravel() for i in order], axis=1)
        on_boundary = np.abs(y[:, None] - space.boundaries) < 1e-10 * space.widths
        return np.where(on_boundary[:, 0], low, np.where(on_boundary[:, 1], high, y))

    def is_on_truncated_edge(self, y: States) -> Mask:
        """Whether each node is the last one in the direction of an open boundary."""
        space, axes = self.space, self.space.continuous_axes
        indices = get_namespace(y).stack([0.5 + 0 * self.size, self.size - 1.5])
        inner_limits = self.get_coordinates(indices[:, None])
        is_open = (~space.has_boundary & space.is_interval)[:, axes]
        return (is_open & (OUTWARD_SIGNS * (y[..., None, axes] - inner_limits) > 0)).any((-1, -2))

    def compute_base_stencil(self, y: State) -> Stencil:
        """The stencil of one state in the first combination of regimes."""
        y = y[self.space.continuous_axes]
        uniform = jnp.where(self._is_periodic, y, jnp.arcsinh((y - self.center) / self.scale))
        position = (uniform - self.origin) / self.spacing
        lower_index = jnp.clip(jnp.floor(position), 0, self.size - 2 + self._is_periodic)
        left, right = self.get_coordinates(lower_index), self.get_coordinates(lower_index + 1)
        fraction = jnp.clip((y - left) / (right - left), 0, 1)
        offsets = np.array(list(itertools.product((0, 1), repeat=y.size)))
        indices = (lower_index.astype(int) + offsets) % self.size
        rows = (indices * self.size ** np.arange(y.size)[::-1]).sum(1)
        return rows, jnp.where(offsets, fraction, 1 - fraction).prod(1)

    def compute_stencil(self, y: State) -> Stencil:
        """The stencil of one state in its own regimes."""
        rows, weights = self.compute_base_stencil(y)
        combination = jnp.argmax(self.space.get_combination_mask(y))
        return rows + combination * self.size ** len(self.center), weights

    def interpolate_table(self, table: Table, y: States) -> Float[np.ndarray, "batch ..."]:
        """It indexes `table` in NumPy, so that a table of a new size compiles nothing."""
        rows, weights = map_batches(functools.partial(compute_stencils, self), BATCH_SIZE, y)
        return np.einsum("nc,nc...->n...", weights, table[rows])

    def differentiate_table(self, table: Table) -> Table:
        """Central differences along each state variable, on a new last axis."""
        grid = table.reshape(*self.shape, -1)
        result = np.zeros((*grid.shape, self.space.dimension))
        coordinates = self.get_coordinates(np.arange(int(self.size))[:, None])
        for i, axis in enumerate(self.space.continuous_axes):
            if self._is_periodic[i]:
                difference = np.roll(grid, -1, i + 1) - np.roll(grid, 1, i + 1)
                result[..., axis] = difference / (2 * self.spacing[i])
            else:
                result[..., axis] = np.gradient(grid, coordinates[:, i], axis=i + 1)
        return result.reshape(*table.shape, -1)

    def compute_derivatives(self, values: Table, with_hessian: bool) -> tuple[Table, ...]:
        """The table of the gradient, and optionally that of the Hessian."""
        gradient = self.differentiate_table(values)
        return (gradient, self.differentiate_table(gradient)) if with_hessian else (gradient,)

    @property
    def _is_periodic(self) -> Bool[np.ndarray, " axis"]:
        return self.space.is_periodic[self.space.continuous_axes]


compute_stencils = compile_function(jax.vmap(Lattice.compute_stencil, (None, 0)))
