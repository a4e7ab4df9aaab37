"""A training run: a random warm-up, training with periodic evaluations, and calibration."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from gymnasium.spaces import Box
from jaxtyping import Float

from ...core.errors import ProblemError
from ...core.method import Row, Run
from ...core.problem import ProblemInput
from ...core.report import Estimate, Report, Status
from ...numerics.runtime.compilation import use_jax_settings
from ..environments.factory import EnvironmentFactory
from ..environments.spaces import Scales
from ..evaluation.calibration import calibrate_bound
from ..evaluation.episodes import (
    EPISODE_BATCH_SIZE,
    Episode,
    EpisodeRunner,
    count_steps,
    sample_seed,
)
from ..evaluation.solution import AgentSolution
from ..networks.mlp import NetworkState
from ..networks.policy import PolicyParameters
from .collectors import Collector, CompiledCollector, EpisodeActionLog, GymnasiumCollector
from .config import TrainingConfig
from .loop import CHUNK_LENGTH, AgentState, ChunkInputs, EnvironmentState, TrainingLoop
from .replay import ReplayBuffer

if TYPE_CHECKING:
    from tensorboardX import SummaryWriter

MAX_WARMUP_STEPS = 1000
CHUNKS_PER_RUN_STEP = 8
EXAMPLE_OBSERVATION_COUNT = 1024
TRAINING_STREAM, EVALUATION_STREAM, CALIBRATION_STREAM = 1, 2, 3  # parts of random seeds


class RunState(NamedTuple):
    """The state that a checkpoint stores.

    Attributes:
        best_return: the mean discounted return of `best_parameters` in their evaluation.
        latest_return: the mean undiscounted return in the latest evaluation.
        reward_scale: the root mean square reward. It is 0 until it has been estimated.
        step: the number of environment steps so far.
    """

    agent: AgentState
    environment: EnvironmentState | EpisodeActionLog
    scales: Scales
    best_parameters: PolicyParameters
    best_return: float = -math.inf
    latest_return: float = math.nan
    reward_scale: float = 0.0
    step: int = 0
    has_diverged: bool = False


class AgentRun(Run[RunState]):
    """Trains `config.learner` on the environment `problem`, from `initial` if it is given."""

    promises_optimum = False

    def __init__(
        self,
        config: TrainingConfig,
        problem: ProblemInput,
        factory: EnvironmentFactory,
        seed: int,
        initial: object,
    ) -> None:
        self.config, self.problem, self.factory, self.seed = config, problem, factory, seed
        self.spaces, self.learner = factory.spaces, config.learner
        self.initial_parameters = self._validate_initial(initial)
        self.is_compiled = factory.jax_dynamics is not None
        loop = TrainingLoop(self.learner, config.discount, config.update_period > 1)
        collector_class = CompiledCollector if self.is_compiled else GymnasiumCollector
        self.collector: Collector = collector_class(factory, loop)
        self.runner = EpisodeRunner(factory, self.learner.architecture, config.discount)
        self.warmup_steps = min(MAX_WARMUP_STEPS, math.ceil(config.step_count / 4))
        default_period = max(self.warmup_steps, config.step_count // 25)
        self.evaluation_period = config.evaluation_period or default_period
        self.summary_writer = _create_summary_writer(config.tensorboard_directory)

    def create_state(self) -> RunState:
        rng = np.random.default_rng([self.seed])
        learner_state = self.learner.create_state(rng)
        if self.initial_parameters is None:
            zeros = np.zeros(self.spaces.observation_size, np.float32)
            scales = Scales(zeros, np.ones_like(zeros), np.float32(1))
        else:
            actor, critic, scales = self.initial_parameters
            learner_state = learner_state._replace(
                actor=NetworkState.from_weights(actor.copy()),
                critics=NetworkState.from_weights(np.tile(critic, self.learner.critic_count)),
            )
        environment, observation = self.collector.create_state(rng)
        replay_buffer = ReplayBuffer.from_spaces(self.spaces, self.config.step_count)
        action = self._sample_random_actions(rng, 1)[0]
        agent = AgentState(learner_state, replay_buffer, observation, action, np.float32(0))
        return RunState(agent, environment, scales, self._copy_parameters(agent, scales))

    def run_step(self, state: RunState) -> tuple[RunState, Row | None]:
        period = self.evaluation_period
        evaluation_step = min(self.config.step_count, (state.step // period + 1) * period)
        with use_jax_settings(float64=False):
            for _ in range(CHUNKS_PER_RUN_STEP):
                state = self._update_scales(self._run_chunk(state, evaluation_step))
                if state.step == evaluation_step:
                    break
            parameters = self._copy_parameters(state.agent, state.scales)
            if not (np.isfinite(parameters.actor).all() and np.isfinite(parameters.critic).all()):
                self._require_finite_transitions(state.agent.replay_buffer)
                return state._replace(has_diverged=True), None
            if state.step < evaluation_step:
                return state, None
            return self._evaluate_policy(state, parameters)

    def is_done(self, state: RunState) -> bool:
        return state.has_diverged or state.step >= self.config.step_count

    def build_solution(self, state: RunState) -> tuple[AgentSolution, Report]:
        rng = np.random.default_rng([self.seed, CALIBRATION_STREAM])
        step_budget = min(max(state.step, 20_000), 200_000) * (3 if self.is_compiled else 1)
        with use_jax_settings(float64=False):
            parameters, selection_steps = self._select_parameters(state, rng)
            _, rewards = state.agent.replay_buffer.get_observations_and_rewards(self.spaces)
            bound_weights, episodes, calibration_steps = calibrate_bound(
                self.runner, parameters, step_budget, float(rewards.min(initial=0)), rng
            )
        self.factory.close()
        if self.summary_writer:
            self.summary_writer.close()
        observations = np.concatenate([episode.observations for episode in episodes])
        solution = AgentSolution(
            self.learner.architecture,
            parameters,
            bound_weights.astype(np.float32),
            self.config.discount,
            observations[rng.integers(len(observations), size=EXAMPLE_OBSERVATION_COUNT)],
            self.problem,
        )
        status: Status = "finished" if self.is_done(state) else "time_limit"
        message = ""
        if state.has_diverged:
            status = "diverged"
            message = "the networks overflowed, so an earlier policy is kept; lower learning_rate"
        details: dict[str, float | int | str] = {
            "undiscounted_return": _compute_mean_undiscounted_return(episodes),
            "bound": "holds on average over start and visited states, at 99% confidence",
            "training_steps": state.step,
            "calibration_steps": calibration_steps + selection_steps,
            "environment": "compiled" if self.is_compiled else "Gymnasium",
        }
        expected_return = Estimate.from_samples(self._compute_returns(episodes))
        return solution, Report(status, None, None, expected_return, "estimated", message, details)

    def get_iterate(self, state: RunState) -> AgentSolution:
        parameters, empty = self._copy_parameters(state.agent, state.scales), np.zeros(0)
        architecture, discount = self.learner.architecture, self.config.discount
        return AgentSolution(architecture, parameters, empty, discount, empty, self.problem)

    def get_progress(self, state: RunState) -> tuple[float, str]:
        description = f"step {state.step:,}, return {state.latest_return:.4g}"
        return state.step / self.config.step_count, description

    def compute_identity(self) -> str:
        fingerprint = self.factory.compute_fingerprint()
        return f"{self.config.identity} {self.factory.name} {fingerprint} seed={self.seed}"

    def _validate_initial(self, initial: object) -> PolicyParameters | None:
        if initial is None:
            return None
        if isinstance(initial, AgentSolution) and initial.architecture == self.learner.architecture:
            return initial.parameters
        raise ProblemError(
            "initial must be the solution of an agent with the same spaces, algorithm, hidden and "
            f"critic, but this {type(initial).__name__} is not."
        )

    def _run_chunk(self, state: RunState, max_step: int) -> RunState:
        """Train for one chunk, which ends at `max_step` or the end of the warm-up at the latest."""
        end_step = min(max_step, state.step + CHUNK_LENGTH)
        if state.step < self.warmup_steps:
            end_step = min(end_step, self.warmup_steps)
        rng = np.random.default_rng([self.seed, TRAINING_STREAM, state.step])
        chunk = self._sample_chunk_inputs(state, rng)
        agent, environment = self.collector.run_chunk(
            state.agent, state.environment, chunk, end_step - state.step, rng
        )
        return state._replace(agent=agent, environment=environment, step=end_step)

    def _sample_chunk_inputs(self, state: RunState, rng: np.random.Generator) -> ChunkInputs:
        config = self.config
        steps = state.step + 1 + np.arange(CHUNK_LENGTH)
        progress, is_after_warmup = steps / config.step_count, steps > self.warmup_steps
        has_policy = is_after_warmup | (self.initial_parameters is not None)
        exploration_probability = np.where(has_policy, config.exploration_schedule(progress), 1)
        is_update_step = is_after_warmup & (steps % config.update_period == 0)
        batch_shape = CHUNK_LENGTH, config.batch_size
        return ChunkInputs(
            scales=state.scales,
            reward_scale=np.float32((state.reward_scale or 1) / state.scales.value_scale),
            learning_rates=config.learning_rate_schedule(progress).astype(np.float32),
            update_counts=(config.updates_per_period * is_update_step).astype(np.int32),
            is_random=rng.random(CHUNK_LENGTH) < exploration_probability,
            random_actions=self._sample_random_actions(rng, CHUNK_LENGTH),
            action_noise=rng.standard_normal((CHUNK_LENGTH, self.spaces.action_size), np.float32),
            replay_samples=rng.random(batch_shape, np.float32),
            update_noise=rng.standard_normal((*batch_shape, self.learner.noise_size), np.float32),
        )

    def _sample_random_actions(
        self, rng: np.random.Generator, count: int
    ) -> Float[np.ndarray, "count action"]:
        if self.spaces.has_discrete_actions:
            return rng.integers(self.spaces.action_count, size=(count, 1)).astype(np.float32)
        return rng.uniform(-1, 1, (count, self.spaces.action_size)).astype(np.float32)

    def _update_scales(self, state: RunState) -> RunState:
        """Estimate the scales after the warm-up. The value scale waits for a nonzero reward."""
        if state.step < self.warmup_steps or state.reward_scale:
            return state
        observations, rewards = state.agent.replay_buffer.get_observations_and_rewards(self.spaces)
        self.factory.require_finite(observations[: self.warmup_steps], rewards)
        reward_scale = float(np.sqrt(np.mean(np.square(rewards, dtype=float))))
        if self.initial_parameters is not None or not self.learner.critic.scale_free:
            return state._replace(reward_scale=reward_scale or 1.0)
        scales, space = state.scales, self.factory.get_environments(1)[0].observation_space
        if state.step == self.warmup_steps and isinstance(space, Box):
            scales = Scales.from_observations(observations.astype(float), space)
        value_scale = np.float32(reward_scale / (1 - self.config.discount) ** 0.5 or 1.0)
        scales = scales._replace(value_scale=value_scale)
        return state._replace(scales=scales, reward_scale=reward_scale)

    def _require_finite_transitions(self, replay_buffer: ReplayBuffer) -> None:
        """Raise `ProblemError` if the first nonfinite value came from the environment."""
        rows = np.asarray(replay_buffer.rows)
        offsets = np.cumsum([self.spaces.observation_size, self.spaces.action_size])
        for transition in rows[~np.isfinite(rows).all(1)][:1]:
            observation, action, (reward, *remainder) = np.split(transition, offsets)
            if np.isfinite(action).all():
                self.factory.require_finite([*observation, *remainder], reward)

    def _evaluate_policy(
        self, state: RunState, parameters: PolicyParameters
    ) -> tuple[RunState, Row]:
        episode_count = EPISODE_BATCH_SIZE if self.is_compiled else EPISODE_BATCH_SIZE // 2
        rng = np.random.default_rng([self.seed, EVALUATION_STREAM, state.step])
        episodes = self.runner.run_episodes(parameters, episode_count, rng)
        mean_return = float(np.mean(self._compute_returns(episodes)))
        initial_observations = np.array([episode.observations[0] for episode in episodes])
        if self.spaces.has_scalar_observations:
            initial_observations = initial_observations[:, 0]
        metrics = {
            "return": _compute_mean_undiscounted_return(episodes),
            "discounted_return": mean_return,
            "critic": float(self.get_iterate(state).value(initial_observations).mean()),
        }
        if self.summary_writer:
            for name, metric in metrics.items():
                self.summary_writer.add_scalar(name, metric, state.step)
        if mean_return >= state.best_return:
            state = state._replace(best_parameters=parameters, best_return=mean_return)
        return state._replace(latest_return=metrics["return"]), {"step": state.step, **metrics}

    def _select_parameters(
        self, state: RunState, rng: np.random.Generator
    ) -> tuple[PolicyParameters, int]:
        """The solution's parameters, and the number of environment steps used to select them.

        The maximum of noisy evaluations is biased upward. The best parameters therefore replace
        the last ones only if they lead by a standard error on new, paired episodes.
        """
        best = state.best_parameters
        if state.has_diverged:
            return best, 0
        last = self._copy_parameters(state.agent, state.scales)
        is_evaluated = state.best_return > -math.inf
        if not (self.config.keep_best and is_evaluated) or np.array_equal(last.critic, best.critic):
            return last, 0
        episode_count, seed = (8 if self.is_compiled else 2) * EPISODE_BATCH_SIZE, sample_seed(rng)
        best_episodes, last_episodes = (
            self.runner.run_episodes(parameters, episode_count, np.random.default_rng(seed))
            for parameters in (best, last)
        )
        differences = self._compute_returns(best_episodes) - self._compute_returns(last_episodes)
        is_significant = differences.mean() > differences.std() / math.sqrt(episode_count)
        return best if is_significant else last, count_steps(best_episodes + last_episodes)

    def _compute_returns(self, episodes: list[Episode]) -> Float[np.ndarray, "episode"]:
        return np.array([episode.compute_return(self.config.discount) for episode in episodes])

    def _copy_parameters(self, agent: AgentState, scales: Scales) -> PolicyParameters:
        """A copy is needed because training overwrites the weights in place."""
        return self.learner.get_parameters(jax.tree.map(np.array, agent.learner_state), scales)


def _compute_mean_undiscounted_return(episodes: list[Episode]) -> float:
    return float(np.mean([episode.rewards.sum() for episode in episodes]))


def _create_summary_writer(directory: str | None) -> SummaryWriter | None:
    if directory is None:
        return None
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise ProblemError(
            f"tensorboard={directory!r} needs the extra policyiter[tensorboard]."
        ) from None
    return SummaryWriter(str(directory))
