"""The solution of `GridPI`: a table of values, and the greedy policy of its differences."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ...core.file_format import Forms, GridKeys
from ...core.problem import ProblemInput
from ...core.trees import flatten_tree
from ...core.types import Arrays, Metadata
from ...numerics.runtime.compilation import compile_function
from ..model.greedy import select_greedy_action
from ..model.model import Model
from ..model.types import Actions, States, Values
from ..problem.problem import ControlProblem
from ..simulation.compilable_policy import StateFunction
from ..solution import ControlSolution, convert_to_user_gradient, validate_solved_problem
from .lattice import Lattice, Table, compute_stencils


class GridSolution(ControlSolution):
    """A value function on a grid. Its policy is greedy for the interpolated gradient.

    Attributes:
        lattice: the grid.
        values: one for each node, as a reward.
    """

    def __init__(self, problem: ControlProblem, lattice: Lattice, values: Table) -> None:
        super().__init__(problem)
        self.lattice, self.values = lattice, values

    def get_policy_function(self) -> StateFunction:
        model = self.problem.model
        tables = self.lattice.compute_derivatives(self.values, model.has_controlled_noise)
        return _compute_policy, (model, self.lattice, tables)

    def get_gradient_function(self) -> StateFunction:
        gradients = self.lattice.differentiate_table(self.values)
        return _compute_gradient, (self.problem.model, self.lattice, gradients)

    def get_direct_value_function(self) -> StateFunction:
        return _compute_value, (self.problem.model, self.lattice, self.values)

    def encode_contents(self) -> tuple[Metadata, Arrays]:
        metadata, arrays = self._encode_problem(Forms.GRID)
        leaves = {
            GridKeys.VALUES: self.values,
            GridKeys.CENTER: self.lattice.center,
            GridKeys.SCALE: self.lattice.scale,
            GridKeys.ORIGIN: self.lattice.origin,
            GridKeys.SPACING: self.lattice.spacing,
            GridKeys.SHAPE: self.lattice.size,
        }
        return metadata, arrays | flatten_tree(leaves)

    @classmethod
    def from_contents(
        cls, metadata: Metadata, arrays: Arrays, problem: ProblemInput | None
    ) -> GridSolution:
        problem = validate_solved_problem(problem, arrays)
        lattice = Lattice(
            problem.space,
            center=arrays[GridKeys.CENTER],
            scale=arrays[GridKeys.SCALE],
            origin=arrays[GridKeys.ORIGIN],
            spacing=arrays[GridKeys.SPACING],
            size=arrays[GridKeys.SHAPE],
        )
        return cls(problem, lattice, arrays[GridKeys.VALUES])


@compile_function
def select_actions_from_derivatives(model: Model, y: States, *derivatives: Array) -> Actions:
    """The greedy actions for the gradients and, with controlled noise, the Hessians at `y`."""
    return jax.vmap(functools.partial(select_greedy_action, model))(y, *derivatives)


def _interpolate_in_trace(lattice: Lattice, table: Table, y: States) -> Float[Array, "batch ..."]:
    rows, weights = compute_stencils(lattice, y)
    return jnp.einsum("nc,nc...->n...", weights, table[rows]).astype(y.dtype)


@compile_function
def _compute_policy(data: tuple[Model, Lattice, tuple[Table, ...]], x: States) -> Actions:
    model, lattice, tables = data
    y = model.space.project_user_states(x)
    derivatives = (_interpolate_in_trace(lattice, table, y) for table in tables)
    return select_actions_from_derivatives(model, y, *derivatives)


@compile_function
def _compute_value(data: tuple[Model, Lattice, Table], x: States) -> Values:
    model, lattice, values = data
    y = model.space.project_user_states(x)
    return model.functions.sign * _interpolate_in_trace(lattice, values, y)


@compile_function
def _compute_gradient(data: tuple[Model, Lattice, Table], x: States) -> States:
    model, lattice, gradients = data
    y = model.space.project_user_states(x)
    return convert_to_user_gradient(model, y, _interpolate_in_trace(lattice, gradients, y))
