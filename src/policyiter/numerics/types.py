"""Array types. A pytree holds NumPy arrays on the host, and JAX arrays inside a trace."""

from types import ModuleType
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

NumericArray: TypeAlias = jax.Array | np.ndarray
Scalar: TypeAlias = float | Float[NumericArray, ""]
Flag: TypeAlias = bool | Bool[NumericArray, ""]
Vector: TypeAlias = Float[NumericArray, " entry"]
Matrix: TypeAlias = Float[NumericArray, "row column"]


def get_namespace(array: object) -> ModuleType:
    """`jax.numpy` for a JAX array, and otherwise `numpy`."""
    return jnp if isinstance(array, jax.Array) else np
