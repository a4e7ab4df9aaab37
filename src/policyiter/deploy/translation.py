"""Translation of a JAX function of one state to a `Program`, by interpreting its jaxpr."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from numpy.typing import ArrayLike

from .program import OPERATIONS, Program, Slots, Step

MAX_SLOT_COUNT = 2**22

# Primitives that only rearrange data, and the range of their operands that are data, not indices.
_DATA_OPERANDS = {
    **dict.fromkeys(("reshape", "squeeze", "transpose", "rev", "slice", "pad"), slice(None)),
    **dict.fromkeys(("broadcast_in_dim", "tile", "copy", "stop_gradient"), slice(None)),
    **dict.fromkeys(("concatenate", "split", "stack", "unstack"), slice(None)),
    "gather": slice(1),
    "dynamic_slice": slice(1),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
}
_REDUCTIONS = {
    "reduce_sum": "reduce_add",
    **dict.fromkeys(("reduce_max", "reduce_or"), "reduce_max"),
    **dict.fromkeys(("reduce_min", "reduce_and"), "reduce_min"),
}
_ALIASES = {"add_any": "add", "and": "min", "or": "max"}
_DECOMPOSITIONS: dict[str, Callable[..., Array]] = {
    "neg": lambda x: -1 * x,
    "not": lambda x: x.astype(float) == 0,
    "ne": lambda x, y: ~(x == y),
    "gt": lambda x, y: y < x,
    "ge": lambda x, y: y <= x,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),
    "expm1": lambda x: jnp.exp(x) - 1,
    "log1p": lambda x: jnp.log(1 + x),
    "sinh": lambda x: (jnp.exp(x) - jnp.exp(-x)) / 2,
    "cosh": lambda x: (jnp.exp(x) + jnp.exp(-x)) / 2,
    "sign": lambda x: (x > 0).astype(float) - (x < 0).astype(float),
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "rem": lambda x, y: x - y * jnp.sign(x / y) * jnp.floor(jnp.abs(x / y)),
    "atan2": lambda y, x: jnp.arctan(y / x) + jnp.where(x < 0, jnp.where(y < 0, -np.pi, np.pi), 0),
}


class TranslationError(Exception):
    """A `Program` cannot represent the function."""


def translate_function(function: Callable[[Array], ArrayLike], state_size: int) -> Program:
    """`function` maps states of shape `(1, state_size)` to actions. Constants are folded."""
    builder = _ProgramBuilder()
    with jax.enable_x64(True):
        (output,) = builder.inline_function(function, builder.add_step("input", (1, state_size)))
    return Program(builder.steps, output.ravel()).remove_dead_steps()


class _ProgramBuilder:
    """An interpreter of jaxprs that represents each array by its `Slots`."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.slot_count = 0
        self.is_constant = np.zeros(MAX_SLOT_COUNT, bool)
        self.values = np.zeros(MAX_SLOT_COUNT)  # of the constant slots

    def add_step(
        self, kind: str, shape: tuple[int, ...], *operands: Slots, constants: ArrayLike = ()
    ) -> Slots:
        step = Step(kind, self.slot_count, math.prod(shape), operands, np.asarray(constants))
        self.slot_count += step.size
        if self.slot_count > MAX_SLOT_COUNT:
            raise TranslationError(f"the program has more than {MAX_SLOT_COUNT:,} variables")
        self.steps += [step] if step.size else []
        return step.slots.reshape(shape)

    def add_constant(self, array: ArrayLike) -> Slots:
        values = np.asarray(array, float)
        slots = self.add_step("constant", values.shape, constants=values.ravel())
        self.is_constant[slots], self.values[slots] = True, values
        return slots

    def inline_function(self, function: Callable[..., ArrayLike], *inputs: Slots) -> list[Slots]:
        examples = (np.zeros(np.shape(slots)) for slots in inputs)
        return self._inline_jaxpr(jax.make_jaxpr(function)(*examples), inputs)

    def _inline_jaxpr(self, closed_jaxpr: ClosedJaxpr, inputs: Sequence[Slots]) -> list[Slots]:
        jaxpr, constants = closed_jaxpr.jaxpr, map(self.add_constant, closed_jaxpr.consts)
        variables = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def get_slots(atom: Var | Literal) -> Slots:
            return self.add_constant(atom.val) if isinstance(atom, Literal) else variables[atom]

        for equation in jaxpr.eqns:
            results = self._add_equation(equation, list(map(get_slots, equation.invars)))
            variables.update(zip(equation.outvars, map(np.asarray, results), strict=True))
        return list(map(get_slots, jaxpr.outvars))

    def _add_equation(self, equation: JaxprEqn, operands: list[Slots]) -> list[Slots]:
        name, params = equation.primitive.name, equation.params
        shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
        is_integer = _get_dtype(equation.outvars[0]).kind in "iu"
        if name in ("jit", "custom_jvp_call", "closed_call"):
            return self._inline_jaxpr(params.get("jaxpr") or params["call_jaxpr"], operands)
        if name == "scan":
            return self._unroll_scan(equation, operands)
        if name in _DATA_OPERANDS:
            return self._rearrange_slots(equation, operands)
        if all(self.is_constant[operand].all() for operand in operands):
            values = [
                self.values[operand].astype(_get_dtype(atom))
                for operand, atom in zip(operands, equation.invars, strict=True)
            ]
            return list(map(self.add_constant, _bind_primitive(equation, values)))
        if name == "scatter-add" and self.is_constant[operands[1]].all():
            return [self._add_scatter_sum(equation, *operands)]
        if name == "dot_general":
            return [self._add_contraction(equation, *operands).reshape(shape)]
        if name in _REDUCTIONS:
            return [self._add_reduction(_REDUCTIONS[name], operands[0], params["axes"])]
        if name in ("argmax", "argmin"):
            sign, axis = 1 if name == "argmax" else -1, params["axes"][0]
            return self.inline_function(lambda x: _compute_argmax(sign * x, axis), *operands)
        if name == "convert_element_type":
            if is_integer and _get_dtype(equation.invars[0]).kind == "f":
                return self.inline_function(
                    lambda x: jnp.sign(x) * jnp.floor(jnp.abs(x)), *operands
                )
            return operands
        if name == "integer_pow":
            return self.inline_function(lambda x: _compute_power(x, params["y"]), *operands)
        if name in _DECOMPOSITIONS:
            return self.inline_function(_DECOMPOSITIONS[name], *operands)
        if name == "select_n" and len(operands) == 3:
            name, operands = "select", [operands[0], operands[2], operands[1]]
        name = _ALIASES.get(name, name)
        if name not in OPERATIONS or (name == "div" and is_integer):
            raise TranslationError(f"the primitive {name} is not supported")
        return [self._add_elementwise(name, *(np.broadcast_to(slots, shape) for slots in operands))]

    def _add_elementwise(self, kind: str, *operands: Slots) -> Slots:
        if kind == "select" and self.is_constant[operands[0]].all():
            return np.where(self.values[operands[0]], *operands[1:])
        return self.add_step(kind, operands[0].shape, *(operand.ravel() for operand in operands))

    def _add_reduction(self, kind: str, slots: Slots, axes: Sequence[int]) -> Slots:
        shape = tuple(np.delete(slots.shape, list(axes)).astype(int))
        rows = np.moveaxis(slots, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
        return rows.reshape(shape) if rows.shape[1] == 1 else self.add_step(kind, shape, rows)

    def _add_contraction(self, equation: JaxprEqn, *operands: Slots) -> Slots:
        def group_axes(slots: Slots, contracted: Sequence[int], batch: Sequence[int]) -> Slots:
            """Reshape `slots` to (batch, free, contracted)."""
            free = [axis for axis in range(slots.ndim) if axis not in (*contracted, *batch)]
            groups = batch, free, contracted
            sizes = [math.prod(slots.shape[axis] for axis in group) for group in groups]
            return slots.transpose([*batch, *free, *contracted]).reshape(sizes)

        left, right = map(group_axes, operands, *equation.params["dimension_numbers"])
        for matrix, vector in (left, right), (right, left):
            if len(matrix) == vector.shape[1] == 1 and self.is_constant[matrix].all():
                constants = self.values[matrix[0]]
                return self.add_step(
                    "matrix", matrix.shape[1:2], vector.ravel(), constants=constants
                )
        factors = np.broadcast_arrays(left[:, :, None], right[:, None])
        return self._add_reduction("reduce_add", self._add_elementwise("mul", *factors), [3])

    def _rearrange_slots(self, equation: JaxprEqn, operands: list[Slots]) -> list[Slots]:
        """Apply the primitive to the slot indices.

        One index operand may depend on the state. It becomes a chain of selects over its values.
        """
        data_positions = range(len(operands))[_DATA_OPERANDS[equation.primitive.name]]
        indices = {i: operand for i, operand in enumerate(operands) if i not in data_positions}
        dynamic_slots = np.unique(
            [slot for index in indices.values() for slot in index[~self.is_constant[index]]]
        )
        value_count = max(operands[0].shape) if dynamic_slots.size else 1
        if dynamic_slots.size > 1 or value_count > 4096:
            raise TranslationError(
                "a table lookup has several variable indices or over 4096 entries"
            )

        def rearrange_at(value: int) -> list[Slots]:
            arguments = [operand.astype(float) for operand in operands]
            for i, slots in indices.items():
                index = np.where(self.is_constant[slots], self.values[slots], value)
                arguments[i] = index.astype(_get_dtype(equation.invars[i]))
            outputs = _bind_primitive(equation, arguments)
            return [np.nan_to_num(np.asarray(output)).astype(int) for output in outputs]

        results = rearrange_at(0)
        for value in range(1, value_count):
            is_equal = self._add_elementwise("eq", dynamic_slots, self.add_constant([value]))
            mask = np.full(results[0].shape, is_equal[0])
            results = [self._add_elementwise("select", mask, rearrange_at(value)[0], results[0])]
        return results

    def _add_scatter_sum(
        self, equation: JaxprEqn, base: Slots, index_slots: Slots, updates: Slots
    ) -> Slots:
        indices = self.values[index_slots].astype(_get_dtype(equation.invars[1]))
        # The transpose of the scatter gathers each update's target, or −1 if it is out of bounds.
        gather = jax.linear_transpose(
            lambda values: _bind_primitive(equation, [np.zeros(base.shape), indices, values])[0],
            np.zeros(updates.shape),
        )
        (targets,) = gather(1.0 + np.arange(base.size).reshape(base.shape))
        result, targets = base.flatten(), np.ravel(targets).astype(int) - 1
        while (pending := np.flatnonzero(targets >= 0)).size:
            unique_targets, first = np.unique(targets[pending], return_index=True)
            addends = result[unique_targets], updates.ravel()[pending[first]]
            result[unique_targets] = self._add_elementwise("add", *addends)
            targets[pending[first]] = -1
        return result.reshape(base.shape)

    def _unroll_scan(self, equation: JaxprEqn, operands: list[Slots]) -> list[Slots]:
        params = equation.params
        if params["reverse"]:
            raise TranslationError("a scan with reverse=True is not supported")
        constant_count, carry_count = params["num_consts"], params["num_carry"]
        constants, inputs = operands[:constant_count], operands[constant_count:]
        carry, outputs = inputs[:carry_count], []
        for index in range(params["length"]):
            rows = [np.asarray(operand[index]) for operand in inputs[carry_count:]]
            results = self._inline_jaxpr(params["jaxpr"], [*constants, *carry, *rows])
            carry = results[:carry_count]
            outputs.append(results[carry_count:])
        return [*carry, *map(np.stack, zip(*outputs, strict=True))]


def _get_dtype(atom: Var | Literal) -> np.dtype:
    return atom.aval.dtype  # type: ignore[attr-defined]


def _bind_primitive(equation: JaxprEqn, operands: Sequence[ArrayLike]) -> list[Array]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _compute_argmax(x: Array, axis: int) -> Array:
    """The first index of the maximum, as a float."""
    indices = jax.lax.broadcasted_iota(float, x.shape, axis)
    return jnp.where(x == x.max(axis, keepdims=True), indices, x.shape[axis] - 1).min(axis)


def _compute_power(x: Array, exponent: int) -> Array:
    product = functools.reduce(jnp.multiply, [x] * abs(exponent)) if exponent else jnp.ones_like(x)
    return 1 / product if exponent < 0 else product
