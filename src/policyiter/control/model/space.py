"""The state space as arrays: coordinates, boundaries and sampling.

Throughout the package `x` is a state in the user's coordinates, and `y` is the same state in
working coordinates, where a log-scaled axis holds log x. The last array axis is the state variable.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from ...numerics.types import NumericArray, get_namespace
from .axes import Angle, Axis, Interval, Regime
from .sets import Box, ContentHashed
from .types import RegimeValues, States

OUTWARD_SIGNS = np.array([[-1.0], [1.0]])
"""The sign of the outward normal at the lower and at the upper boundary."""


class StateSpace(ContentHashed):
    """Masks and limits of the axes. Those of boundaries have the shape (2, d): lower, then upper.

    Attributes:
        is_dynamic: the axes that the drift and the noise move: intervals and angles.
        ranges: the axes' `low` and `high`, in the user's coordinates.
        boundaries, user_boundaries: in working and in the user's coordinates; infinite if open.
        widths: of the ranges, in working coordinates.
        regime_generator: the generator matrix over all combinations of regimes.
    """

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.dimension = len(axes)
        self.names = [axis.name or f"x{i}" for i, axis in enumerate(axes)]
        self.is_periodic = np.array([isinstance(axis, Angle) for axis in axes])
        self.is_interval = np.array([isinstance(axis, Interval) for axis in axes])
        self.is_dynamic = self.is_periodic | self.is_interval
        self.is_log = np.array([isinstance(a, Interval) and a.scale == "log" for a in axes])
        self.regimes = {i: axis for i, axis in enumerate(axes) if isinstance(axis, Regime)}
        self.is_regime = np.array([isinstance(axis, Regime) for axis in axes])
        self.continuous_axes = np.flatnonzero(~self.is_regime)
        self.ranges = np.array([(axis.low, axis.high) for axis in axes]).T
        types = np.array(
            [a.boundary_types if isinstance(a, Interval) else ("open", "open") for a in axes]
        ).T
        self.is_reflecting, self.is_absorbing, self.is_confining = (
            types == name for name in ("reflect", "absorb", "confine")
        )
        self.has_boundary = types != "open"
        working_ranges, infinity = self.to_working(self.ranges), OUTWARD_SIGNS * np.inf
        self.user_boundaries = np.where(self.has_boundary, self.ranges, infinity)
        self.boundaries = np.where(self.has_boundary, working_ranges, infinity)
        self.widths = np.diff(working_ranges, axis=0)[0]
        generator = np.zeros((1, 1))
        for regime in self.regimes.values():  # the Kronecker sum of the axes' generators
            rates, identity = regime.rates - np.diag(regime.rates.sum(1)), np.eye(len(generator))
            generator = np.kron(generator, np.eye(len(rates))) + np.kron(identity, rates)
        self.regime_generator, self.combination_count = generator, len(generator)

    @property
    def masks(self) -> tuple[np.ndarray, ...]:
        """The type of each axis and of each boundary."""
        axis_masks = self.is_periodic, self.is_dynamic, self.is_log
        return *axis_masks, self.is_reflecting, self.is_absorbing, self.is_confining

    def _get_arrays(self) -> Iterable[ArrayLike]:
        regimes = ((axis, regime.values, regime.rates) for axis, regime in self.regimes.items())
        return *self.masks, self.ranges, *(array for arrays in regimes for array in arrays)

    def to_working(self, x: States) -> States:
        if not self.is_log.any():
            return x
        xp = get_namespace(x)
        positive = xp.maximum(xp.where(self.is_log, x, 1.0), np.finfo(np.float32).tiny)
        return xp.where(self.is_log, xp.log(positive), x)

    def to_user(self, y: States) -> States:
        if not self.is_log.any():
            return y
        xp = get_namespace(y)
        return xp.where(self.is_log, xp.exp(xp.where(self.is_log, y, 0.0)), y)

    def project_states(self, y: States) -> States:
        """The nearest states within the boundaries, with angles in [−π, π) and valid regimes."""
        xp = get_namespace(y)
        if self.has_boundary.any():
            y = xp.clip(y, *self.boundaries.astype(y.dtype))
        if self.is_periodic.any():
            turns = xp.floor((y + np.pi) / (2 * np.pi))
            y = xp.where(self.is_periodic, y - 2 * np.pi * turns, y)
        for axis, regime in self.regimes.items():
            mask = self.get_regime_mask(y, axis)
            value = (mask * regime.values.astype(y.dtype)).sum(-1, keepdims=True)
            y = xp.where(np.arange(self.dimension) == axis, value, y)
        return y

    def project_user_states(self, x: States) -> States:
        """The nearest valid states to `x`, in working coordinates."""
        return self.project_states(self.to_working(x))

    def get_regime_mask(self, y: States, axis: int) -> Bool[NumericArray, "*batch regime"]:
        """A one-hot mask of the regime value on `axis` that is nearest to the state's."""
        values = self.regimes[axis].values
        ordered = np.sort(values)
        edges = np.concatenate([[-np.inf], (ordered[1:] + ordered[:-1]) / 2, [np.inf]])
        rank = np.searchsorted(ordered, values)
        coordinate, edges = y[..., axis, None], edges.astype(y.dtype)
        return (coordinate >= edges[rank]) & (coordinate < edges[rank + 1])

    def get_combination_mask(self, y: States) -> RegimeValues:
        """A one-hot mask over the rows of `regime_generator`."""
        mask = get_namespace(y).ones((*y.shape[:-1], 1), y.dtype)
        for axis in self.regimes:
            mask = mask[..., None] * self.get_regime_mask(y, axis)[..., None, :]
            mask = mask.reshape(*y.shape[:-1], -1)
        return mask

    def get_regime_values(self, box: Box, axis: int) -> Float[np.ndarray, " regime"]:
        """The regime values on `axis` that `box` contains, up to float32 rounding."""
        values = self.regimes[axis].values
        slack = 1e-6 * np.abs(values)
        return values[(values >= box.low[axis] - slack) & (values <= box.high[axis] + slack)]

    def transform_uniform(self, box: Box, uniform: States) -> States:
        """Map samples of U[0, 1) to user states uniform on `box`. Regimes are equally likely."""
        xp = get_namespace(uniform)
        x = box.low + (box.high - box.low) * uniform
        for axis in self.regimes:
            values = xp.asarray(self.get_regime_values(box, axis))
            index = xp.minimum(uniform[..., axis, None] * values.size, values.size - 1).astype(int)
            x = xp.where(np.arange(self.dimension) == axis, values[index], x)
        return x

    def sample_states(
        self, box: Box, count: int, rng: np.random.Generator
    ) -> Float[np.ndarray, "batch state"]:
        """`count` states uniform on `box`, in working coordinates."""
        x = self.transform_uniform(box, rng.random((count, self.dimension)))
        return np.asarray(self.to_working(x))
