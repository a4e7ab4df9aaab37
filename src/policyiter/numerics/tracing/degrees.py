"""The polynomial degree of a traced function. It determines if the greedy step has a formula."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
from jax.extend import core

NOT_POLYNOMIAL = 99

# Primitives that are linear in all their floating-point operands together.
_LINEAR = frozenset(
    [
        "add",
        "add_any",
        "sub",
        "neg",
        "reduce_sum",
        "cumsum",
        "slice",
        "squeeze",
        "reshape",
        "transpose",
        "rev",
        "concatenate",
        "stack",
        "unstack",
        "split",
        "pad",
        "broadcast_in_dim",
        "copy",
        "convert_element_type",
        "select_n",
        "gather",
        "dynamic_slice",
        "dynamic_update_slice",
        "scatter",
        "scatter-add",
    ]
)


def compute_degrees(jaxpr: core.Jaxpr, input_degrees: Sequence[int]) -> list[int]:
    """An upper bound on the degree of each output, or `NOT_POLYNOMIAL`."""
    degrees = dict(zip(jaxpr.invars, input_degrees, strict=True))

    def get_degree(atom: core.Var | core.Literal) -> int:
        return 0 if isinstance(atom, core.Literal) else degrees.get(atom, 0)

    for equation in jaxpr.eqns:
        operand_degrees = [get_degree(atom) for atom in equation.invars]
        if equation.primitive.name == "jit":
            results = compute_degrees(equation.params["jaxpr"].jaxpr, operand_degrees)
        else:
            results = [_compute_primitive_degree(equation, operand_degrees)] * len(equation.outvars)
        for variable, degree in zip(equation.outvars, results, strict=True):
            is_polynomial = is_floating_point(variable) or not degree
            degrees[variable] = min(degree, NOT_POLYNOMIAL) if is_polynomial else NOT_POLYNOMIAL
    return [get_degree(atom) for atom in jaxpr.outvars]


def is_floating_point(atom: core.Var | core.Literal) -> bool:
    return bool(jnp.issubdtype(atom.aval.dtype, jnp.floating))  # type: ignore[attr-defined]


def _compute_primitive_degree(equation: core.JaxprEqn, degrees: Sequence[int]) -> int:
    name = equation.primitive.name
    if not any(degrees):
        return 0
    if name in _LINEAR or (name == "div" and degrees[1] == 0):
        return max(degrees)
    if name in ("mul", "dot_general"):
        return sum(degrees)
    power = {"square": 2, "integer_pow": equation.params.get("y")}.get(name)
    if name == "pow" and isinstance(equation.invars[1], core.Literal):
        power = equation.invars[1].val
    return degrees[0] * int(power) if power is not None and power in range(3) else NOT_POLYNOMIAL
