"""The greedy step: the action that maximizes the Hamiltonian at one state."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ...numerics.runtime.compilation import compile_function
from ...numerics.types import Matrix, NumericArray, Scalar, Vector
from .model import ACTION_SEARCH_RADIUS, Model
from .sets import Ball, Finite
from .state_constraints import find_feasible_action, get_constraint_normal, is_action_feasible
from .types import Action, Actions, Hessian, Mask, State

Objective = Callable[[Action], Float[NumericArray, ""]]

GRID_POINT_COUNT = 33
ROOT_STEP_COUNT = 5
NEWTON_STEP_COUNT, WARM_NEWTON_STEP_COUNT = 8, 3
STEP_LENGTHS = np.array([1.0, 0.4, 0.05, 2.0])


def compute_hamiltonian(
    model: Model, y: State, gradient: State, hessian: Hessian | None, action: Action
) -> Float[NumericArray, ""]:
    """H = reward + drift·∇v + ½ tr(noiseᵀ ∇²v noise). Without `hessian`, the last term is 0."""
    terms = model.compute_terms(y, action)
    first_order = terms.reward + terms.drift @ gradient
    if hessian is None:
        return first_order
    return first_order + (terms.noise_matrix * (hessian @ terms.noise_matrix)).sum() / 2


def select_greedy_action(
    model: Model,
    y: State,
    gradient: State,
    hessian: Hessian | None = None,
    warm_start: Action | None = None,
) -> Action:
    """argmax H over the feasible actions. `hessian` is needed only if the noise is controlled.

    From `warm_start`, the greedy action at a nearby state, fewer Newton steps are needed.
    """
    objective = functools.partial(compute_hamiltonian, model, y, gradient, hessian)
    actions = model.functions.actions
    if isinstance(actions, Finite):
        return search_action_grid(model, y, objective)
    if not model.is_separable or isinstance(actions, Ball):
        action = search_action_grid(model, y, objective)
        if warm_start is None:
            return _refine_action(model, y, objective, action)
        action = _select_best_projection(model, y, objective, jnp.stack([action, warm_start]))
        return _refine_action(model, y, objective, action, WARM_NEWTON_STEP_COUNT)
    action = _maximize_separable_quadratic(objective, *model.get_search_bounds(y))
    if not model.space.is_confining.any():
        return action
    action = find_feasible_action(model, y, action)
    return action if action.size == 1 else _refine_action(model, y, objective, action)


def linearize_greedy_action(
    model: Model, y: State, gradient: State, action: Action, feedback_weight: Scalar
) -> Action:
    """The greedy `action` unchanged, with the derivative of the greedy step in `y` and `gradient`.

    An action on a bound moves with that bound. A free one keeps ∂H/∂a = 0, by the implicit function
    theorem, and its derivative is scaled by `feedback_weight`. Any other has the derivative 0.
    """
    actions = model.functions.actions
    if isinstance(actions, Finite):
        return action
    low, high = model.get_action_bounds(y)
    interior = action
    if not model.has_controlled_noise:
        is_free = (low < action) & (action < high)
        if isinstance(actions, Ball):
            is_free &= action @ action < (1 - 1e-6) * actions.radius**2
        stationarity = jax.grad(functools.partial(compute_hamiltonian, model, y, gradient, None))
        if model.is_separable:
            first, second = jax.jvp(stationarity, (action,), (jnp.ones_like(action),))
            inverse = jax.lax.stop_gradient(jnp.where(is_free & (second < 0), -1 / second, 0))
            newton_step = inverse * first
        else:
            curvature = jax.lax.stop_gradient(-jax.jacfwd(stationarity)(action))
            is_free &= curvature.diagonal() > 0
            newton_step = _solve_newton_system(curvature, stationarity(action), is_free)
        interior += feedback_weight * (newton_step - jax.lax.stop_gradient(newton_step))
    return jnp.where(action <= low, low, jnp.where(action >= high, high, interior))


@compile_function
@functools.partial(jax.vmap, in_axes=(None, None, 0))
def compute_min_motion_actions(model: Model, length: State, y: State) -> Action:
    """For each state, the action that minimizes its motion, with a log barrier at the bounds."""
    low, high = model.get_action_bounds(y)
    rate = model.discount_rate

    def compute_objective(action: Action) -> Array:
        terms = model.compute_terms(y, action)
        motion = ((terms.drift / length / rate) ** 2 + terms.variance / length**2 / rate).sum()
        slack = jnp.concatenate([action - low, high - action])
        has_barrier = jnp.isfinite(slack) & jnp.tile(low < high, 2)
        return 0.05 * jnp.log(jnp.where(has_barrier, slack, 1)).sum() - motion

    action = search_action_grid(model, y, compute_objective)
    return _refine_action(model, y, compute_objective, action)


def search_action_grid(model: Model, y: State, objective: Objective) -> Action:
    """The best action of a coarse global search: random samples, then coordinate sweeps.

    The sweeps include the actions at which the model is discontinuous.
    """
    actions, size = model.functions.actions, model.functions.action_size
    if isinstance(actions, Finite):
        return _select_best(model, y, objective, jnp.asarray(actions.rows, y.dtype))
    grid = _map_to_action_bounds(model, y, np.linspace(-1, 1, GRID_POINT_COUNT)[:, None])

    def search_line(index: int, action: Action) -> Actions:
        """Candidates that differ from `action` in one coordinate."""
        line = jnp.where(np.arange(size) == index, grid, action)
        if not model.switch_count:
            return line
        return jnp.vstack([line, _find_discontinuities(model, y, index, line)])

    if size == 1:
        return _select_best_projection(model, y, objective, search_line(0, grid[0]))
    points = np.random.default_rng(0).uniform(-1, 1, (GRID_POINT_COUNT * min(size, 4), size))
    points[0] = 0
    samples = _map_to_action_bounds(model, y, points)
    if model.switch_count:  # Sweeps cannot avoid a fixed cost that all coordinates share.
        samples = jnp.vstack([samples, jnp.zeros_like(samples[0])])
    action = _select_best_projection(model, y, objective, samples)

    def search_coordinate(index: int, action: Action) -> Action:
        candidates = jnp.vstack([action, search_line(index % size, action)])
        return _select_best_projection(model, y, objective, candidates)

    return jax.lax.fori_loop(0, 2 * size, search_coordinate, action)


def _find_discontinuities(model: Model, y: State, index: int, line: Actions) -> Actions:
    """The actions on and just beside each jump along the coordinate `index` of the grid `line`.

    Newton's method finds a root of each switching function in each half of the line, from the grid
    point where that function is smallest.
    """
    direction = (np.arange(line.shape[1]) == index).astype(y.dtype)
    evaluate = functools.partial(model.evaluate_switches, y)

    def find_root(mask: Mask, action: Action) -> Action:
        def take_newton_step(_: int, action: Action) -> Action:
            switches = jax.jvp(evaluate, (action,), (direction,))
            value, slope = (jnp.where(mask, array, 0).sum() for array in switches)
            return action - jnp.where(jnp.isfinite(value / slope), value / slope, 0) * direction

        return jax.lax.fori_loop(0, ROOT_STEP_COUNT, take_newton_step, action)

    distances = jnp.nan_to_num(jnp.abs(jax.vmap(evaluate)(line)), nan=jnp.inf)
    middle, masks = len(line) // 2, np.eye(distances.shape[1], dtype=bool)
    nearest = jnp.append(distances[:middle].argmin(0), middle + distances[middle:].argmin(0))
    roots = jax.vmap(find_root)(np.vstack([masks, masks]), jnp.asarray(line)[nearest])
    margin = 4 * jnp.finfo(y.dtype).eps * (jnp.abs(roots) + model.action_scale.astype(y.dtype))
    return jnp.vstack([roots, roots - margin * direction, roots + margin * direction])


def project_candidates(model: Model, y: State, candidates: Actions) -> Actions:
    """For each candidate at the state `y`, a nearby feasible action within the search bounds."""
    candidates = jnp.clip(candidates, *model.get_search_bounds(y))
    return jax.vmap(find_feasible_action, (None, None, 0))(model, y, candidates)


def _map_to_action_bounds(model: Model, y: State, points: Actions) -> Actions:
    """Map [−1, 1] onto the action bounds: linearly if they are finite, else geometrically."""
    low, high = model.get_action_bounds(y)
    search_low, search_high = model.get_search_bounds(y)
    scale, points = model.action_scale.astype(y.dtype), jnp.asarray(points, y.dtype)
    linear = search_low + (search_high - search_low) * (points + 1) / 2
    one_sided = scale * ACTION_SEARCH_RADIUS**points
    two_sided = scale / 500 * jnp.sinh(points * float(np.arcsinh(500 * ACTION_SEARCH_RADIUS)))
    bounded_below = jnp.where(high < jnp.inf, linear, search_low + one_sided)
    return jnp.where(
        low > -jnp.inf, bounded_below, jnp.where(high < jnp.inf, high - one_sided, two_sided)
    )


def _maximize_separable_quadratic(objective: Objective, low: Action, high: Action) -> Action:
    """For each variable: the vertex if the objective is concave in it, else the better bound."""
    first, second = jax.jvp(jax.grad(objective), (jnp.zeros_like(low),), (jnp.ones_like(low),))
    midpoint_slope = first + second * (low + high) / 2
    is_constant = (first == 0) & (second == 0)
    bound = jnp.where(is_constant, 0, jnp.where(midpoint_slope > 0, high, low))
    return jnp.clip(jnp.where(second < 0, -first / second, bound), low, high)


def _select_best(model: Model, y: State, objective: Objective, candidates: Actions) -> Action:
    def compute_score(action: Action) -> Array:
        score = objective(action)
        is_valid = ~jnp.isnan(score)
        if model.space.is_confining.any():
            is_valid &= is_action_feasible(model, y, action)
        return jnp.where(is_valid, score, -jnp.inf)

    return candidates[jnp.argmax(jax.vmap(compute_score)(candidates))]


def _select_best_projection(
    model: Model, y: State, objective: Objective, candidates: Actions
) -> Action:
    return _select_best(model, y, objective, project_candidates(model, y, candidates))


def _refine_action(
    model: Model,
    y: State,
    objective: Objective,
    action: Action,
    step_count: int = NEWTON_STEP_COUNT,
) -> Action:
    """Projected Newton ascent with a line search, both unconstrained and along each constraint."""
    low, high = model.get_search_bounds(y)
    scale = model.action_scale.astype(y.dtype)

    def take_newton_step(_: int, action: Action) -> Action:
        # Derivatives can be infinite on a bound, so they are evaluated just inside it.
        margin = jnp.minimum(high - low, scale) * 1e-6
        interior = jnp.clip(action, low + margin, high - margin)
        gradient, curvature = jax.grad(objective)(interior), -jax.hessian(objective)(interior)
        is_free = jnp.where(gradient > 0, action < high, action > low)
        max_step = jnp.minimum(high - low, scale + jnp.abs(action))
        curvature += jnp.diag(jnp.abs(gradient) / max_step * 1e-6)
        matrices = [curvature, *_build_tangent_matrices(model, y, action, curvature, gradient)]
        steps = jnp.stack([_solve_newton_system(matrix, gradient, is_free) for matrix in matrices])
        steps *= jnp.minimum(1, (max_step / jnp.abs(steps)).min(-1, keepdims=True))
        steps = (STEP_LENGTHS[:, None, None].astype(y.dtype) * steps).reshape(-1, action.size)
        steps = jnp.where(jnp.isfinite(steps), steps, 0)
        return _select_best_projection(model, y, objective, jnp.vstack([action + steps, action]))

    return jax.lax.fori_loop(0, step_count + min(action.size - 1, 4), take_newton_step, action)


def _build_tangent_matrices(
    model: Model, y: State, action: Action, curvature: Matrix, gradient: Action
) -> list[Matrix]:
    """Newton matrices with a penalty that makes the step tangent to a ball or state constraint."""
    if action.size == 1:
        return []
    constraints: list[tuple[Action, Matrix]] = []
    if isinstance(model.functions.actions, Ball):
        multiplier = jnp.maximum(gradient @ action, 0) / model.functions.actions.radius**2
        constraints.append((action, curvature + multiplier * jnp.eye(action.size, dtype=y.dtype)))
    if model.space.is_confining.any():
        state_normal = get_constraint_normal(model, y)
        normal = jax.grad(lambda a: model.compute_terms(y, a).drift @ state_normal)(action)
        constraints.append((normal, curvature))
    matrices: list[Matrix] = []
    for normal, matrix in constraints:
        squared_norm = (normal**2 / jnp.abs(jnp.diag(matrix))).sum()
        matrices.append(matrix + 1e5 * (normal[:, None] * normal) / squared_norm)
    return matrices


def _solve_newton_system(matrix: Matrix, vector: Vector, is_free: Mask) -> Vector:
    """Gauss-Jordan on the free variables. Pivots are made positive, for an ascent direction."""
    size = vector.size
    matrix = jnp.where(is_free & is_free[:, None], matrix, jnp.eye(size, dtype=vector.dtype))
    augmented = jnp.column_stack([matrix, jnp.where(is_free, vector, 0)])
    for i in range(size):
        row = augmented[i] / jnp.maximum(jnp.abs(augmented[i, i]), jnp.finfo(vector.dtype).tiny)
        eliminated = augmented - jnp.outer(augmented[:, i], row)
        augmented = jnp.where((np.arange(size) == i)[:, None], row, eliminated)
    return augmented[:, -1]
