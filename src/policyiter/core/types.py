"""Type aliases that need no JAX. `Any` here marks data whose type only the caller knows."""

import os
from typing import Any, TypeAlias

import numpy as np

PathLike: TypeAlias = str | os.PathLike[str]
Arrays: TypeAlias = dict[str, np.ndarray]
Metadata: TypeAlias = dict[str, Any]
"""A JSON object."""

Tree: TypeAlias = Any
"""Nested tuples, lists, dicts or registered JAX containers, with arrays or numbers as leaves."""

QueryInput: TypeAlias = Any
"""States or actions from a user: numbers, labels, sequences, NumPy arrays or JAX tracers."""

QueryResult: TypeAlias = Any
"""A NumPy array or scalar; labels for a labeled MDP; a JAX tracer under `jax.jit`."""
