"""A `ControlProblem` as a Gymnasium environment."""

from __future__ import annotations

import copy
import dataclasses
import math
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray, Shaped
from numpy.typing import ArrayLike

from ...control import Box, ControlProblem, Finite
from ...control.model.model import Model
from ...control.model.state_constraints import find_feasible_action
from ...control.model.types import State
from ...control.problem.problem import require_control_problem
from ...control.simulation.closed_loop import count_steps
from ...control.simulation.integrator import NoiseSamples, Transition, integrate_constant_action
from ...core.errors import ProblemError, validate_positive
from ...numerics.runtime.compilation import compile_function


def as_env(problem: ControlProblem, *, dt: float, horizon: float) -> ControlEnv:
    """`problem` as a Gymnasium environment.

    The observation is the state, and a `Finite` action is its row's index. The reward is the
    step's discounted integral, negated for a cost; `discount` is the matching discount factor.

    Args:
        problem: the dynamics and the reward.
        dt: the time for which each action is held.
        horizon: the time after which an episode is truncated.
    """
    return ControlEnv(
        require_control_problem(problem, "as_env"),
        validate_positive("dt", dt),
        validate_positive("horizon", horizon),
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ControlDynamics:
    """The environment's `Dynamics`. The state is in working coordinates."""

    model: Model
    dt: float
    start: Box = dataclasses.field(metadata={"static": True})
    substep_count: int = dataclasses.field(metadata={"static": True})

    def reset(self, key: PRNGKeyArray) -> Float[Array, " state"]:
        space = self.model.space
        uniform = jax.random.uniform(key, (space.dimension,), jnp.float32)
        x = space.transform_uniform(self.start, uniform).astype(jnp.float32)
        return jnp.asarray(space.project_user_states(x))

    def get_observation(self, state: State) -> Float[Array, " state"]:
        return jnp.asarray(self.model.space.to_user(state))

    def step(
        self, state: State, action: Shaped[Array, "*action"], key: PRNGKeyArray
    ) -> tuple[Array, Array, Array]:
        """The next state, the reward, and whether the path was absorbed."""
        noise = NoiseSamples.from_key(self.model, key, state.dtype, self.substep_count)
        next_state, reward, absorbed = map(jnp.asarray, self.integrate_step(state, action, noise))
        return next_state, reward, absorbed

    def integrate_step(
        self, state: State, action: Shaped[Array, "*action"], noise: NoiseSamples
    ) -> Transition:
        if isinstance(actions := self.model.functions.actions, Finite):
            action = jnp.asarray(actions.rows, state.dtype)[action]
        feasible_action = find_feasible_action(self.model, state, action.astype(state.dtype))
        return integrate_constant_action(self.model, state, feasible_action, self.dt, noise)


_integrate_step = compile_function(ControlDynamics.integrate_step)


class ControlEnv(gymnasium.Env):
    """The result of `as_env`.

    Attributes:
        limit: the number of steps after which an episode is truncated.
        discount: the discount factor of one step.
    """

    def __init__(self, problem: ControlProblem, dt: float, horizon: float) -> None:
        space, scales = problem.space, problem.scales
        self.problem, self.max_episode_steps = problem, count_steps(horizon, dt)
        self.discount = math.exp(-problem.discount_rate * dt)
        self.dynamics = ControlDynamics(
            problem.model, np.float64(dt), problem.start, scales.count_substeps(dt)
        )
        bounds = np.where(space.is_interval, space.user_boundaries, space.ranges)
        self._observation_bounds = bounds.astype(np.float32)
        self.observation_space = gymnasium.spaces.Box(*self._observation_bounds)
        if isinstance(problem.actions, Finite):
            self.action_space = gymnasium.spaces.Discrete(len(problem.actions.rows))
        else:
            y = space.sample_states(Box(*space.ranges), 1024, np.random.default_rng(0))
            y = np.vstack([y, space.to_working(space.ranges)])
            values = scales.evaluate_functions(y, np.zeros((len(y), problem.action_size)))
            self.action_space = gymnasium.spaces.Box(
                np.float32(values.action_low.min(0)), np.float32(values.action_high.max(0))
            )
        self.state: State | None = None
        self.step_count = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float[np.ndarray, " state"], dict[str, Any]]:
        super().reset(seed=seed)
        y = self.problem.space.sample_states(self.problem.start, 1, self.np_random)
        self.state, self.step_count = self.problem.space.project_states(y)[0], 0
        return self._get_observation(self.state), {}

    def step(
        self, action: ArrayLike
    ) -> tuple[Float[np.ndarray, " state"], float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        is_discrete = isinstance(self.action_space, gymnasium.spaces.Discrete)
        array = np.asarray(action, int if is_discrete else float)
        if array.size != (1 if is_discrete else self.problem.action_size) or (
            is_discrete and array.item() not in self.action_space
        ):
            raise ProblemError(f"The action {action!r} is not in {self.action_space}.")
        model, array = self.problem.model, array.reshape(self.action_space.shape or ())
        noise = NoiseSamples.from_generator(model, self.np_random, self.dynamics.substep_count)
        with jax.enable_x64(True):
            transition = _integrate_step(self.dynamics, self.state, array, noise)
        self.state, reward, absorbed = map(np.asarray, transition)
        self.step_count += 1
        is_truncated = self.step_count >= self.max_episode_steps
        return self._get_observation(self.state), float(reward), bool(absorbed), is_truncated, {}

    def __deepcopy__(self, memo: dict[int, Any]) -> ControlEnv:
        """Copies share the problem, and so its compiled code."""
        result = object.__new__(type(self))
        vars(result).update(copy.deepcopy(vars(self), memo | {id(self.dynamics): self.dynamics}))
        return result

    def __getstate__(self) -> dict[str, Any]:
        """A model cannot be pickled, so `__setstate__` takes it from the problem."""
        return vars(self) | {"dynamics": dataclasses.replace(self.dynamics, model=None)}  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.dynamics = dataclasses.replace(self.dynamics, model=self.problem.model)

    def _get_observation(self, y: State) -> Float[np.ndarray, " state"]:
        x = np.asarray(self.problem.space.to_user(y), np.float32)
        return np.clip(x, *self._observation_bounds)
