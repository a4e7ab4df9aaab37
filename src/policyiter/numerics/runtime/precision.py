"""The precision and threading settings of the control solvers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np
import threadpoolctl

from .compilation import use_jax_settings
from .devices import has_accelerator

Result = TypeVar("Result")

_get_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


@contextlib.contextmanager
def use_float64() -> Iterator[None]:
    """Compute in float64, without warnings for the overflows of inaccurate iterates.

    BLAS gets one thread, because its idle threads spin and take cores from XLA. A GPU uses full
    float32 products, since the rounding error of its default of ten bits exceeds the residuals.
    """
    with (
        use_jax_settings(float64=True),
        _configure_thread(),
        _get_thread_pools().limit(limits=1, user_api="blas"),
    ):
        yield


def call_in_float64(function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function` in a worker thread of a caller that is inside `use_float64`.

    It repeats the thread-local settings. The process-wide ones already apply.
    """
    with _configure_thread():
        return function(*arguments)


@contextlib.contextmanager
def _configure_thread() -> Iterator[None]:
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest") if has_accelerator() else contextlib.nullcontext(),
        np.errstate(all="ignore"),
    ):
        yield
