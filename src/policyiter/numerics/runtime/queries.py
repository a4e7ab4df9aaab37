"""Evaluation of a compiled function at a user's states, from NumPy or inside a JAX trace."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from ...core.errors import ProblemError
from ...core.types import QueryInput, QueryResult, Tree
from ..types import NumericArray
from .compilation import get_compiler_options, use_jax_settings

BATCH_SIZES = 64, 512, 4096  # states are padded to one of these counts, so that few shapes compile


class Query:
    """A jitted `function(data, rows)`, extended to states of shape `(..., size)`."""

    def __init__(
        self, function: Callable[..., Tree], data: Tree, size: int, dtype: DTypeLike
    ) -> None:
        self.function, self.data, self.size, self.dtype = function, data, size, dtype
        self.is_float64 = dtype == np.float64

    def __call__(self, states: QueryInput) -> QueryResult:
        try:
            array = np.asarray(states, self.dtype)
        except jax.errors.TracerArrayConversionError:
            tracer = self._validate_shape(jnp.asarray(states, float))
            result = self.function(self.data, tracer.reshape(-1, self.size))
            return result.reshape(tracer.shape[:-1] + result.shape[1:])
        except (TypeError, ValueError) as error:
            raise ProblemError(f"States must be an array of numbers: {error}") from None
        x = self._validate_shape(array)
        if x.shape == (self.size,) and math.isfinite(sum(x.tolist())):
            with jax.enable_x64(self.is_float64):
                return np.array(self._single_state_function(x))[()]
        if not np.isfinite(x).all():
            raise ProblemError("States must be finite, but some contain NaN or infinity.")
        state_count = x.size // self.size
        batch_size = next((size for size in BATCH_SIZES if size >= state_count), BATCH_SIZES[-1])
        batches = np.resize(x, (max(1, math.ceil(state_count / batch_size)), batch_size, self.size))
        with use_jax_settings(self.is_float64), jax.ensure_compile_time_eval():
            result = np.concatenate([self.function(self.data, batch) for batch in batches])
        return result[:state_count].reshape(x.shape[:-1] + result.shape[1:])

    @functools.cached_property
    def _single_state_function(self) -> jax.stages.Compiled:
        """Compiled with `data` as constants, since each argument costs microseconds."""
        function = jax.jit(lambda x: self.function(self.data, x[None])[0])
        with use_jax_settings(self.is_float64):
            return function.lower(np.zeros(self.size, self.dtype)).compile(get_compiler_options())

    def _validate_shape(self, x: NumericArray) -> NumericArray:
        """`x` with a last axis of length `size`, which the user may omit if it is 1."""
        if self.size == 1 and x.ndim <= 1 and x.shape != (1,):
            return x[..., None]
        if x.shape[-1:] != (self.size,):
            raise ProblemError(f"States must have the shape (..., {self.size}), not {x.shape}.")
        return x
