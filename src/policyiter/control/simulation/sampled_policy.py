"""The policy for a controller that holds each action for a sample time."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...core.types import Tree
from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.queries import Query
from ...numerics.types import Scalar
from ..model.model import Model
from ..model.sets import Finite
from ..model.state_constraints import find_feasible_actions
from ..model.types import Actions
from ..problem.problem import ControlProblem
from .compilable_policy import BatchFunction, CompilablePolicy, StateFunction, require_same_shape
from .integrator import NoiseSamples, integrate_constant_action

CANDIDATE_COUNT = 9


class SampledPolicy(Query, CompilablePolicy):
    """From states `(..., d)` to actions `(..., m)`, given a solution's `policy` and `value`."""

    def __init__(
        self, problem: ControlProblem, dt: float, policy: StateFunction, value: StateFunction
    ) -> None:
        function = _create_lookahead_policy(policy[0], value[0], problem.scales.count_substeps(dt))
        data = problem.model, np.float64(dt), policy[1], value[1]
        super().__init__(function, data, problem.dimension, np.float64)
        self.problem = problem

    def compile_policy(self, problem: ControlProblem) -> StateFunction:
        require_same_shape(self.problem, problem)
        return self.function, self.data


@functools.cache
def _create_lookahead_policy(
    policy: BatchFunction, value: BatchFunction, substep_count: int
) -> BatchFunction:
    """A policy whose data is `(model, dt, the data of policy, the data of value)`.

    Its candidates interpolate between the greedy actions at the start and at the end of the step.
    It selects the one with the largest reward plus discounted value, simulated without noise.
    """

    @compile_function
    def select_actions(data: tuple[Model, Scalar, Tree, Tree], x: Array) -> Actions:
        model, dt, policy_data, value_data = data
        space = model.space
        y = space.project_user_states(x)
        normal_shape, uniform_shape = NoiseSamples.get_shapes(model, substep_count)
        no_noise = NoiseSamples(jnp.zeros(normal_shape, y.dtype), jnp.ones(uniform_shape, y.dtype))
        integrate = jax.vmap(lambda y, a: integrate_constant_action(model, y, a, dt, no_noise))

        first = policy(policy_data, x).astype(y.dtype)
        end_states = jnp.asarray(space.to_user(integrate(y, first).y))
        last = find_feasible_actions(model, y, policy(policy_data, end_states).astype(y.dtype))
        count = 2 if isinstance(model.functions.actions, Finite) else CANDIDATE_COUNT
        fractions = np.linspace(0, 1, count, dtype=y.dtype)[:, None, None]
        candidates = jnp.concatenate([first + fractions[:-1] * (last - first), last[None]])

        next_y, reward, absorbed = integrate(jnp.tile(y, (count, 1)), jnp.vstack(list(candidates)))
        next_value = model.functions.sign * value(value_data, jnp.asarray(space.to_user(next_y)))
        scores = reward + jnp.where(absorbed, 0, jnp.exp(-model.discount_rate * dt) * next_value)
        best = jnp.nan_to_num(scores, nan=-jnp.inf).reshape(count, -1).argmax(0)
        return candidates[best, np.arange(len(y))]

    return select_actions
