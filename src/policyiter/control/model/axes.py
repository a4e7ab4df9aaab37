"""The kinds of state variable."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ...core.errors import ProblemError
from .sets import validate_array

BOUNDARY_TYPES = ("open", "reflect", "absorb", "confine")


@dataclasses.dataclass(frozen=True)
class Interval:
    """A real state variable.

    Attributes:
        low: the lower limit of the range.
        high: the upper limit of the range.
        ends: the boundary type, or a pair for `low` and `high`. With "open", paths may leave the
            range; "reflect" reflects them; "absorb" terminates them and pays `exit_value`;
            "confine" allows only the actions that keep the state inside.
        scale: "log" for a variable that stays positive and changes in proportion to its size.
        name: the label in figures, exports and error messages.
    """

    low: float
    high: float
    ends: str | tuple[str, str] = "open"
    scale: str = "linear"
    name: str | None = None

    def __post_init__(self) -> None:
        _validate_range(self)
        if isinstance(self.ends, list):
            object.__setattr__(self, "ends", tuple(self.ends))
        types = self.boundary_types
        if len(types) != 2 or any(boundary not in BOUNDARY_TYPES for boundary in types):
            raise ProblemError(
                f"Interval ends must be one of {BOUNDARY_TYPES} or a (low, high) pair of them, but "
                f"is {self.ends!r}."
            )
        if self.scale not in ("linear", "log"):
            raise ProblemError(f"Interval scale must be 'linear' or 'log', not {self.scale!r}.")
        if self.scale == "log" and self.low <= 0:
            raise ProblemError(f"An Interval with scale='log' needs low > 0, not {self.low}.")

    @property
    def boundary_types(self) -> tuple[str, ...]:
        """`ends` as a pair."""
        return self.ends if isinstance(self.ends, tuple) else (self.ends, self.ends)


@dataclasses.dataclass(frozen=True)
class Angle:
    """A periodic state variable. The problem's functions receive it in [−π, π).

    Attributes:
        name: the label in figures, exports and error messages.
    """

    name: str | None = None
    low = -math.pi
    high = math.pi


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Regime:
    """A state variable that jumps between `values` at Poisson rates.

    Args:
        values: the distinct values of the variable.
        rates: `rates[i][j]` is the rate of jumps from `values[i]` to `values[j]`. The diagonal
            is zero, or makes each row sum to zero. With two values, it may be the pair of their
            exit rates.
        name: the label in figures, exports and error messages.
    """

    values: Float[np.ndarray, " regime"]
    rates: Float[np.ndarray, "regime regime"]
    name: str | None = None

    def __init__(self, values: ArrayLike, rates: ArrayLike, name: str | None = None) -> None:
        array = validate_array("Regime values", values)
        matrix, count = validate_array("Regime rates", rates), array.size
        if array.ndim != 1 or not 0 < np.unique(array[np.isfinite(array)]).size == count:
            raise ProblemError(f"Regime values must be distinct finite numbers: {values!r}.")
        if count == 2 and matrix.shape in ((), (2,)):
            matrix = matrix.reshape(-1, 1) * (1 - np.eye(2))
        if matrix.shape != (count, count):
            raise ProblemError(
                f"Regime rates must have shape ({count}, {count}) for {count} values, but have "
                f"shape {matrix.shape}."
            )
        jump_rates, diagonal = np.where(np.eye(count, dtype=bool), 0, matrix), matrix.diagonal()
        if (jump_rates < 0).any() or not np.isfinite(matrix).all():
            raise ProblemError(
                f"Regime rates must be finite and, off the diagonal, at least 0, but are {rates!r}."
            )
        if diagonal.any() and not np.allclose(-diagonal, jump_rates.sum(1), 1e-2, 0):
            raise ProblemError(
                "Regime rates are jumps per unit of time, not probabilities: the diagonal must "
                f"be zero, or make each row sum to zero, but is {diagonal}."
            )
        vars(self).update(values=array, rates=jump_rates, name=name)

    @property
    def low(self) -> float:
        """The smallest value."""
        return float(self.values.min())

    @property
    def high(self) -> float:
        """The largest value."""
        return float(self.values.max())


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A state variable that is constant in time, so that one solve covers its whole range.

    Attributes:
        low: the lower limit of the range.
        high: the upper limit of the range.
        name: the label in figures, exports and error messages.
    """

    low: float
    high: float
    name: str | None = None

    def __post_init__(self) -> None:
        _validate_range(self)


Axis = Interval | Angle | Regime | Parameter


def _validate_range(axis: Interval | Parameter) -> None:
    """Also converts `low` and `high` to floats."""
    label = type(axis).__name__ + (f" {axis.name!r}" if axis.name else "")
    bounds = validate_array(f"The range of {label}", (axis.low, axis.high))
    if bounds.shape != (2,) or not np.isfinite(bounds).all():
        raise ProblemError(
            f"{label} needs two finite numbers, but low={axis.low!r} and high={axis.high!r}. Give "
            "the range of interest; paths may still leave it through an open boundary."
        )
    if bounds[0] >= bounds[1]:
        raise ProblemError(f"{label} is empty: low {axis.low} must be below high {axis.high}.")
    vars(axis).update(low=float(bounds[0]), high=float(bounds[1]))
