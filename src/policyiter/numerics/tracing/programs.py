"""A jaxpr with its floating-point constants lifted to inputs.

Functions that differ only in those constants have equal programs, and so share compiled code.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from ..types import NumericArray, Vector
from .degrees import is_floating_point

Atom: TypeAlias = core.Var | core.Literal


class Program:
    """The jaxpr takes `lifted_count` coefficient arrays, then `constants`, then the arguments."""

    def __init__(self, jaxpr: core.Jaxpr, lifted_count: int, constants: list[np.ndarray]) -> None:
        self.jaxpr, self.lifted_count, self.constants = jaxpr, lifted_count, constants
        self.first_argument_index = lifted_count + len(constants)
        self._key = _compute_key(jaxpr), lifted_count, _compute_key(constants)
        self._hash = hash(self._key)

    def __call__(self, coefficients: Vector, arguments: list[NumericArray]) -> Array:
        return jax.core.eval_jaxpr(self.jaxpr, [], *self.build_inputs(coefficients, arguments))[0]

    def build_inputs(
        self, coefficients: Vector, arguments: list[NumericArray]
    ) -> list[NumericArray]:
        avals: list[Any] = [variable.aval for variable in self.jaxpr.invars]  # untyped in JAX
        start, lifted = 0, []
        for aval in avals[: self.lifted_count]:
            stop = start + math.prod(aval.shape)
            lifted.append(jnp.asarray(coefficients[start:stop], aval.dtype).reshape(aval.shape))
            start = stop
        pairs = zip(arguments, avals[self.first_argument_index :], strict=True)
        converted = (jnp.asarray(argument, aval.dtype) for argument, aval in pairs)
        return [*lifted, *self.constants, *converted]

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return self.jaxpr.outvars[0].aval.shape  # type: ignore[attr-defined]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash


def lift_coefficients(closed_jaxpr: core.ClosedJaxpr) -> tuple[Program, Vector]:
    """The program, and its floating-point constants and literals in one vector."""
    jaxpr = closed_jaxpr.jaxpr
    constants = dict(zip(jaxpr.constvars, map(np.array, closed_jaxpr.consts), strict=True))
    coefficients = {v: constants.pop(v) for v in list(constants) if is_floating_point(v)}

    def lift_literal(atom: Atom) -> Atom:
        if not (isinstance(atom, core.Literal) and is_floating_point(atom)):
            return atom
        variable = core.Var(atom.aval)
        coefficients[variable] = np.array(atom.val)
        return variable

    def lift_operands(equation: core.JaxprEqn) -> core.JaxprEqn:
        # A literal exponent makes a power cheap, and keeps its degree known.
        is_power = equation.primitive.name == "pow"
        atoms = [a if is_power and i else lift_literal(a) for i, a in enumerate(equation.invars)]
        return equation.replace(invars=atoms)

    equations = list(map(lift_operands, jaxpr.eqns))
    outputs = list(map(lift_literal, jaxpr.outvars))
    inputs = [*coefficients, *constants, *jaxpr.invars]
    jaxpr = jaxpr.replace(constvars=[], invars=inputs, eqns=equations, outvars=outputs)
    vector = np.concatenate([np.zeros(0), *map(np.ravel, coefficients.values())])
    return Program(jaxpr, len(coefficients), list(constants.values())), vector


def _compute_key(value: object) -> Hashable:
    """Equal keys imply equal computations. An unhashable, opaque value gets a unique key."""
    if isinstance(value, core.Jaxpr):
        return _compute_jaxpr_key(value), _compute_key(getattr(value, "consts", ()))
    if isinstance(value, core.ClosedJaxpr):
        return _compute_key(value.jaxpr), _compute_key(value.consts)
    if isinstance(value, list | tuple):
        return tuple(map(_compute_key, value))
    if hasattr(value, "__array__") and not isinstance(value, type):  # NumPy's array protocol
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return value if isinstance(value, Hashable) else object()


def _compute_jaxpr_key(jaxpr: core.Jaxpr) -> Hashable:
    variable_indices: dict[core.Var, int] = {}

    def encode_atoms(atoms: Iterable[Atom]) -> Hashable:
        return tuple(
            _compute_key(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
            if isinstance(atom, core.Literal)
            else (variable_indices.setdefault(atom, len(variable_indices)), atom.aval)
            for atom in atoms
        )

    def encode_parameters(equation: core.JaxprEqn) -> Hashable:
        callee = equation.params.get("call_jaxpr")
        if equation.primitive.name == "custom_jvp_call" and callee and _is_defined_by_jax(callee):
            # Its JVP rule is a new object in each trace, but the function determines it.
            return _compute_key(callee)
        return _compute_key(sorted(equation.params.items()))

    inputs = encode_atoms([*jaxpr.constvars, *jaxpr.invars])
    equations = tuple(
        (eq.primitive, encode_atoms(eq.invars), encode_atoms(eq.outvars), encode_parameters(eq))
        for eq in jaxpr.eqns
    )
    return inputs, equations, encode_atoms(jaxpr.outvars)


def _is_defined_by_jax(closed_jaxpr: core.ClosedJaxpr) -> bool:
    return Path(closed_jaxpr.jaxpr.debug_info.func_filename or "").is_relative_to(jax.__path__[0])
