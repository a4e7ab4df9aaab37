"""A lower bound on a fixed policy's value: a regression, then a shift on held-out episodes.

The bound b(s) = φ(s)·w is linear in `PolicyArchitecture.compute_features`. It is shifted down
until, at 99% confidence, its mean is below the mean return both over initial states and over
visited states. The return of an episode that is truncated at step T is bootstrapped from the bound,

    Gₜ = Σₖ γᵏ⁻ᵗ rₖ + βₜ b(s_T),  βₜ = γᵀ⁻ᵗ (0 if the episode terminated),

so that a time limit is not treated as termination.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.queries import Query
from ..networks.policy import PolicyArchitecture, PolicyParameters
from .episodes import EPISODE_BATCH_SIZE, Episode, EpisodeRunner, count_steps

SIGNIFICANCE_LEVEL = 0.005  # for each of the two means
TARGET_RELATIVE_MARGIN = 0.03  # Sampling stops at this ratio of the margin to the return.
MAX_REGRESSION_EPISODES = 1000
MAX_HELD_OUT_EPISODES = 4000

# Indices of the features.
VALUE_FEATURE, CONSTANT_FEATURE, HIDDEN_FEATURES = 0, 1, slice(2, None)
# Indices of the statistics: b(sₜ) − Gₜ, its derivative 1 − βₜ in a shift of b, and Gₜ.
EXCESS, SENSITIVITY, RETURN = range(3)

BoundWeights: TypeAlias = Float[np.ndarray, "feature"]


class Calibration(NamedTuple):
    """The result of `calibrate_bound`.

    Attributes:
        weights: w.
        episodes: the held-out episodes that ran to their full length.
        step_count: the number of environment steps in all episodes.
    """

    weights: BoundWeights
    episodes: list[Episode]
    step_count: int


def calibrate_bound(
    runner: EpisodeRunner,
    parameters: PolicyParameters,
    step_budget: int,
    min_training_reward: float,
    rng: np.random.Generator,
) -> Calibration:
    """Fit the bound, then sample until its margin is small or `step_budget` is exhausted."""
    episodes = runner.run_episodes(parameters, EPISODE_BATCH_SIZE, rng)
    while len(episodes) < MAX_REGRESSION_EPISODES and count_steps(episodes) < step_budget / 6:
        episodes += runner.run_episodes(parameters, EPISODE_BATCH_SIZE, rng)
    weights = _fit_weights(runner, parameters, episodes)

    full_episodes: list[Episode] = []
    # For each episode: its statistics at step 0, and their sums over its steps.
    initial, visited = np.zeros((0, 3)), np.zeros((0, 3))
    step_count, max_steps = count_steps(episodes), None
    while True:
        episode_count = max(EPISODE_BATCH_SIZE, len(initial) // 8)
        episodes = runner.run_episodes(parameters, episode_count, rng, max_steps)
        step_count += count_steps(episodes)
        bounds = _compute_bounds(runner.architecture, parameters, weights, episodes)
        statistics = [
            _compute_statistics(episode, bound, runner.discount)
            for episode, bound in zip(episodes, bounds, strict=True)
        ]
        initial = np.vstack([initial, [by_step[:, 0] for by_step in statistics]])
        if max_steps is None:
            full_episodes += episodes
            visited = np.vstack([visited, [by_step.sum(1) for by_step in statistics]])
        return_scale = max(
            np.abs(initial[:, RETURN].mean()),
            np.abs(visited[:, RETURN].sum()) / count_steps(full_episodes),
        )
        rare_loss = max(return_scale, -min_training_reward)
        initial_shift, initial_margin = _compute_shift(initial, rare_loss)
        visited_shift, visited_margin = _compute_shift(visited, return_scale)
        should_stop = (
            max(initial_margin, visited_margin) <= TARGET_RELATIVE_MARGIN * return_scale
            or step_count >= step_budget
            or len(initial) >= MAX_HELD_OUT_EPISODES
        )
        if should_stop and len(initial) >= 2 * EPISODE_BATCH_SIZE:
            weights[CONSTANT_FEATURE] -= max(initial_shift, visited_shift)
            return Calibration(weights, full_episodes, step_count)
        # G₀ depends only on the first steps, so short episodes suffice to reduce its margin.
        horizon = math.ceil(5 / (1 - runner.discount))
        should_truncate = initial_margin > visited_margin and horizon < runner.max_steps
        max_steps = horizon if should_truncate else None


def _compute_shift(
    statistics: Float[np.ndarray, "episode 3"], rare_loss: float
) -> tuple[float, float]:
    """The downward shift of the bound, and the confidence margin that it includes.

    The shift is the ratio estimate Σ excess / Σ sensitivity plus the margin. For n episodes whose
    linearized errors have standard deviation σ and skewness κ, and the significance level α,

        margin² = ((t + κ₊ (2t² + 1) / (6√n)) σ / √n)² + (rare_loss · ln(1/α) / 2n)².

    The first term is Student's margin with quantile t, corrected for skewness. The second allows
    for a loss of size `rare_loss` that is too rare to occur in the sample.
    """
    excess, sensitivity, n = statistics[:, EXCESS], statistics[:, SENSITIVITY], len(statistics)
    mean = excess.sum() / sensitivity.sum()
    errors = (excess - mean * sensitivity) / sensitivity.mean()
    sigma, t = errors.std(ddof=1), float(stdtrit(n - 1, 1 - SIGNIFICANCE_LEVEL))
    skewness = max(0.0, np.mean(errors**3) / sigma**3) if sigma else 0.0
    student_margin = (t + skewness * (2 * t**2 + 1) / (6 * math.sqrt(n))) * sigma / math.sqrt(n)
    margin = math.hypot(student_margin, -math.log(SIGNIFICANCE_LEVEL) * rare_loss / n / 2)
    return mean + margin, margin


def _compute_statistics(
    episode: Episode, bounds: Float[np.ndarray, "step+1"], discount: float
) -> Float[np.ndarray, "3 step"]:
    """The rows are `EXCESS`, `SENSITIVITY` and `RETURN`."""
    beta = _compute_bootstrap_discounts(episode, discount)
    returns = episode.compute_returns_to_go(discount) + beta * bounds[-1]
    return np.array([bounds[:-1] - returns, 1 - beta, returns])


def _compute_bootstrap_discounts(episode: Episode, discount: float) -> Float[np.ndarray, "step"]:
    """βₜ for each step t."""
    return discount ** np.arange(len(episode.rewards), 0, -1) * (not episode.terminated)


def _fit_weights(
    runner: EpisodeRunner, parameters: PolicyParameters, episodes: list[Episode]
) -> BoundWeights:
    """The critic's value plus a ridge-regularized correction that predicts the returns.

    Gₜ depends on w through the bootstrap. This therefore solves Σₜ zₜ (b(sₜ) − Gₜ) = 0, with the
    standardized features zₜ as instruments, as LSTD does.
    """
    features = _compute_episode_features(runner.architecture, parameters, episodes)
    standardization = _build_standardization(features)
    matrix, right_hand_side = np.zeros_like(standardization), np.zeros(len(standardization))
    for episode, phi in zip(episodes, features, strict=True):
        beta = _compute_bootstrap_discounts(episode, runner.discount)
        differences = phi[:-1] - beta[:, None] * phi[-1]
        residuals = episode.compute_returns_to_go(runner.discount) - differences[:, VALUE_FEATURE]
        instruments = phi[:-1] @ standardization
        matrix += instruments.T @ differences @ standardization
        right_hand_side += instruments.T @ residuals
    is_penalized = np.arange(len(matrix)) != CONSTANT_FEATURE
    ridge = matrix[CONSTANT_FEATURE, CONSTANT_FEATURE] * 3 / len(episodes) * is_penalized
    weights = standardization @ np.linalg.lstsq(matrix + np.diag(ridge), right_hand_side)[0]
    weights[VALUE_FEATURE] += 1
    return weights


def _build_standardization(
    features: list[Float[np.ndarray, "_ feature"]],
) -> Float[np.ndarray, "feature feature"]:
    """The linear map that centers and scales the features.

    It maps a nearly constant feature to 0, because that feature could be large in other states.
    """
    mean = np.mean([phi.mean(0) for phi in features], axis=0)
    std = np.sqrt(np.mean([((phi - mean) ** 2).mean(0) for phi in features], axis=0))
    is_active = std > 1e-3 * np.abs(mean)
    is_active[HIDDEN_FEATURES] &= std[HIDDEN_FEATURES] > 1e-3 * std[HIDDEN_FEATURES].max(initial=0)
    std[VALUE_FEATURE] += 0.05 * np.abs(mean[VALUE_FEATURE])
    standardization = np.diag(is_active / np.where(is_active, std, 1))
    standardization[CONSTANT_FEATURE] = -mean * standardization.diagonal()
    standardization[CONSTANT_FEATURE, CONSTANT_FEATURE] = 1
    return standardization


def _compute_episode_features(
    architecture: PolicyArchitecture, parameters: PolicyParameters, episodes: list[Episode]
) -> list[Float[np.ndarray, "_ feature"]]:
    function = functools.partial(_compute_features, architecture)
    query = Query(function, parameters, architecture.spaces.observation_size, np.float32)
    features = query(np.concatenate([episode.observations for episode in episodes]))
    offsets = np.cumsum([len(episode.observations) for episode in episodes])
    return np.split(features.astype(float), offsets[:-1])


def _compute_bounds(
    architecture: PolicyArchitecture,
    parameters: PolicyParameters,
    weights: BoundWeights,
    episodes: list[Episode],
) -> list[Float[np.ndarray, "_"]]:
    """b at each observation of each episode. Batches limit the memory that the features take."""
    return [
        phi @ weights
        for start in range(0, len(episodes), EPISODE_BATCH_SIZE)
        for phi in _compute_episode_features(
            architecture, parameters, episodes[start : start + EPISODE_BATCH_SIZE]
        )
    ]


_compute_features = compile_function(PolicyArchitecture.compute_features, static_argnums=0)
