"""The solvers' form of a control problem: in working coordinates, with a reward to maximize."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from ...core.types import Tree
from ...numerics.tracing.traced_function import TracedFunction
from ...numerics.types import NumericArray, Vector
from .sets import Ball, Box, Finite
from .space import OUTWARD_SIGNS, StateSpace
from .types import Action, Noise, State, States, Values

ACTION_SEARCH_RADIUS = 2e4
"""An unbounded action is searched up to this multiple of its scale."""

STATE_ARGUMENT, ACTION_ARGUMENT = 0, 1  # indices for `TracedFunction.compute_degree`


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ModelFunctions:
    """Problems share compiled code if these differ only in the functions' coefficients."""

    space: StateSpace = dataclasses.field(metadata={"static": True})
    drift: TracedFunction
    reward: TracedFunction
    noise: TracedFunction
    exit_value: TracedFunction
    actions: Box | Ball | Finite | TracedFunction
    action_size: int = dataclasses.field(metadata={"static": True})
    sign: float = dataclasses.field(metadata={"static": True})  # −1 for a cost


class Terms(NamedTuple):
    """The coefficients of dY = drift dt + noise dW, and the reward, at a state and an action."""

    drift: States
    noise: Noise
    reward: Values

    @property
    def variance(self) -> States:
        """The diagonal of noise·noiseᵀ."""
        return self.noise**2 if self.noise.ndim == self.drift.ndim else (self.noise**2).sum(-1)

    @property
    def noise_matrix(self) -> Float[NumericArray, "state noise"]:
        return jnp.diag(self.noise) if self.noise.ndim == 1 else self.noise

    def compute_diffusion_increment(self, normal: Vector) -> State:
        """noise·`normal`: the increment in unit time, for independent standard normal samples."""
        return self.noise * normal if self.noise.ndim == 1 else self.noise @ normal


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """Methods take one state `y` and one action, in either precision."""

    functions: ModelFunctions
    is_separable: bool = dataclasses.field(metadata={"static": True})
    """Whether the Hamiltonian is a sum of quadratics, one for each action variable."""
    params: Tree
    discount_rate: float
    action_scale: Action

    @property
    def space(self) -> StateSpace:
        return self.functions.space

    @property
    def noise_size(self) -> int:
        """The number of independent Brownian motions."""
        return (self.functions.noise.shape or (self.space.dimension,))[-1]

    @property
    def has_controlled_noise(self) -> bool:
        return self.functions.noise.compute_degree(ACTION_ARGUMENT) > 0

    @property
    def is_quadratic(self) -> bool:
        """Whether the Hamiltonian is quadratic in the action."""
        functions = self.functions
        max_degrees = (functions.drift, 1), (functions.noise, 1), (functions.reward, 2)
        return all(f.compute_degree(ACTION_ARGUMENT) <= degree for f, degree in max_degrees)

    @property
    def has_switching_policy(self) -> bool:
        """Whether the greedy action is piecewise constant: from a finite set, or bang-bang."""
        functions = self.functions
        is_linear = self.is_quadratic and functions.reward.compute_degree(ACTION_ARGUMENT) <= 1
        is_bang_bang = is_linear and not isinstance(functions.actions, Ball)
        return not self.has_controlled_noise and (
            is_bang_bang or isinstance(functions.actions, Finite)
        )

    @functools.cached_property
    def switch_count(self) -> int:
        y, action = np.zeros(self.space.dimension), np.zeros(self.functions.action_size)
        return jax.eval_shape(Model.evaluate_switches, self, y, action).size

    def evaluate_switches(self, y: State, action: Action) -> Vector:
        """Functions of the action, at whose roots the reward, drift or noise can jump."""
        functions = self.functions
        arguments = self.space.to_user(y), action, *self._params_argument
        switches = [
            switch
            for function in (functions.reward, functions.drift, functions.noise)
            for switch in function.evaluate_switches(ACTION_ARGUMENT, *arguments)
        ]
        return jnp.concatenate([jnp.zeros(0, y.dtype), *switches])

    def compute_terms(self, y: State, action: Action) -> Terms:
        """On a log axis, Itô's formula gives drift / x − ½ (noise / x)² and noise / x."""
        functions, space = self.functions, self.space
        x = space.to_user(y)
        arguments = x, action, *self._params_argument
        drift = functions.drift(*arguments).reshape(y.shape)
        noise = functions.noise(*arguments)
        noise = jnp.broadcast_to(noise, y.shape) if noise.ndim < 2 else noise
        reward = functions.sign * functions.reward(*arguments).reshape(())
        if not space.is_dynamic.all():
            drift = jnp.where(space.is_dynamic, drift, 0)
            noise = jnp.where(space.is_dynamic, noise.T, 0).T
        if not space.is_log.any():
            return Terms(drift, noise, reward)
        unit = jnp.where(space.is_log, x, 1)
        terms = Terms(drift / unit, (noise.T / unit).T, reward)
        return terms._replace(drift=terms.drift - jnp.where(space.is_log, terms.variance / 2, 0))

    def compute_exit_value(self, y: State) -> Float[Array, ""]:
        value = self.functions.exit_value(self.space.to_user(y), *self._params_argument)
        return self.functions.sign * value.reshape(())

    def get_action_bounds(self, y: State) -> tuple[Action, Action]:
        """The smallest box that contains the action set. It may be infinite."""
        actions = self.functions.actions
        bounds: NumericArray | tuple[Action, Action]
        if isinstance(actions, TracedFunction):
            bounds = actions(self.space.to_user(y), *self._params_argument)
        elif isinstance(actions, Ball):
            bounds = OUTWARD_SIGNS * np.full(actions.dim, actions.radius)
        elif isinstance(actions, Finite):
            bounds = actions.rows.min(0), actions.rows.max(0)
        else:
            bounds = actions.low, actions.high
        return jnp.asarray(bounds[0], y.dtype), jnp.asarray(bounds[1], y.dtype)

    def get_search_bounds(self, y: State) -> tuple[Action, Action]:
        """`get_action_bounds`, with infinite bounds replaced at `ACTION_SEARCH_RADIUS`."""
        low, high = self.get_action_bounds(y)
        radius = (ACTION_SEARCH_RADIUS * self.action_scale).astype(y.dtype)
        origin = jnp.clip(0, low, high)
        search_low = jnp.where(low > -jnp.inf, low, origin - radius)
        return search_low, jnp.where(high < jnp.inf, high, origin + radius)

    def is_action_unbounded(self, y: State, action: Action) -> Bool[Array, ""]:
        """Whether only the search bounds keep `action` finite."""
        low, high = self.get_action_bounds(y)
        ratio = (action - jnp.clip(0, low, high)) / (ACTION_SEARCH_RADIUS * self.action_scale)
        return jnp.any(((ratio > 0.9) & (high == jnp.inf)) | ((ratio < -0.9) & (low == -jnp.inf)))

    def project_action(self, y: State, action: Action) -> Action:
        """The nearest action in the action set."""
        actions = self.functions.actions
        if isinstance(actions, Finite):
            rows = jnp.asarray(actions.rows, y.dtype)
            return rows[jnp.argmin(((rows - action) ** 2).sum(-1))]
        if isinstance(actions, Ball):
            return action * actions.radius / jnp.maximum(jnp.sqrt(action @ action), actions.radius)
        return jnp.clip(action, *self.get_action_bounds(y))

    @property
    def _params_argument(self) -> tuple[Tree, ...]:
        return () if self.params is None else (self.params,)
