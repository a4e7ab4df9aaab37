"""The public exceptions, and validation of scalar arguments."""

from __future__ import annotations

import math
import numbers
from typing import Any


class ProblemError(ValueError):
    """An invalid problem, method or argument. The message names the cause."""


class StorageError(ValueError, OSError):
    """A solution or checkpoint file that cannot be read or written."""


class NotConverged(RuntimeError):
    """The tolerance was not reached.

    Attributes:
        solution: the best iterate, as a `Solution` with its report.
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution


def validate_positive(name: str, value: object) -> float:
    """`value` as a float, if it is finite and positive."""
    if not 0 < (number := _convert_to_float(value)) < math.inf:
        raise ProblemError(f"{name} must be a finite number above 0, but is {value!r}.")
    return number


def validate_discount(discount: object) -> float:
    """`discount` as a float, if it is in [0, 1)."""
    if not 0 <= (number := _convert_to_float(discount)) < 1:
        raise ProblemError(f"discount must be at least 0 and below 1, but is {discount!r}.")
    return number


def validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as an int, if it is integral (as 1e5 is) and at least `minimum`."""
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_real and minimum <= value < math.inf and value == int(value)):
        raise ProblemError(f"{name} must be an integer of at least {minimum}, but is {value!r}.")
    return int(value)


def _convert_to_float(value: Any) -> float:
    """NaN if `value` is not a number."""
    try:
        return math.nan if isinstance(value, str | bool) else float(value)
    except (TypeError, ValueError):
        return math.nan
