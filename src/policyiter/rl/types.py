"""Array type aliases. Training state is NumPy arrays on the host, and JAX arrays under jit."""

from typing import TypeAlias

import numpy as np
from jax import Array
from jaxtyping import Float, UInt32

from ..numerics.types import NumericArray

Scalar: TypeAlias = Array | np.ndarray | np.floating | np.integer
"""A number of shape ()."""

KeyData: TypeAlias = UInt32[NumericArray, "2"]
"""The input of `jax.random.wrap_key_data`."""

FlatWeights: TypeAlias = Float[NumericArray, "weight"]
Observations: TypeAlias = Float[NumericArray, "*batch observation"]
Inputs: TypeAlias = Float[NumericArray, "*batch input"]
"""A network's inputs, such as the result of `Spaces.encode_observations`."""

Actions: TypeAlias = Float[NumericArray, "*batch action"]
"""Encoded actions: one zero-based index as a float, or a vector in [−1, 1]."""

Values: TypeAlias = Float[Array, "*batch"]
