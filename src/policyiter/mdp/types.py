"""Array types of the package. Import them under `TYPE_CHECKING`: jaxtyping and SciPy load slowly.

The axis `pair` has length S·A, with the state-action pair (s, a) at index s·A + a.
"""

from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int, UInt
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, sparray, spmatrix

Vector: TypeAlias = Float[np.ndarray, " entry"]
Indices: TypeAlias = Int[np.ndarray, " entry"]
StateVector: TypeAlias = Float[np.ndarray, " state"]
PairVector: TypeAlias = Float[np.ndarray, " pair"]
PairMask: TypeAlias = Bool[np.ndarray, " pair"]
StateActionTable: TypeAlias = Float[np.ndarray, "state action"]

DeterministicPolicy: TypeAlias = Int[np.ndarray, " state"]
"""The index of the action in each state."""

StochasticPolicy: TypeAlias = Float[np.ndarray, "state action"]
"""The probability of each action in each state."""

DenseMatrix: TypeAlias = Float[np.ndarray, "row column"]
Matrix: TypeAlias = DenseMatrix | csr_array
MatrixLike: TypeAlias = ArrayLike | sparray | spmatrix

CsrArrays: TypeAlias = tuple[UInt[np.ndarray, " row_pointer"], UInt[np.ndarray, " entry"], Vector]
"""The row pointers, column indices and entries of a CSR matrix."""
