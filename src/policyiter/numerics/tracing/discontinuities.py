"""The switching functions of a traced function: it can jump only where one of them is zero."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from ..types import NumericArray
from .degrees import is_floating_point

_DISCONTINUOUS = frozenset(["eq", "ne", "lt", "le", "gt", "ge", "sign"])
_CALLEE_PARAMETERS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def evaluate_switching_functions(
    jaxpr: core.Jaxpr,
    constants: Sequence[NumericArray],
    inputs: Sequence[NumericArray],
    is_variable: Sequence[bool],
) -> list[Array]:
    """left − right for each comparison, and the operand of each `sign`, as flat arrays.

    Only those that depend on an input marked in `is_variable` are included. Calls are searched
    too; the bodies of `lax.cond` and of loops are not.
    """
    variables = {atom for atom, flag in zip(jaxpr.invars, is_variable, strict=True) if flag}

    def depends_on_input(atom: core.Var | core.Literal) -> bool:
        return isinstance(atom, core.Var) and atom in variables

    equations = []
    for equation in jaxpr.eqns:
        if any(map(depends_on_input, equation.invars)):
            variables.update(equation.outvars)
            name = equation.primitive.name
            is_switch = name in _DISCONTINUOUS and is_floating_point(equation.invars[0])
            if is_switch or name in _CALLEE_PARAMETERS:
                equations.append(equation)
    if not equations:
        return []

    operand_program = jaxpr.replace(outvars=[atom for eq in equations for atom in eq.invars])
    values = iter(jax.core.eval_jaxpr(operand_program, list(constants), *inputs))
    results = []
    for equation in equations:
        operands = [next(values) for _ in equation.invars]
        if parameter := _CALLEE_PARAMETERS.get(equation.primitive.name):
            callee, flags = equation.params[parameter], list(map(depends_on_input, equation.invars))
            results += evaluate_switching_functions(callee.jaxpr, callee.consts, operands, flags)
        else:
            results.append(jnp.ravel(operands[0] - sum(operands[1:])))
    return results
