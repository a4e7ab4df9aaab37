"""The characteristic scales of a problem, from samples that also validate its functions."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float

from ...core.errors import ProblemError
from ...core.types import Tree
from ...numerics.runtime.compilation import compile_function, use_jax_settings
from ...numerics.runtime.devices import map_batches
from ...numerics.types import NumericArray
from ..model.greedy import search_action_grid
from ..model.model import Model, ModelFunctions
from ..model.sets import Ball, Box, Finite
from ..model.state_constraints import compute_constraint_violation, is_action_feasible
from ..model.types import Action, Actions, State, States, Values

SAMPLE_COUNT = 256


class FunctionValues(NamedTuple):
    """The problem's functions at a batch of states and actions.

    `diffusion_increment` is noise·(√1, √2, …), which also depends on the signs in the noise.
    """

    drift: Float[np.ndarray, "batch state"]
    variance: Float[np.ndarray, "batch state"]
    diffusion_increment: Float[np.ndarray, "batch state"]
    reward: Float[np.ndarray, " batch"]
    exit_value: Float[np.ndarray, " batch"]
    action_low: Float[np.ndarray, "batch action"]
    action_high: Float[np.ndarray, "batch action"]


class ProblemScales:
    """The scales of a problem, in working coordinates.

    Attributes:
        model: the model, with its action scale and separability.
        center, length: the center of the region, and the distances over which the value varies.
        characteristic_rate: the discount rate plus the median rate of moving by `length`.
        diffusion_rate: the rate of moving by `length` through noise alone, summed over the axes.
        mean_exit_value: on the absorbing boundaries, or 0.
        is_deterministic: whether there are no regimes, and no noise at the sampled states.
        is_action_bounded: for each action variable.
        sampled_states, sampled_actions: random states of the region, and a random action at each.
    """

    def __init__(
        self, functions: ModelFunctions, params: Tree, discount_rate: float, region: Box
    ) -> None:
        space, action_size, rng = functions.space, functions.action_size, np.random.default_rng(0)
        self.model = Model(
            functions, False, params, np.float64(discount_rate), np.ones(action_size)
        )
        self._unscaled_model = self.model  # `is_separable` is static: a change would recompile.
        self.sampled_states = states = space.sample_states(region, SAMPLE_COUNT, rng)
        corners = space.to_working(np.array([region.low, region.high]))
        self.center, radius = np.mean(corners, 0), np.diff(corners, axis=0)[0] / 2
        self.length = np.where(radius > 0, radius, np.where(space.widths > 0, space.widths / 2, 1))

        bounds = self.evaluate_functions(states, np.zeros((SAMPLE_COUNT, action_size)))
        self._action_bounds = low, high = bounds.action_low, bounds.action_high
        for row in np.flatnonzero(~(low <= high).all(-1)):
            raise ProblemError(
                "actions gives an empty or undefined Box at the state "
                f"{space.to_user(states[row]).round(6)}: low {low[row]}, high {high[row]}."
            )
        self.is_action_bounded = np.isfinite(high - low).all(0)
        self._smallest_actions = np.clip(0, low, high)
        action_scale = self._estimate_action_scale()
        self.sampled_actions = self._sample_actions(action_scale, rng)
        remedy = "Restrict states or actions to where it is defined"
        self._samples = samples = self._require_finite(states, self.sampled_actions, remedy)
        self.mean_exit_value = self._compute_mean_exit_value()
        self.model = dataclasses.replace(
            self.model, action_scale=action_scale, is_separable=self._is_separable(rng)
        )

        self.is_deterministic = not (samples.variance.any() or space.regimes)
        diffusion_length = np.sqrt(np.median(samples.variance, axis=0) / discount_rate)
        self.length = np.maximum(self.length, np.minimum(2 * diffusion_length, space.widths / 2))
        motion_rates = self.compute_motion_rates(samples.drift, samples.variance)
        self.characteristic_rate = discount_rate + float(np.median(motion_rates))
        self.diffusion_rate = float(np.median((samples.variance / self.length**2).sum(1)))
        self._require_feasible_actions()

    def evaluate_functions(self, y: States, actions: Actions) -> FunctionValues:
        evaluate = functools.partial(_evaluate_functions, self._unscaled_model)
        with use_jax_settings(float64=True):
            return FunctionValues(*map_batches(evaluate, SAMPLE_COUNT, y, actions))

    def require_defined(self, y: States) -> None:
        """Raise `ProblemError` if a function is undefined at a state `y` within 30 lengths."""
        y = y[(np.abs(y - self.center) < 30 * self.length).all(1)]
        if len(y):
            actions = np.resize(self.sampled_actions, (len(y), self.sampled_actions.shape[1]))
            bounds = self.evaluate_functions(y, actions)
            remedy = "The state is beyond an open boundary: change its ends, use scale='log'"
            self._require_finite(y, np.clip(actions, bounds.action_low, bounds.action_high), remedy)

    def compute_motion_rates(self, drift: States, variance: States) -> Values:
        """The rate of moving by `length`: max over the axes of |drift| / L + variance / L²."""
        return (np.abs(drift) / self.length + variance / self.length**2).max(-1)

    def estimate_value_variation(self, rate: float) -> float:
        """The value's variation over the region, if differences in reward last for 1 / `rate`."""
        reward = self._samples.reward[np.isfinite(self._samples.reward)]
        variation = reward.std() / rate
        if self.is_survival_problem:
            variation += abs(reward.mean() / self.model.discount_rate - self.mean_exit_value) / 2
        if self.model.space.is_absorbing.any():
            variation += np.nan_to_num(self._samples.exit_value.std(), posinf=0)
        return np.float64(variation or 1.0)

    def count_substeps(self, dt: float) -> int:
        """The number of Heun steps within `dt` that resolves `max_rate`."""
        return min(1000, math.ceil(dt * self.max_rate / 0.1))

    @functools.cached_property
    def drift_covariance_factor(self) -> Float[np.ndarray, "direction state"]:
        """Rows whose Gram matrix is half the covariance of the drift under random actions."""
        shuffled = self.sampled_actions[np.random.default_rng(0).permutation(SAMPLE_COUNT)]
        change = self._samples.drift - self.evaluate_functions(self.sampled_states, shuffled).drift
        change = np.nan_to_num(change / self.length, posinf=0, neginf=0) / np.sqrt(4 * SAMPLE_COUNT)
        _, singular_values, directions = np.linalg.svd(change, full_matrices=False)
        return singular_values[:, None] * directions * self.length

    @functools.cached_property
    def is_survival_problem(self) -> bool:
        """Whether the value depends far more on the absorption time than on the path."""
        constant_actions = self.sampled_actions[0].clip(*self._action_bounds)
        return self._compute_constant_net_reward(constant_actions) != 0

    @functools.cached_property
    def survival_reward_rate(self) -> float:
        """The net reward for remaining unabsorbed, if it is positive and nearly constant; or 0."""
        return max(self._compute_constant_net_reward(self.sampled_actions), 0.0)

    @property
    def growth_rate(self) -> float:
        """The largest rate at which nearby uncontrolled paths diverge (its 90th percentile)."""
        return max(0.0, float(np.quantile(self._drift_eigenvalues.real.max(-1), 0.9)))

    @property
    def contraction_rate(self) -> float:
        """The mean rate at which nearby uncontrolled paths converge."""
        return max(0.0, -float(self._drift_eigenvalues.real.mean()))

    @property
    def max_rate(self) -> float:
        """The characteristic rate, plus the drift's stiffness, plus the fastest regime exit."""
        stiffness = np.quantile(np.abs(self._drift_eigenvalues).max(-1), 0.9)
        return float(self.characteristic_rate + stiffness - self.model.space.regime_generator.min())

    @functools.cached_property
    def _drift_eigenvalues(self) -> Complex[np.ndarray, "batch state"]:
        """Of the uncontrolled drift's Jacobian, by finite differences."""
        d = self.model.space.dimension
        count = max(1, min(64, 4096 // d))
        steps = 1e-5 * self.length * np.vstack([np.zeros(d), np.diag(self.model.space.is_dynamic)])
        y = (self.sampled_states[:count, None] + steps).reshape(-1, d)
        actions = self._smallest_actions[:count].repeat(d + 1, 0)
        drift = self.evaluate_functions(y, actions).drift.reshape(count, -1, d)
        jacobians = (drift[:, 1:] - drift[:, :1]) / (1e-5 * self.length)
        return np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0, neginf=0))

    def _compute_constant_net_reward(self, actions: Actions) -> float:
        """The mean of reward − λ·exit value; 0 if that varies, or if no boundary absorbs."""
        if not self.model.space.is_absorbing.any():
            return 0.0
        reward = self.evaluate_functions(self.sampled_states, actions).reward
        net = reward - self.model.discount_rate * self.mean_exit_value
        net = net[np.isfinite(net)]
        return float(net.mean()) if net.size and net.std() < 0.2 * abs(net.mean()) else 0.0

    def _estimate_action_scale(self) -> Action:
        """Half the width of a bounded action; else the size that matches the uncontrolled rate."""
        low, high = self._action_bounds
        scale = np.median(high - low, axis=0) / 2
        sizes, state_count = 10.0 ** np.arange(-12, 12, 0.25), 8
        y, base_actions = (
            array[:state_count].repeat(sizes.size, 0)
            for array in (self.sampled_states, self._smallest_actions)
        )
        base = self.evaluate_functions(y, base_actions)
        base_rates = np.nan_to_num(self.compute_motion_rates(base.drift, base.variance))
        target_rate = max(self.model.discount_rate, float(np.median(base_rates)))
        for index in np.flatnonzero(np.isinf(scale)):
            actions = base_actions.copy()
            signs = np.where(base.action_high[:, index] == np.inf, 1, -1)
            actions[:, index] += np.tile(sizes, state_count) * signs
            perturbed = self.evaluate_functions(y, actions)
            with np.errstate(invalid="ignore"):
                rates = self.compute_motion_rates(
                    perturbed.drift - base.drift, np.abs(perturbed.variance - base.variance)
                )
            is_sufficient = np.median(rates.reshape(state_count, -1), axis=0) >= target_rate
            scale[index] = sizes[is_sufficient.argmax()] if is_sufficient.any() else 1.0
        return np.where(scale > 0, scale, 1.0)

    def _sample_actions(
        self, scale: Action, rng: np.random.Generator
    ) -> Float[np.ndarray, "batch action"]:
        actions, (low, high) = self.model.functions.actions, self._action_bounds
        if isinstance(actions, Finite):
            return actions.rows[np.arange(SAMPLE_COUNT) % len(actions.rows)]
        low = np.where(np.isinf(low), self._smallest_actions - scale, low)
        high = np.where(np.isinf(high), self._smallest_actions + scale, high)
        factor = scale.size**-0.5 if isinstance(actions, Ball) else 1.0  # the inscribed cube
        return (low + (high - low) * rng.uniform(0.02, 0.98, low.shape)) * factor

    def _is_separable(self, rng: np.random.Generator) -> bool:
        functions = self.model.functions
        has_mixed_noise = self.model.has_controlled_noise and len(functions.noise.shape) == 2
        if not self.model.is_quadratic or (has_mixed_noise and functions.action_size > 1):
            return False
        # Without cross terms, f(a) + f(b) is unchanged when a and b exchange some entries.
        a, b = self.sampled_actions, np.roll(self.sampled_actions, 1, axis=0)
        is_swapped = rng.random(b.shape) < 0.5
        results = (
            self.evaluate_functions(self.sampled_states, actions)
            for actions in (a, b, np.where(is_swapped, b, a), np.where(is_swapped, a, b))
        )
        terms = np.array([np.append(result.reward, result.variance) for result in results])
        cross_terms = np.abs(np.array([1, 1, -1, -1]) @ terms)
        return bool((cross_terms <= 1e-13 * np.abs(terms).sum(0)).all())

    def _require_finite(self, y: States, actions: Actions, remedy: str) -> FunctionValues:
        """The functions' values, if they are finite. A reward of −∞ marks a forbidden action."""
        values = self.evaluate_functions(y, actions)
        is_forbidden = (values.reward == -np.inf) & np.isfinite(values.reward).any()
        objective_name = "reward" if self.model.functions.sign > 0 else "cost"
        outputs = {"drift": values.drift, "noise": values.variance}
        outputs[objective_name] = np.where(is_forbidden, 0, values.reward)
        for name, output in outputs.items():
            for row in np.flatnonzero(~np.isfinite(output.reshape(len(y), -1)).all(-1)):
                result = "NaN" if np.isnan(output[row]).any() else "an infinite value"
                raise ProblemError(
                    f"{name} gives {result} at the state {self.model.space.to_user(y[row])} and "
                    f"the action {actions[row]}. {remedy}, or guard it with jnp.where."
                )
        return values

    def _get_boundary_states(self, side: int, axis: int) -> States:
        space = self.model.space
        is_axis = np.arange(space.dimension) == axis
        return np.where(is_axis, space.boundaries[side], self.sampled_states)

    def _compute_mean_exit_value(self) -> float:
        space, means = self.model.space, []
        for side, axis in np.argwhere(space.is_absorbing):
            y = self._get_boundary_states(side, axis)
            means.append(self.evaluate_functions(y, self.sampled_actions).exit_value.mean())
            if not np.isfinite(means[-1]):
                raise ProblemError(
                    f"exit_value gives NaN or infinity at the boundary {space.names[axis]} = "
                    f"{space.ranges[side, axis]:g}."
                )
        return float(np.mean(means or 0))

    def _require_feasible_actions(self) -> None:
        space = self.model.space
        for side, axis in np.argwhere(space.is_confining):
            y = self._get_boundary_states(side, axis)
            with use_jax_settings(float64=True):
                is_feasible = np.asarray(_has_feasible_action(self.model, y))
            for x in space.to_user(y[~is_feasible]):
                raise ProblemError(
                    f"No action keeps {space.names[axis]} inside at the state {x.round(6)}: "
                    "ends='confine' needs an action whose drift points inward and whose noise "
                    "across the boundary is zero. Widen actions, or use ends='reflect'."
                )


@compile_function
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _evaluate_functions(model: Model, y: State, action: Action) -> tuple[NumericArray, ...]:
    terms = model.compute_terms(y, action)
    increment = terms.compute_diffusion_increment(jnp.sqrt(np.arange(1.0, model.noise_size + 1)))
    values = terms.drift, terms.variance, increment, terms.reward, model.compute_exit_value(y)
    return *values, *model.get_action_bounds(y)


@compile_function
@functools.partial(jax.vmap, in_axes=(None, 0))
def _has_feasible_action(model: Model, y: State) -> Bool[Array, ""]:
    action = search_action_grid(
        model, y, lambda action: -compute_constraint_violation(model, y, action).sum()
    )
    return is_action_feasible(model, y, action)
