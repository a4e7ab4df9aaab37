"""Howard's policy iteration on successively finer grids, for one to three continuous states."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from ...core.errors import ProblemError, validate_integer
from ...core.method import Method, Row, Run
from ...core.problem import ProblemInput
from ...core.progress import compute_digit_fraction
from ...core.report import Estimate, Report, Status
from ...mdp import MDPSolution
from ...mdp.solvers.howard import HowardRun
from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.devices import map_batches
from ...numerics.runtime.precision import use_float64
from ..model.greedy import compute_min_motion_actions, project_candidates
from ..model.model import Model
from ..model.sets import Finite
from ..model.types import Actions, States, Values
from ..problem.problem import ControlProblem, require_control_problem
from ..simulation.user_policy import convert_initial_policy
from ..verification.error_estimation import compute_rms
from .lattice import BATCH_SIZE, Lattice, Table
from .markov_chain import build_mdp, count_successors
from .solution import GridSolution, select_actions_from_derivatives

MAX_TRANSITION_COUNT = 60_000_000  # building that many takes about 2 GB
MAX_POINT_COUNT = 2**14  # on one axis
INITIAL_POINT_COUNTS = {1: 64, 2: 32, 3: 12}  # by the number of continuous axes
COARSE_LEVEL_COUNTS = {1: 5, 2: 3, 3: 3}  # likewise, for `solve_coarse_grid`
CANDIDATE_COUNT = 5  # actions for each node, or one more if the model is discontinuous
MAX_PASS_COUNT = 60  # on one grid
MAX_DIVERGENCE_COUNT = 2
TIME_STEP_FACTOR = 2.0  # dt = factor · spacing^(2/3) / rate, for a grid of width 2

Candidates: TypeAlias = Float[np.ndarray, "node candidate action"]


@dataclasses.dataclass(frozen=True)
class GridPI(Method):
    """Classical policy iteration. It refines the grid until two grids agree.

    Attributes:
        points: on each axis of the first grid. By default 64, 32 or 12, by the number of axes.
    """

    points: int | None = None

    def prepare(
        self, problem: ProblemInput, *, seed: int, tolerance: float | None, initial: object
    ) -> GridRun:
        problem = require_control_problem(problem, "GridPI")
        axis_count = len(problem.space.continuous_axes)
        if not supports_grid(problem):
            raise ProblemError(
                "GridPI handles one to three states besides regimes, but this problem has "
                f"{axis_count}, and its grid would not fit in memory. Use PinnPI."
            )
        points = INITIAL_POINT_COUNTS[axis_count] if self.points is None else self.points
        points = validate_integer("points", points, minimum=4)
        run = GridRun(problem, points, tolerance or problem.tolerance, initial)
        if not run.fits_in_memory(level=1):
            raise ProblemError(
                f"Refining a grid with points={points} on {axis_count} axes would not fit in "
                f"memory: the limits are {MAX_TRANSITION_COUNT:,} transitions and "
                f"{MAX_POINT_COUNT:,} points. Use fewer points."
            )
        return run


def supports_grid(problem: ControlProblem) -> bool:
    return len(problem.space.continuous_axes) in INITIAL_POINT_COUNTS


def solve_coarse_grid(problem: ControlProblem) -> Callable[[States], Values] | None:
    """The value in working coordinates, on a grid that takes seconds; None if that fails."""
    try:
        run = GridPI().prepare(problem, seed=0, tolerance=0.05, initial=None)
        level_count = sum(map(run.fits_in_memory, range(COARSE_LEVEL_COUNTS[run.axis_count])))
        state = run.solve_levels(run.create_state(), level_count)
    except ProblemError:  # A grid also has nodes where the problem need not be defined.
        return None
    lattice = run.create_lattice(state.level_count - 1)
    return functools.partial(lattice.interpolate_table, state.values)


class LevelState(NamedTuple):
    """The iteration on the next grid. `region_values` interpolates `values` at fixed states."""

    values: Table = np.zeros(0)
    actions: Table = np.zeros(0)
    region_values: Values = np.zeros(0)
    pass_count: int = 0


class GridState(NamedTuple):
    """The last solved grid, which has the level `level_count − 1`."""

    values: Table = np.zeros(0)
    actions: Table = np.zeros(0)
    level_count: int = 0
    change: float = math.inf  # between the last two grids, RMS over the region
    value_error: float = math.inf
    policy_gap: float = math.inf
    divergence_count: int = 0  # consecutive refinements that changed more than the previous one
    next_level: LevelState = LevelState()


class GridRun(Run[GridState]):
    tolerance: float

    def __init__(
        self, problem: ControlProblem, point_count: int, tolerance: float, initial: object
    ) -> None:
        self.problem, self.model = problem, problem.model
        self.point_count, self.tolerance = point_count, tolerance
        self.axis_count = len(problem.space.continuous_axes)
        self.initial_policy = convert_initial_policy(problem, initial)
        rng = np.random.default_rng(0)
        self.region_states = problem.space.sample_states(problem.region, 4 * BATCH_SIZE, rng)

    def count_points(self, level: int) -> int:
        return round(self.point_count * (1.5 if self.axis_count == 3 else 2) ** level)

    def create_lattice(self, level: int) -> Lattice:
        return Lattice.from_problem(self.problem, self.count_points(level), level)

    def fits_in_memory(self, level: int) -> bool:
        actions, size = self.problem.actions, self.count_points(level)
        candidate_count = CANDIDATE_COUNT + bool(self.model.switch_count)
        action_count = len(actions.rows) if isinstance(actions, Finite) else candidate_count
        pair_count = size**self.axis_count * self.problem.space.combination_count * action_count
        transition_count = pair_count * count_successors(self.model)
        return size <= MAX_POINT_COUNT and transition_count <= MAX_TRANSITION_COUNT

    def create_state(self) -> GridState:
        return GridState()

    def run_step(self, state: GridState) -> tuple[GridState, Row | None]:
        """Solve over a few candidate actions, which are renewed until the value converges."""
        lattice, previous = self.create_lattice(state.level_count), state.next_level
        y = lattice.build_nodes()
        with use_float64():
            if not previous.pass_count:
                previous = self._initialize_level(state, lattice, y)
            candidates = self._propose_actions(lattice, y, previous)
            values, actions = self._solve_chain(lattice, y, candidates, previous.values)
            region_values = lattice.interpolate_table(values, self.region_states)
            current = LevelState(values, actions, region_values, previous.pass_count + 1)
            change = compute_rms(region_values - previous.region_values)
            if (
                change <= self.tolerance * compute_rms(region_values) / 5
                or current.pass_count == MAX_PASS_COUNT
                or isinstance(self.problem.actions, Finite)
            ):
                return self._finish_level(state, current, lattice, y)
        return state._replace(next_level=current), None

    def solve_levels(self, state: GridState, level_count: int) -> GridState:
        """Step, without the driver, until `level_count` grids are solved."""
        while state.level_count < level_count:
            state, _ = self.run_step(state)
        return state

    def is_done(self, state: GridState) -> bool:
        return self._get_status(state)[0] != "time_limit"

    def build_solution(self, state: GridState) -> tuple[GridSolution, Report]:
        state = self.solve_levels(state, 1)
        problem, lattice = self.problem, self.create_lattice(state.level_count - 1)
        with use_float64():
            rng = np.random.default_rng(1)
            starts = problem.space.sample_states(problem.start, 16 * BATCH_SIZE, rng)
            mean, _, high = Estimate.from_samples(lattice.interpolate_table(state.values, starts))
            value_norm = compute_rms(lattice.interpolate_table(state.values, self.region_states))
            margin = high - mean + state.value_error * value_norm
        expected_return = Estimate(mean, mean - margin, mean + margin).scale_by(problem.sign)
        (status, message), errors = self._get_status(state), (state.value_error, state.policy_gap)
        grid = " × ".join([str(lattice.size)] * self.axis_count)
        report = Report(status, *errors, expected_return, "estimated", message, {"grid": grid})
        return GridSolution(problem, lattice, state.values), report

    def get_progress(self, state: GridState) -> tuple[float, str]:
        error = state.value_error
        return compute_digit_fraction(error, self.tolerance), f"value error {error:.1e}"

    def compute_identity(self) -> str:
        return f"GridPI {self.point_count} {self.problem.compute_checksum()}"

    def _get_status(self, state: GridState) -> tuple[Status, str]:
        is_finest = not self.fits_in_memory(state.level_count)
        is_accurate = max(state.value_error, state.policy_gap) <= self.tolerance
        if is_accurate and (state.level_count > 2 or is_finest):
            return "converged", ""
        if state.divergence_count >= MAX_DIVERGENCE_COUNT:
            return "diverged", (
                "the value is probably infinite: it or the greedy action grows without bound"
            )
        if is_finest:
            return "stalled", "a finer grid would not fit in memory"
        return "time_limit", "the time limit was reached"

    def _initialize_level(self, state: GridState, lattice: Lattice, y: States) -> LevelState:
        self.problem.scales.require_defined(y[:: 1 + len(y) // 1024])
        if state.level_count:
            coarse = self.create_lattice(state.level_count - 1)
            values = coarse.interpolate_table(state.values, y)
            actions = coarse.interpolate_table(state.actions, y)
        else:
            policy = self.initial_policy or self._compute_min_motion_actions
            values, actions = np.zeros(len(y)), np.asarray(policy(y))
        return LevelState(values, actions, lattice.interpolate_table(values, self.region_states))

    def _finish_level(
        self, state: GridState, current: LevelState, lattice: Lattice, y: States
    ) -> tuple[GridState, Row]:
        """Accept `current`, and estimate its error by extrapolation from the previous grids."""
        level, (values, actions, region_values, _) = state.level_count, current
        norm = compute_rms(region_values)
        change = error = gap = math.inf
        if level:
            coarse = self.create_lattice(level - 1)
            previous_values = coarse.interpolate_table(state.values, self.region_states)
            change, error = compute_rms(region_values - previous_values), 0.0
        if level and change > 1e-12 * norm:
            # If the changes shrink by `ratio` with each grid, the rest sum to change / (ratio − 1).
            max_ratio = self.count_points(level + 1) / self.count_points(level)
            ratio = np.clip(state.change / change, 1.3, max_ratio) if level > 1 else 1.3
            # Two grids can also agree by coincidence, but then the previous change was much larger.
            min_change = state.change / max_ratio**2 if level > 1 else 0.0
            error = float(max(change, min_change) / (ratio - 1) / norm) if norm else math.inf
        is_diverging = level > 1 and not change < state.change and error > 0.1
        if error <= self.tolerance or not self.fits_in_memory(level + 1):
            loss = compute_rms(region_values - self._evaluate_greedy_policy(lattice, y, current))
            gap = loss / norm if loss else 0.0
            is_diverging |= gap == math.inf
        divergence_count = (state.divergence_count + 1) * is_diverging
        state = GridState(values, actions, level + 1, change, error, gap, divergence_count)
        return state, {"points": int(lattice.size), "value_error": error, "policy_gap": gap}

    def _evaluate_greedy_policy(self, lattice: Lattice, y: States, current: LevelState) -> Values:
        """V^π of the solution's policy at `region_states`; infinite if its action is unbounded."""
        scales = self.problem.scales
        greedy = self._select_greedy_actions(lattice, y, current.values)
        is_near = (np.abs(y - scales.center) <= 2 * scales.length).all(1)
        is_near &= ~lattice.is_on_truncated_edge(y)
        detect = functools.partial(_detect_unbounded_actions, self.model)
        if map_batches(detect, BATCH_SIZE, y, greedy)[is_near].mean() > 0.02:
            return np.full(len(self.region_states), np.inf)
        candidates = np.where(is_near[:, None], greedy, current.actions)[:, None]
        values, _ = self._solve_chain(lattice, y, candidates, current.values)
        return lattice.interpolate_table(values, self.region_states)

    def _compute_min_motion_actions(self, y: States) -> Actions:
        length = self.problem.scales.length
        compute = functools.partial(compute_min_motion_actions, self.model, length)
        return map_batches(compute, BATCH_SIZE, y)

    def _propose_actions(self, lattice: Lattice, y: States, current: LevelState) -> Candidates:
        """For each node: its action, the greedy one, their mean, and two random perturbations."""
        if isinstance(self.problem.actions, Finite):
            return np.tile(self.problem.actions.rows, (len(y), 1, 1))
        values, actions, _, pass_count = current
        is_bounded, scale = self.problem.scales.is_action_bounded, self.model.action_scale
        greedy = self._select_greedy_actions(lattice, y, values) if values.any() else actions
        widths = np.where(is_bounded, 2 * scale, np.abs(actions) / 2 + 0.01 * scale)
        signs = np.random.default_rng(pass_count).choice([-1, 1], actions.shape)
        step = widths * signs / (1, 6)[pass_count % 2]

        def limit_change(proposed: Actions) -> Actions:
            clipped = np.clip(proposed, actions - 20 * widths, actions + 20 * widths)
            return np.where(is_bounded, proposed, clipped)

        greedy = limit_change(greedy)
        candidates = [actions, greedy, (actions + greedy) / 2, actions + step, actions - step]
        if self.model.switch_count:
            # A node that pays a fixed cost has a steep value, whose greedy action pays it again.
            myopic = self._select_greedy_actions(lattice, y, np.zeros_like(values))
            candidates.append(limit_change(myopic))
        project = functools.partial(_project_node_candidates, self.model)
        return map_batches(project, BATCH_SIZE, y, np.stack(candidates, 1))

    def _select_greedy_actions(self, lattice: Lattice, y: States, values: Table) -> Actions:
        tables = lattice.compute_derivatives(values, self.model.has_controlled_noise)
        select = functools.partial(select_actions_from_derivatives, self.model)
        return map_batches(select, BATCH_SIZE, y, *tables)

    def _solve_chain(
        self, lattice: Lattice, y: States, candidates: Candidates, initial_values: Table
    ) -> tuple[Table, Table]:
        """The values and actions of the best policy among `candidates`."""
        problem, is_edge = self.problem, lattice.is_on_truncated_edge(y)
        if is_edge.any():
            candidates[is_edge] = self._compute_min_motion_actions(y[is_edge])[:, None]
        rate = problem.scales.characteristic_rate - problem.space.regime_generator.min()
        dt = TIME_STEP_FACTOR * (2 / lattice.size) ** (2 / 3) / rate
        mdp = build_mdp(self.model, lattice, dt, y, candidates)
        initial = MDPSolution.from_values(mdp, np.pad(initial_values, (0, mdp.n_states - len(y))))
        run = HowardRun(mdp, self.tolerance * 1e-3, initial)
        policy, bounds = run.compute_final_bounds(run.run_to_completion())
        values = (bounds.backup_values + bounds.shift)[: len(y)]
        return values, candidates[np.arange(len(y)), policy[: len(y)]]


_detect_unbounded_actions = compile_function(jax.vmap(Model.is_action_unbounded, (None, 0, 0)))
_project_node_candidates = compile_function(jax.vmap(project_candidates, (None, 0, 0)))
