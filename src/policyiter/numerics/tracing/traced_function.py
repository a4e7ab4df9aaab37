"""The user's functions, traced once when a problem is built.

Tracing at construction reports errors early. It also freezes what the functions compute, so that a
global variable that changes later cannot make two compiled parts of one solve inconsistent.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ...core.errors import ProblemError
from ...core.types import Tree
from ..runtime.compilation import override_jax_flags
from ..types import Vector
from .degrees import compute_degrees
from .discontinuities import evaluate_switching_functions
from .programs import Program, lift_coefficients

UserFunction: TypeAlias = Callable[..., Tree]
"""A JAX function of a state, optionally an action, and then the problem's `params`, if any."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TracedFunction:
    """A `UserFunction` in both precisions.

    `coefficients` holds those of `float64`, and from `float32_start` on those of `float32`.
    """

    float64: Program = dataclasses.field(metadata={"static": True})
    float32: Program = dataclasses.field(metadata={"static": True})
    float32_start: int = dataclasses.field(metadata={"static": True})
    coefficients: Vector

    @classmethod
    def from_function(
        cls, name: str, function: UserFunction | None, sizes: Sequence[int], params: Tree
    ) -> TracedFunction:
        """`sizes` are the lengths of the vector arguments. Errors refer to `function` as `name`."""
        results = []
        for dtype in np.dtype("float64"), np.dtype("float32"):
            with jax.enable_x64(dtype == np.float64):
                jaxpr = _trace_function(name, function, sizes, params, dtype)
                results.append(lift_coefficients(jaxpr))
        (float64, first), (float32, second) = results
        return cls(float64, float32, first.size, np.append(first, second))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.float64.shape

    def __call__(self, *arguments: Tree) -> jax.Array:
        """Evaluate in the precision of the first argument."""
        program, coefficients = self._select_precision(arguments[0])
        return program(coefficients, jax.tree.leaves(arguments))

    def evaluate_switches(self, argument_index: int, *arguments: Tree) -> list[jax.Array]:
        """The switching functions at whose roots this function can jump in one argument."""
        program, coefficients = self._select_precision(arguments[0])
        inputs = program.build_inputs(coefficients, jax.tree.leaves(arguments))
        index = program.first_argument_index + argument_index
        is_variable = [i == index for i in range(len(inputs))]
        return evaluate_switching_functions(program.jaxpr, [], inputs, is_variable)

    def _select_precision(self, array: Vector) -> tuple[Program, Vector]:
        if jnp.result_type(array) == np.float64:
            return self.float64, self.coefficients
        return self.float32, self.coefficients[self.float32_start :]

    def compute_degree(self, argument_index: int) -> int:
        """An upper bound on the polynomial degree in one argument, or `NOT_POLYNOMIAL`."""
        jaxpr, index = self.float64.jaxpr, self.float64.first_argument_index + argument_index
        return compute_degrees(jaxpr, [int(i == index) for i in range(len(jaxpr.invars))])[0]


def _trace_function(
    name: str, function: UserFunction | None, sizes: Sequence[int], params: Tree, dtype: np.dtype
) -> core.ClosedJaxpr:
    has_params = params is not None
    signature = f"{name}({', '.join(['x', 'a'][: len(sizes)] + ['params'] * has_params)})"
    if not callable(function):
        raise ProblemError(f"{name} must be a function {signature}, but is {function!r}.")

    def compute_array(*arguments: Tree) -> jax.Array:
        result = function(*arguments)
        if result is None:
            raise ProblemError(f"{signature} returns None. Add a return statement.")
        return jnp.asarray(result, dtype)

    arguments = [np.zeros(size, dtype) for size in sizes] + [params] * has_params
    try:
        # On a state of length 2, x[2] must fail. By default JAX clamps the index to 1.
        with override_jax_flags({"jax_check_static_indices": True}):
            return jax.make_jaxpr(compute_array)(*arguments)
    except ProblemError:
        raise
    except jax.errors.TracerBoolConversionError:
        raise ProblemError(
            f"{signature} uses a Python if, while, max or min on a traced value. Use "
            "jnp.where(condition, a, b), jnp.maximum or jnp.minimum instead."
        ) from None
    except Exception as error:
        if any(isinstance(cause, jax.errors.JAXTypeError) for cause in (error, error.__cause__)):
            raise ProblemError(
                f"{signature} passes a traced value to NumPy, math, float or int. Use jax.numpy "
                "instead: jnp.sin for np.sin or math.sin, jnp.array for np.array."
            ) from None
        shapes = " and ".join(f"{v} of shape ({n},)" for v, n in zip("xa", sizes, strict=False))
        first_line = str(error).strip().partition("\n")[0]
        raise ProblemError(
            f"{signature} fails when given {shapes}. {type(error).__name__}: {first_line}"
        ) from error
