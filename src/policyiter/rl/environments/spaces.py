"""Observation and action spaces, and their encoding for the networks."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple
from jaxtyping import Float, Shaped

from ...core.errors import ProblemError
from ...core.file_format import SpacesKeys
from ...core.types import Metadata
from ...numerics.types import NumericArray
from ..types import Actions, Inputs, Observations, Scalar

MAX_INPUT_SIZE = 10_000


class Scales(NamedTuple):
    """Observations are normalized as (x − observation_center) / observation_scale.

    A critic network's output is in units of `value_scale`.
    """

    observation_center: Float[NumericArray, "observation"]
    observation_scale: Float[NumericArray, "observation"]
    value_scale: Scalar

    @classmethod
    def from_observations(
        cls, observations: Float[np.ndarray, "step observation"], space: Box
    ) -> Scales:
        """Estimate the observation scales from the warm-up. `value_scale` is 1.

        Warm-up observations vary less than later ones. The scale is therefore the geometric mean
        of 2σ and the half-width of `space`, unless that half-width is implausibly large.
        """
        scale, magnitude = 2 * observations.std(0), np.abs(observations).max(0)
        half_width = np.minimum((space.high.astype(float) - space.low).ravel() / 2, 1e200)
        scale = np.where(half_width < 100 * scale, np.sqrt(scale * half_width), scale)
        scale = np.where(scale > 1e-6 * magnitude, scale, np.maximum(magnitude, 1))
        return cls(observations.mean(0).astype(np.float32), scale.astype(np.float32), np.float32(1))


@dataclasses.dataclass(frozen=True)
class Spaces:
    """An environment's spaces, in a hashable form that can be a static argument of `jax.jit`.

    Attributes:
        observation_size: the length of a flattened observation.
        observation_categories: `(start, count)` for each entry, if observations are discrete.
        has_scalar_observations: whether an observation has the shape ().
        action_range: `(start, count)`, if actions are discrete.
        action_low: the flattened lower bounds, if actions are continuous.
        action_high: the flattened upper bounds, if actions are continuous.
        action_shape: the shape of an action that the environment takes.
    """

    observation_size: int
    observation_categories: tuple[tuple[int, int], ...]
    has_scalar_observations: bool
    action_range: tuple[int, ...] = ()
    action_low: tuple[float, ...] = ()
    action_high: tuple[float, ...] = ()
    action_shape: tuple[int, ...] = ()

    @classmethod
    def from_environment(cls, env: gymnasium.Env) -> Spaces:
        """Raises `ProblemError` if a space of `env` is not supported."""
        categories, shape = _get_categories(env.observation_space), env.observation_space.shape
        if categories is None and not isinstance(env.observation_space, Box):
            raise ProblemError(
                "observation_space must be a vector Box or discrete, but is "
                f"{env.observation_space}. Wrap the environment in "
                "gymnasium.wrappers.FlattenObservation."
            )
        if len(shape or ()) > 1:
            raise ProblemError(
                f"observation_space has the shape {shape}, but images are not supported. If the "
                "observations are not images, wrap the environment in "
                "gymnasium.wrappers.FlattenObservation."
            )
        length = len(categories) if categories else int(np.prod(shape or ()))
        spaces = cls(length, categories or (), shape == ())._replace_actions(env.action_space)
        if spaces.input_size > MAX_INPUT_SIZE:
            raise ProblemError(
                f"observation_space needs {spaces.input_size:,} network inputs, but the limit is "
                f"{MAX_INPUT_SIZE:,}."
            )
        return spaces

    @classmethod
    def from_metadata(cls, metadata: Metadata) -> Spaces:
        return cls(
            metadata[SpacesKeys.OBSERVATION_SIZE],
            tuple(map(tuple, metadata[SpacesKeys.OBSERVATION_CATEGORIES])),
            metadata[SpacesKeys.IS_SCALAR],
            tuple(metadata[SpacesKeys.ACTION_RANGE]),
            tuple(metadata[SpacesKeys.ACTION_LOW]),
            tuple(metadata[SpacesKeys.ACTION_HIGH]),
            tuple(metadata[SpacesKeys.ACTION_SHAPE]),
        )

    def to_metadata(self) -> Metadata:
        return {
            SpacesKeys.OBSERVATION_SIZE: self.observation_size,
            SpacesKeys.OBSERVATION_CATEGORIES: self.observation_categories,
            SpacesKeys.IS_SCALAR: self.has_scalar_observations,
            SpacesKeys.ACTION_RANGE: self.action_range,
            SpacesKeys.ACTION_LOW: self.action_low,
            SpacesKeys.ACTION_HIGH: self.action_high,
            SpacesKeys.ACTION_SHAPE: self.action_shape,
        }

    @property
    def input_size(self) -> int:
        """The length of an encoded observation."""
        return sum(count for _, count in self.observation_categories) or self.observation_size

    @property
    def action_size(self) -> int:
        """The length of an encoded action."""
        return len(self.action_low) or 1

    @property
    def has_discrete_actions(self) -> bool:
        return bool(self.action_range)

    @property
    def action_count(self) -> int:
        """The number of discrete actions."""
        return self.action_range[1]

    def encode_observations(self, scales: Scales, observations: Observations) -> Inputs:
        """Normalize continuous observations, and one-hot encode discrete ones."""
        if not self.observation_categories:
            return (observations - scales.observation_center) / scales.observation_scale
        one_hot = [
            observations[..., index, None] == start + np.arange(count)
            for index, (start, count) in enumerate(self.observation_categories)
        ]
        return jnp.concatenate(one_hot, -1).astype(jnp.float32)

    def encode_actions(self, actions: Float[NumericArray, "*batch action"]) -> Actions:
        """The inverse of `decode_actions`, for flattened actions."""
        if self.has_discrete_actions:
            return actions - self.action_range[0]
        low, high = np.array([self.action_low, self.action_high], np.float32)
        return (2 * actions - low - high) / np.where(high > low, high - low, 1)

    def decode_actions(self, actions: Actions) -> Shaped[NumericArray, "..."]:
        """Convert encoded actions to the range and shape of the environment's action space."""
        if self.has_discrete_actions:
            return actions[..., 0].astype(jnp.int32) + self.action_range[0]
        low, high = np.array([self.action_low, self.action_high], np.float32)
        scaled = jnp.clip((low + high) / 2 + (high - low) / 2 * actions, low, high)
        return scaled.reshape(actions.shape[:-1] + self.action_shape)

    def convert_action(self, action: np.ndarray) -> int | np.ndarray:
        """One decoded action as the argument of `gymnasium.Env.step`."""
        return int(action) if self.has_discrete_actions else np.array(action)

    def _replace_actions(self, space: gymnasium.Space) -> Spaces:
        if isinstance(space, Discrete):
            return dataclasses.replace(self, action_range=(int(space.start), int(space.n)))
        if not isinstance(space, Box) or np.dtype(space.dtype).kind != "f":
            raise ProblemError(f"action_space must be Discrete or a Box of floats, but is {space}.")
        if not (np.abs([space.low, space.high]) < 1e30).all():
            raise ProblemError(
                f"Agents need bounded actions, but action_space is {space}. Give it finite bounds."
            )
        # Bounds are rounded inward, so that float32 actions stay within a float64 space.
        low, high = space.low.astype(np.float32), space.high.astype(np.float32)
        low = np.where(low < space.low, np.nextafter(low, np.float32(np.inf)), low)
        high = np.where(high > space.high, np.nextafter(high, np.float32(-np.inf)), high)
        return dataclasses.replace(
            self,
            action_low=tuple(low.ravel().tolist()),
            action_high=tuple(high.ravel().tolist()),
            action_shape=space.shape,
        )


def _get_categories(space: gymnasium.Space) -> tuple[tuple[int, int], ...] | None:
    """`(start, count)` for each entry of `space`, or `None` if it is not discrete."""
    if isinstance(space, Discrete):
        return ((int(space.start), int(space.n)),)
    if isinstance(space, MultiDiscrete):
        return tuple(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
    if isinstance(space, MultiBinary):
        return ((0, 2),) * int(np.prod(space.shape))
    if isinstance(space, Tuple) and all(isinstance(subspace, Discrete) for subspace in space):
        return tuple((int(subspace.start), int(subspace.n)) for subspace in space)
    return None
