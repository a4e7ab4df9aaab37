"""A trained agent: its queries, its evaluation and its saved form."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ...control import ControlProblem, Finite
from ...control.simulation.compilable_policy import CompilablePolicy
from ...core.errors import ProblemError
from ...core.file_format import AgentKeys, Kinds
from ...core.problem import ProblemInput
from ...core.report import Estimate
from ...core.solution import Solution
from ...core.types import Arrays, Metadata, QueryInput, QueryResult
from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.queries import Query
from ...numerics.types import NumericArray
from ..environments.factory import EnvironmentFactory
from ..environments.spaces import Scales, Spaces
from ..networks.policy import PolicyArchitecture, PolicyParameters
from ..types import Observations, Values
from .episodes import EpisodeRunner, select_decoded_actions

FeedbackData: TypeAlias = tuple[PolicyParameters, Float[NumericArray, "choice action"] | None]
"""The parameters, and the rows of a `Finite` action set if the agent's actions are discrete."""

FeedbackLaw: TypeAlias = Callable[
    [FeedbackData, Float[Array, "batch state"]], Float[Array, "batch action"]
]


class AgentSolution(Solution, CompilablePolicy):
    """A trained agent. Queries take one raw observation, or an array of them.

    Args:
        architecture: the structure of the networks.
        parameters: their weights and scales.
        bound_weights: the coefficients of `lower_bound`. Empty if it is not calibrated.
        discount: the discount factor of the values.
        example_observations: a sample of the observations that the policy visits.
        problem: the environment, or `None` if a loaded file could not specify it.
    """

    kind = Kinds.AGENT

    def __init__(
        self,
        architecture: PolicyArchitecture,
        parameters: PolicyParameters,
        bound_weights: Float[np.ndarray, "feature"],
        discount: float,
        example_observations: Float[np.ndarray, "example observation"],
        problem: ProblemInput | None,
    ) -> None:
        self.architecture, self.parameters = architecture, parameters
        self.bound_weights, self.discount = bound_weights, discount
        self.example_observations, self.problem = example_observations, problem
        spaces = architecture.spaces

        def create_query(function: Callable[..., NumericArray], action_size: int = 0) -> Query:
            return Query(function, parameters, spaces.observation_size + action_size, np.float32)

        self._policy = create_query(functools.partial(select_decoded_actions, architecture))
        self._value = create_query(functools.partial(_compute_value, architecture))
        self._bound = create_query(functools.partial(_compute_bound, architecture, bound_weights))
        self._q = create_query(functools.partial(_compute_q, architecture), spaces.action_size)

    def policy(self, x: QueryInput) -> QueryResult:
        """The greedy action, as an element of the environment's action space.

        Args:
            x: the observations.
        """
        actions = self._policy(self._validate_observations(x))
        if self.architecture.spaces.has_discrete_actions and not isinstance(actions, Array):
            return actions.astype(np.int64)
        return actions

    def value(self, x: QueryInput) -> QueryResult:
        """The critic's value of the greedy action. Unlike `lower_bound`, it is not calibrated.

        Args:
            x: the observations.
        """
        return self._value(self._validate_observations(x))

    def q(self, x: QueryInput, a: QueryInput) -> QueryResult:
        """The critic's action value.

        Args:
            x: the observations.
            a: elements of the environment's action space. The batch axes of `x` and `a` broadcast.
        """
        spaces = self.architecture.spaces
        is_traced = isinstance(x, jax.core.Tracer) or isinstance(a, jax.core.Tracer)
        xp = jnp if is_traced else np
        x, a = self._validate_observations(xp.asarray(x)), xp.asarray(a)
        if spaces.has_discrete_actions and not is_traced:
            start, count = spaces.action_range
            if not np.isin(a, start + np.arange(count)).all():
                raise ProblemError(
                    f"a must contain integers from {start} to {start + count - 1}, but is {a}."
                )
        a = a.reshape(*a.shape[: max(0, a.ndim - len(spaces.action_shape))], -1)
        batch_shape = np.broadcast_shapes(x.shape[:-1], a.shape[:-1])
        x, a = (xp.broadcast_to(array, batch_shape + array.shape[-1:]) for array in (x, a))
        return self._q(xp.concatenate([x, a], -1))

    def lower_bound(self, x: QueryInput) -> QueryResult:
        """A bound that holds on average over initial and over visited states, at 99% confidence.

        Args:
            x: the observations.
        """
        if not len(self.bound_weights):
            return super().lower_bound(x)
        return self._bound(self._validate_observations(x))

    def compile_policy(self, problem: ControlProblem) -> tuple[FeedbackLaw, FeedbackData]:
        """The policy for `simulate`.

        Args:
            problem: must have the states and actions of the agent's `as_env` environment.
        """
        spaces, action_table = self.architecture.spaces, None
        if not spaces.has_discrete_actions:
            is_compatible = spaces.action_size == problem.action_size
        elif isinstance(problem.actions, Finite):
            action_table = problem.actions.rows
            is_compatible = spaces.action_range == (0, len(action_table))
        else:
            is_compatible = False
        if not is_compatible or spaces.observation_size != problem.dimension:
            raise ProblemError(f"The agent's observations or actions are not those of a {problem}.")
        return _get_feedback_law(self.architecture), (self.parameters, action_table)

    def estimate_return(
        self, episode_count: int, seed: int, dt: float | None, horizon: float | None
    ) -> Estimate:
        if dt is not None or horizon is not None:
            return super().estimate_return(episode_count, seed, dt, horizon)
        if self.problem is None:
            raise ProblemError(
                "This agent's environment came from a function, which a saved file cannot store. "
                "Pass it again: load(path, problem), or --model on the command line."
            )
        factory = EnvironmentFactory(self.problem)
        runner = EpisodeRunner(factory, self.architecture, self.discount)
        rng = np.random.default_rng([seed, 0, 0, 1])  # No stream of training has this seed.
        episodes = runner.run_episodes(self.parameters, episode_count, rng)
        factory.close()
        returns = [episode.compute_return(self.discount) for episode in episodes]
        return Estimate.from_samples(returns)

    def encode_contents(self) -> tuple[Metadata, Arrays]:
        architecture, (actor, critic, scales) = self.architecture, self.parameters
        metadata = {
            AgentKeys.SPACES: architecture.spaces.to_metadata(),
            AgentKeys.HIDDEN_WIDTHS: architecture.hidden_widths,
            AgentKeys.IS_STOCHASTIC: architecture.is_stochastic,
            AgentKeys.ACTION_GAP: architecture.action_gap,
            AgentKeys.DISCOUNT: self.discount,
            AgentKeys.ENVIRONMENT_ID: self.problem if isinstance(self.problem, str) else None,
        }
        arrays = {
            AgentKeys.ACTOR: actor,
            AgentKeys.CRITIC: critic,
            AgentKeys.OBSERVATION_CENTER: scales.observation_center,
            AgentKeys.OBSERVATION_SCALE: scales.observation_scale,
            AgentKeys.VALUE_SCALE: scales.value_scale,
            AgentKeys.BOUND_WEIGHTS: self.bound_weights,
            AgentKeys.EXAMPLE_OBSERVATIONS: self.example_observations,
        }
        return metadata, {key: np.asarray(array) for key, array in arrays.items()}

    @classmethod
    def from_contents(
        cls, metadata: Metadata, arrays: Arrays, problem: ProblemInput | None
    ) -> AgentSolution:
        spaces = Spaces.from_metadata(metadata[AgentKeys.SPACES])
        if problem is None:
            # An id with a colon makes Gymnasium import a module, which a file must not trigger.
            environment_id = metadata[AgentKeys.ENVIRONMENT_ID]
            problem = environment_id if environment_id and ":" not in environment_id else None
        elif (problem_spaces := EnvironmentFactory(problem).spaces) != spaces:
            raise ProblemError(
                "The observations or actions of problem are not this agent's: it has "
                f"{problem_spaces}, but the agent has {spaces}."
            )
        architecture = PolicyArchitecture(
            spaces,
            tuple(metadata[AgentKeys.HIDDEN_WIDTHS]),
            metadata[AgentKeys.IS_STOCHASTIC],
            metadata[AgentKeys.ACTION_GAP],
        )
        scales = Scales(
            arrays[AgentKeys.OBSERVATION_CENTER],
            arrays[AgentKeys.OBSERVATION_SCALE],
            arrays[AgentKeys.VALUE_SCALE],
        )
        return cls(
            architecture,
            PolicyParameters(arrays[AgentKeys.ACTOR], arrays[AgentKeys.CRITIC], scales),
            arrays[AgentKeys.BOUND_WEIGHTS],
            metadata[AgentKeys.DISCOUNT],
            arrays[AgentKeys.EXAMPLE_OBSERVATIONS],
            problem,
        )

    def _validate_observations(self, x: QueryInput) -> QueryInput:
        """Give scalar observations a last axis, and check that discrete ones are in the space."""
        spaces = self.architecture.spaces
        if spaces.has_scalar_observations:
            x = x[..., None] if isinstance(x, Array) else np.asarray(x)[..., None]
        if (
            spaces.observation_categories
            and not isinstance(x, jax.core.Tracer)
            and np.shape(x)[-1:] == (spaces.observation_size,)
        ):
            start, count = np.transpose(spaces.observation_categories)
            if not ((x == np.floor(x)) & (start <= x) & (x < start + count)).all():
                raise ProblemError(
                    f"x must be in the environment's observation_space, but is {np.squeeze(x)}."
                )
        return x


