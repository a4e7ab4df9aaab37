"""Array shapes. A gradient has the shape of a state."""

from typing import TypeAlias

from jaxtyping import Bool, Float

from ...numerics.types import NumericArray

State: TypeAlias = Float[NumericArray, " state"]
Action: TypeAlias = Float[NumericArray, " action"]
Hessian: TypeAlias = Float[NumericArray, "state state"]

States: TypeAlias = Float[NumericArray, "*batch state"]
Actions: TypeAlias = Float[NumericArray, "*batch action"]
Values: TypeAlias = Float[NumericArray, "*batch"]
Mask: TypeAlias = Bool[NumericArray, "*batch"]
RegimeValues: TypeAlias = Float[NumericArray, "*batch combination"]
"""One entry for each combination of regimes."""

Noise: TypeAlias = Float[NumericArray, "*batch state noise"] | Float[NumericArray, "*batch state"]
"""Noise matrices, or their diagonals."""
