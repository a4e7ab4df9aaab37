"""Batching, and sharding of batches over the local devices. `rows` is a pytree of arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ...core.types import Tree

CHUNK_SIZE = 64  # points whose jets fit in a CPU's cache; batch sizes are multiples of it
MIN_ACCELERATOR_BATCH_SIZE = 16_384  # points that saturate one accelerator


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def round_batch_size(requested_size: int) -> int:
    """About `requested_size`, but enough to saturate every device, and equal on each."""
    device_count, unit = jax.local_device_count(), 4 * CHUNK_SIZE
    min_shard_size = MIN_ACCELERATOR_BATCH_SIZE if has_accelerator() else unit
    return device_count * unit * round(max(requested_size / device_count, min_shard_size) / unit)


def shard_rows(rows: Tree) -> Tree:
    """`rows` with the first axis split over the devices."""
    shard_count = _count_shards(rows)
    if shard_count == 1:
        return rows
    mesh = Mesh(np.array(jax.local_devices()[:shard_count]), "points")
    return jax.device_put(rows, NamedSharding(mesh, PartitionSpec("points")))


def map_batches(function: Callable[..., Tree], batch_size: int, *arguments: Tree) -> Tree:
    """Apply a compiled `function` to the rows of NumPy arrays. The last batch is padded."""
    row_count = len(jax.tree.leaves(arguments)[0])
    results = []
    for start in range(0, row_count, batch_size):
        stop = start + batch_size
        rows = slice(start, stop) if stop <= row_count else np.arange(start, stop) % row_count
        results.append(function(*shard_rows(jax.tree.map(operator.itemgetter(rows), arguments))))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:row_count], *results)


def map_chunks(function: Callable[[Tree], Tree], rows: Tree) -> Tree:
    """`function(rows)` inside a trace. A CPU processes `CHUNK_SIZE` rows at a time."""
    if has_accelerator():
        return function(rows)
    shape = _count_shards(rows), -1, CHUNK_SIZE
    chunks = jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]).swapaxes(0, 1), rows)
    results = jax.lax.map(jax.vmap(function), chunks)
    return jax.tree.map(lambda a: a.swapaxes(0, 1).reshape(-1, *a.shape[3:]), results)


def _count_shards(rows: Tree) -> int:
    return math.gcd(jax.local_device_count(), len(jax.tree.leaves(rows)[0]) // CHUNK_SIZE)
