"""Creation of Gymnasium environments, and validation of their outputs."""

from __future__ import annotations

import copy
import functools

import gymnasium
import jax
import numpy as np
from gymnasium.wrappers import TimeLimit
from jaxtyping import Float
from numpy.typing import ArrayLike

from ...core import storage, trees
from ...core.errors import ProblemError
from ...core.problem import ProblemInput
from .control_env import ControlEnv
from .jax_dynamics import Dynamics
from .jax_environments import find_jax_dynamics, get_wrappers
from .spaces import Spaces


class EnvironmentFactory:
    """Creates and caches instances of one environment.

    Args:
        problem: a Gymnasium id, a function that creates an environment, or an environment to copy.

    Attributes:
        name: the id, or else the name of the environment's class.
        discount: the discount factor of an `as_env` environment, otherwise `None`.
        max_episode_steps: the number of steps after which an episode is truncated, if known.
    """

    def __init__(self, problem: ProblemInput) -> None:
        self._problem = problem
        self._environments: list[gymnasium.Env] = []
        (env,) = self.get_environments(1)
        self.spaces = Spaces.from_environment(env)
        self.name = problem if isinstance(problem, str) else type(env.unwrapped).__name__
        self.discount: float | None = None
        step_limits = [
            wrapper._max_episode_steps
            for wrapper in get_wrappers(env)
            if isinstance(wrapper, TimeLimit)
        ]
        if type(env.unwrapped) is ControlEnv:
            self.discount = env.unwrapped.discount
            step_limits.append(env.unwrapped.max_episode_steps)
        self.max_episode_steps = min(step_limits, default=None)

    @functools.cached_property
    def jax_dynamics(self) -> Dynamics | None:
        """The equivalent JAX dynamics, unless the environment is wrapped, patched or randomized."""
        return find_jax_dynamics(*self.get_environments(2))

    def get_environments(self, count: int) -> list[gymnasium.Env]:
        """`count` distinct instances. They are created on first use, and cached until `close`."""
        while len(self._environments) < count:
            env = self._create_environment()
            if not isinstance(env, gymnasium.Env):
                raise ProblemError(
                    "The problem function must return a Gymnasium environment, but returned "
                    f"{env!r}."
                )
            if any(env.unwrapped is other.unwrapped for other in self._environments):
                raise ProblemError(
                    f"The problem function returned the same environment twice: {env!r}. It must "
                    "create a new one on each call."
                )
            self._environments.append(env)
        return self._environments[:count]

    def compute_fingerprint(self) -> str:
        """A digest of the spaces, the time limit and the constants of `jax_dynamics`, if any."""
        constants = trees.flatten_tree(jax.tree.leaves(self.jax_dynamics), "dynamics")
        return storage.compute_checksum(constants, f"{self.spaces} {self.max_episode_steps}")

    def require_finite(self, observations: ArrayLike, rewards: ArrayLike = 0) -> None:
        """Raise `ProblemError` if these outputs of the environment contain NaN or infinity."""
        for label, values in ("observation", observations), ("reward", rewards):
            if not np.isfinite(values).all():
                raise ProblemError(
                    f"The environment {self.name} returned NaN or infinity in its {label}."
                )

    def close(self) -> None:
        while self._environments:
            self._environments.pop().close()

    def _create_environment(self) -> object:
        problem = self._problem
        if isinstance(problem, gymnasium.Env):
            return copy.deepcopy(problem)
        if callable(problem):
            return problem()
        if not isinstance(problem, str):
            raise ProblemError(
                "An agent needs a Gymnasium id or a function that creates an environment, but "
                f"problem is a {type(problem).__name__}. For a ControlProblem, use as_env."
            )
        try:
            return gymnasium.make(problem)
        except (gymnasium.error.Error, ImportError) as error:
            raise ProblemError(f"Gymnasium cannot make {problem!r}: {error}") from None


def flatten_observation(observation: object) -> Float[np.ndarray, "observation"]:
    """A copy of `observation` as a float32 vector."""
    return np.array(observation, np.float32).ravel()