@functools.partial(compile_function, static_argnums=0)
def _compute_value(
    architecture: PolicyArchitecture, parameters: PolicyParameters, x: Observations
) -> Values:
    return architecture.compute_q(parameters, x, architecture.select_actions(parameters, x))


@functools.partial(compile_function, static_argnums=0)
def _compute_q(
    architecture: PolicyArchitecture,
    parameters: PolicyParameters,
    pairs: Float[Array, "batch observation+action"],
) -> Values:
    spaces = architecture.spaces
    x, a = pairs[:, : spaces.observation_size], pairs[:, spaces.observation_size :]
    return architecture.compute_q(parameters, x, spaces.encode_actions(a))


@functools.partial(compile_function, static_argnums=0)
def _compute_bound(
    architecture: PolicyArchitecture,
    bound_weights: Float[Array, "feature"],
    parameters: PolicyParameters,
    x: Observations,
) -> Values:
    return architecture.compute_features(parameters, x) @ bound_weights


@functools.cache
def _get_feedback_law(architecture: PolicyArchitecture) -> FeedbackLaw:
    """Cached, because the simulator recompiles for each new function object."""

    def compute_actions(data: FeedbackData, x: Array) -> Array:
        parameters, action_table = data
        actions = select_decoded_actions(architecture, parameters, x.astype(jnp.float32))
        if action_table is None:
            return actions.reshape(len(x), -1)
        return jnp.asarray(action_table)[actions]

    return compute_actions
