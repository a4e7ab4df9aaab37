"""Compiler options, and the disk cache of compiled code."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from ...core.types import Tree

MAX_CACHE_BYTES = 2**29

_CACHE_FLAG = "jax_compilation_cache_dir"
# By default XLA may fuse a sum with a product by a matrix of equal entries, such as `ones`. For
# large batches that kernel reads out of bounds (seen in JAX 0.10).
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_SERIAL_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def compile_function(
    function: Callable[..., Tree], serial: bool = False, **jit_arguments: Any
) -> Callable[..., Tree]:
    """`jax.jit` with the package's compiler options. Inside another trace, its options apply.

    `serial` suits long loops of small steps: only matrix products are then split over a CPU's
    threads, since synchronizing them for each step would take longer than the step.
    """
    nested_function = jax.jit(function, **jit_arguments)

    @functools.cache
    def get_top_level_function() -> Callable[..., Tree]:
        return jax.jit(function, compiler_options=get_compiler_options(serial), **jit_arguments)

    @functools.wraps(function)
    def call_compiled(*arguments: Tree) -> Tree:
        is_nested = any(isinstance(argument, jax.core.Tracer) for argument in arguments)
        return (nested_function if is_nested else get_top_level_function())(*arguments)

    return call_compiled


@functools.cache
def get_compiler_options(serial: bool = False) -> dict[str, str | bool]:
    """The package's options, without those that this version of XLA rejects."""
    options: dict[str, str | bool] = {**_OPTIONS, **(_SERIAL_OPTIONS if serial else {})}
    try:
        jax.jit(lambda: ()).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return get_compiler_options() if serial else {}
    return options


@contextlib.contextmanager
def use_jax_settings(float64: bool) -> Iterator[None]:
    """Set the precision and enable the disk cache, unless the user has configured a cache."""
    directory = None if getattr(jax.config, _CACHE_FLAG) else _prepare_cache_directory()
    flags = {_CACHE_FLAG: directory, "jax_persistent_cache_min_compile_time_secs": 0}
    with jax.enable_x64(float64), override_jax_flags(flags if directory else {}, reset_cache):
        yield


@contextlib.contextmanager
def override_jax_flags(
    flags: Mapping[str, object], on_change: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Set JAX flags that have no context manager. They are process-wide: not thread-safe."""

    def set_flags(values: Mapping[str, object]) -> None:
        for flag, value in values.items():
            jax.config.update(flag, value)
            on_change()

    previous_values = {flag: getattr(jax.config, flag) for flag in flags}
    set_flags(flags)
    try:
        yield
    finally:
        set_flags(previous_values)


@functools.cache
def _prepare_cache_directory() -> str | None:
    """A directory that only this user can read, trimmed to its newest files; None on failure."""
    try:
        directory = platformdirs.user_cache_path("policyiter", appauthor=False)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        stats = {path: path.stat() for path in directory.glob("*-cache")}
        total_bytes = 0
        for path in sorted(stats, key=lambda path: -stats[path].st_mtime):
            total_bytes += stats[path].st_size
            if total_bytes > MAX_CACHE_BYTES or not stats[path].st_size:
                path.unlink(missing_ok=True)
    except (OSError, RuntimeError):
        return None
    return str(directory) if os.access(directory, os.W_OK) else None
