"""Sets of actions or states."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ...core.errors import ProblemError, validate_integer, validate_positive


def validate_array(name: str, value: object) -> np.ndarray:
    """A read-only float64 copy of `value`. It may contain infinities, but no NaN."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ProblemError(f"{name} must be an array of numbers, but is {value!r}.") from None
    if np.isnan(array).any():
        raise ProblemError(f"{name} must contain numbers, not NaN or None, but is {value!r}.")
    array.flags.writeable = False
    return array


class ContentHashed:
    """Equality and hashing by array contents, so that equal static arguments share their code."""

    @functools.cached_property
    def _key(self) -> tuple[tuple[tuple[int, ...], bytes], ...]:
        return tuple((np.shape(array), np.asarray(array).tobytes()) for array in self._get_arrays())

    def _get_arrays(self) -> Iterable[ArrayLike]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return (getattr(self, field.name) for field in fields)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Box(ContentHashed):
    """All vectors with `low <= x <= high`. Bounds on actions may be infinite.

    Args:
        low: the lower bounds. A single number applies to every entry.
        high: the upper bounds. A single number applies to every entry.
    """

    low: Float[np.ndarray, " dim"]
    high: Float[np.ndarray, " dim"]

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((low, high)))
        xp = jnp if is_traced else np
        lower, upper = (
            xp.atleast_1d(jnp.asarray(bound) if is_traced else validate_array(f"Box {name}", bound))
            for name, bound in (("low", low), ("high", high))
        )
        sizes = {lower.size, upper.size}
        if lower.ndim > 1 or upper.ndim > 1 or 0 in sizes or len(sizes - {1}) > 1:
            raise ProblemError(
                "Box needs low and high as vectors of one length, but their shapes are "
                f"{lower.shape} and {upper.shape}."
            )
        if not is_traced and ((lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            raise ProblemError(f"Box is empty: low {lower} must be below high {upper}.")
        object.__setattr__(self, "low", xp.broadcast_to(lower, max(sizes)))
        object.__setattr__(self, "high", xp.broadcast_to(upper, max(sizes)))

    @property
    def dim(self) -> int:
        """The length of the vectors."""
        return self.low.size


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Ball:
    """All actions whose Euclidean norm is at most `radius`.

    Attributes:
        radius: the largest norm.
        dim: the length of an action.
    """

    radius: float
    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", validate_positive("Ball radius", self.radius))
        object.__setattr__(self, "dim", validate_integer("Ball dim", self.dim))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Finite(ContentHashed):
    """A finite set of actions.

    Args:
        rows: one action in each row. A flat list gives actions of length one.
    """

    rows: Float[np.ndarray, "count action"]

    def __init__(self, rows: ArrayLike) -> None:
        array = validate_array("Finite rows", rows)
        if array.ndim not in (1, 2) or array.size == 0 or not np.isfinite(array).all():
            raise ProblemError(
                "Finite needs at least one action, as finite rows of shape (count, m), but rows is "
                f"{rows!r}."
            )
        object.__setattr__(self, "rows", array.reshape(len(array), -1))

    @property
    def dim(self) -> int:
        """The length of an action."""
        return self.rows.shape[1]
