"""Operations on matrices that are NumPy arrays or SciPy CSR arrays. Dense work imports no SciPy."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from ...core.errors import ProblemError
from ...core.types import Arrays

if TYPE_CHECKING:
    from jaxtyping import Float, Shaped
    from scipy.sparse import csr_array, sparray

    from ..types import DenseMatrix, Indices, Matrix, MatrixLike, Vector

EPSILON = 2.0**-52  # the machine epsilon of float64
SUM_TOLERANCE = 1e-5  # on a sum of probabilities; it admits float32, and six decimals
MAX_DENSE_ENTRIES = 2**18  # rows × columns, up to which a sparse matrix may be stored densely


def is_sparse(matrix: object) -> TypeGuard[sparray]:
    """`scipy.sparse.issparse` without the import: no sparse matrix exists before SciPy loads."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and not isinstance(matrix, np.ndarray) and sparse.issparse(matrix)


def create_csr(
    source: object, shape: tuple[int, int] | None = None, dtype: type[np.generic] | None = None
) -> csr_array:
    """`scipy.sparse.csr_array`, imported on first use."""
    from scipy.sparse import csr_array

    return csr_array(source, shape=shape, dtype=dtype)


def convert_to_dense(matrix: MatrixLike) -> Shaped[np.ndarray, "..."]:
    return matrix.toarray() if is_sparse(matrix) else np.asarray(matrix)


def convert_to_floats(name: str, values: MatrixLike) -> Float[np.ndarray, "..."]:
    """A dense float64 copy of the argument `name`."""
    try:
        array = convert_to_dense(values)
        if array.dtype.kind == "c":
            raise TypeError(f"its dtype is {array.dtype}")
        return array.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ProblemError(f"{name} must be an array of real numbers: {error}.") from error


def validate_sparse(name: str, matrix: sparray) -> csr_array:
    """`matrix` as float64 CSR, if its indices are in range. The result may share its memory."""
    try:
        if matrix.dtype.kind == "c":
            raise ValueError(f"its dtype is {matrix.dtype}")
        result = create_csr(matrix, dtype=np.float64)
        result.check_format(full_check=True)
    except ValueError as error:
        raise ProblemError(f"{name} must be a valid real sparse matrix: {error}.") from error
    return result


def convert_to_matrix(name: str, values: MatrixLike) -> Matrix:
    """`validate_sparse` for sparse `values`, and otherwise `convert_to_floats`."""
    return validate_sparse(name, values) if is_sparse(values) else convert_to_floats(name, values)


def assemble_matrix(
    rows: Indices, columns: Indices, entries: Vector, shape: tuple[int, int]
) -> Matrix:
    """The matrix with these coordinates and entries, dense if small. Duplicates are summed."""
    if shape[0] * shape[1] > MAX_DENSE_ENTRIES:
        return create_csr((entries, (rows, columns)), shape=shape)
    matrix = np.zeros(shape)
    np.add.at(matrix, (rows, columns), entries)
    return matrix


def repack_csr(matrix: csr_array, *, copy: bool) -> csr_array:
    """A new matrix over contiguous views, or over copies with int32 indices where they fit."""
    arrays = matrix.data, matrix.indices, matrix.indptr
    if copy:
        index_dtype = np.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else np.int64
        dtypes = np.float64, index_dtype, index_dtype
        buffers = [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
    else:
        buffers = [np.ascontiguousarray(array).view() for array in arrays]
    result = create_csr(matrix.shape)
    result.data, result.indices, result.indptr = buffers
    return result


def get_buffers(matrix: Matrix) -> Arrays:
    """The arrays that store `matrix`. The entries are under "data"."""
    if is_sparse(matrix):
        return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    return {"data": matrix}


def scale_rows(matrix: Matrix, factors: Vector) -> None:
    """Multiply each row by its factor, in place. A factor of 0 also clears NaN."""
    if is_sparse(matrix):
        entries, factors = matrix.data, np.repeat(factors, np.diff(matrix.indptr))
    else:
        entries, factors = matrix, factors[:, None]
    np.copyto(entries, 0.0, where=factors == 0)
    entries *= factors


def compute_max_row_length(matrix: Matrix) -> int:
    """The maximum number of terms that round in the product of one row with a vector."""
    lengths = np.diff(matrix.indptr) if is_sparse(matrix) else (matrix != 0).sum(axis=1)
    return int(lengths.max())


def compute_row_maxima(table: DenseMatrix) -> Vector:
    """`table.max(axis=1)`, which is slow in NumPy for many short rows."""
    if len(table) < 64:
        return table.max(axis=1)
    return table[np.arange(len(table)), table.argmax(axis=1)]


def find_negative_or_nan(matrix: Matrix) -> tuple[Indices, Indices]:
    """The rows and the columns of the entries that are negative or NaN."""
    if is_sparse(matrix):
        offsets = np.flatnonzero(~(matrix.data >= 0))
        return np.searchsorted(matrix.indptr, offsets, side="right") - 1, matrix.indices[offsets]
    rows, columns = np.nonzero(~(matrix >= 0))
    return rows, columns
