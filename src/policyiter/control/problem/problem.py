"""The definition and validation of a stochastic control problem."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import jax
import numpy as np
from numpy.typing import ArrayLike

from ...core import storage
from ...core.errors import ProblemError, validate_positive
from ...core.file_format import Kinds
from ...core.problem import Problem
from ...core.types import Metadata, Tree
from ...numerics.tracing.traced_function import TracedFunction, UserFunction
from ..model.axes import Axis, Interval
from ..model.model import Model, ModelFunctions
from ..model.sets import Ball, Box, Finite, validate_array
from ..model.space import StateSpace
from ..model.types import Action
from .fingerprint import compute_probe
from .scaling import ProblemScales

MAX_STATE_COUNT = 1000
# The arguments whose replacement requires a new trace.
_TRACED_ARGUMENTS = "drift", "reward", "cost", "noise", "exit_value", "states", "actions"


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ControlProblem(Problem):
    """Maximize E ∫ exp(−discount_rate·t) reward(X, a) dt, where dX = drift dt + noise dW.

    Attributes:
        drift: a JAX function of one state `(d,)` and one action `(m,)`, with the shape `(d,)`.
        discount_rate: a positive rate, per unit of time.
        states: a list of axes, or a `Box` for open intervals.
        actions: a `Box`, `Ball` or `Finite`, or a function of the state that returns a `Box`.
        reward: a JAX function of one state and one action, to maximize. Give it or `cost`.
        cost: the same, to minimize.
        noise: a number, a diagonal `(d,)`, a matrix `(d, k)`, or a function of the state and
            the action that returns one of them.
        region: the `Box` where the solution must be accurate. By default the ranges of `states`.
        start: the `Box` or point where episodes begin. By default `region`.
        exit_value: a function of the state, or a number: the reward (or cost) at an absorbing
            boundary.
        params: arrays that are passed last to every function.
        tolerance: the default for `solve`.
    """

    kind = Kinds.CONTROL

    drift: UserFunction
    discount_rate: float
    states: Sequence[Axis] | Axis | Box
    actions: Box | Ball | Finite | UserFunction
    reward: UserFunction | None = None
    cost: UserFunction | None = None
    noise: ArrayLike | UserFunction = 0.0
    region: Any = None  # This and `start` are the user's input, and a `Box` after construction.
    start: Any = None
    exit_value: float | UserFunction = 0.0
    params: Tree = None
    tolerance: float = 1e-2
    _traced_problem: dataclasses.InitVar[ControlProblem | None] = None  # whose traces are reused

    model: Model = dataclasses.field(init=False)
    scales: ProblemScales = dataclasses.field(init=False)
    built_in: Metadata | None = dataclasses.field(init=False, default=None)
    _original_boxes: dict[str, object] = dataclasses.field(init=False)
    _pickled_functions: bytes | str = dataclasses.field(init=False)

    def __post_init__(self, _traced_problem: ControlProblem | None) -> None:
        if (self.reward is None) == (self.cost is None):
            raise ProblemError("Give exactly one of reward (to maximize) and cost (to minimize).")
        set_fields = vars(self).update
        set_fields(
            _original_boxes={"region": self.region, "start": self.start},
            discount_rate=validate_positive("discount_rate", self.discount_rate),
            tolerance=validate_positive("tolerance", self.tolerance),
            states=(axes := _validate_axes(self.states)),
            params=_copy_params(self.params),
        )
        if _traced_problem:
            functions, pickled = _traced_problem.model.functions, _traced_problem._pickled_functions
        else:
            functions, pickled = self._trace_functions(StateSpace(axes)), self._pickle_functions()
        space = functions.space
        given_region = Box(*space.ranges) if self.region is None else self.region
        region = validate_box("region", given_region, space)
        start = validate_box("start", given_region if self.start is None else self.start, space)
        if ((region.low == region.high) & space.is_dynamic).any():
            raise ProblemError(
                f"region is empty: low {region.low} must be below high {region.high} on every axis."
            )
        scales = ProblemScales(functions, self.params, self.discount_rate, region)
        set_fields(region=region, start=start, scales=scales, model=scales.model)
        set_fields(_pickled_functions=pickled)

    @property
    def dimension(self) -> int:
        """The number of state variables."""
        return self.space.dimension

    @property
    def action_size(self) -> int:
        """The length of an action."""
        return self.model.functions.action_size

    @property
    def space(self) -> StateSpace:
        """The axes as arrays."""
        return self.model.space

    @property
    def sign(self) -> float:
        """1 for a reward, −1 for a cost."""
        return self.model.functions.sign

    def compute_checksum(self) -> str:
        """A digest of everything but `tolerance`."""
        boxes = np.array([(box.low, box.high) for box in (self.region, self.start)])
        return storage.compute_checksum(compute_probe(self.scales) | {"boxes": boxes})

    def compute_fingerprint(self) -> str:
        return f"{self.compute_checksum()} {self.tolerance}"

    def replace(self, **changes: Any) -> ControlProblem:
        """A copy with other arguments. New `params` of the same shapes need no compilation.

        Args:
            **changes: arguments of `ControlProblem`.
        """
        arguments = self._get_arguments()
        for name in changes.keys() - arguments.keys():
            raise ProblemError(f"A ControlProblem has no argument {name!r}, only {[*arguments]}.")
        arguments |= changes
        has_same_layout = _get_layout(_copy_params(arguments["params"])) == _get_layout(self.params)
        if has_same_layout and changes.keys().isdisjoint(_TRACED_ARGUMENTS):
            arguments["_traced_problem"] = self
        return ControlProblem(**arguments)

    def __repr__(self) -> str:
        return (
            f"ControlProblem({self.dimension} states, {self.action_size} actions, discount rate "
            f"{self.discount_rate:g})"
        )

    def __reduce__(self) -> tuple[Callable[..., ControlProblem], tuple[object, ...]]:
        if isinstance(self._pickled_functions, str):
            raise pickle.PicklingError(self._pickled_functions)
        arguments = self._get_arguments().items()
        other_arguments = {name: a for name, a in arguments if name not in _TRACED_ARGUMENTS}
        return _unpickle_problem, (self._pickled_functions, other_arguments, self.built_in)

    def __deepcopy__(self, memo: dict[int, object]) -> ControlProblem:
        return self

    def _get_arguments(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self) if field.init]
        return {name: getattr(self, name) for name in names} | self._original_boxes

    def _pickle_functions(self) -> bytes | str:
        """The traced arguments for other processes, or the message of the pickling error.

        They are pickled at construction, since a closure's loop variable may change before a study.
        """
        try:
            return cloudpickle.dumps({name: getattr(self, name) for name in _TRACED_ARGUMENTS})
        except Exception as error:
            return str(error)

    def _trace_functions(self, space: StateSpace) -> ModelFunctions:
        d, trace = space.dimension, TracedFunction.from_function
        actions = self._trace_actions(d)
        m = actions.shape[1] if isinstance(actions, TracedFunction) else actions.dim
        objective_name, sign = ("reward", 1.0) if self.cost is None else ("cost", -1.0)
        drift = trace("drift", self.drift, (d, m), self.params)
        reward = trace(objective_name, self.reward if sign > 0 else self.cost, (d, m), self.params)
        noise = trace("noise", _convert_to_function("noise", self.noise), (d, m), self.params)
        exit_function = _convert_to_function("exit_value", self.exit_value)
        exit_value = trace("exit_value", exit_function, (d,), self.params)
        if drift.shape != (d,) and (d, drift.shape) not in ((1, ()), (1, (1, 1))):
            raise ProblemError(
                f"drift must give one rate for each state variable, shape ({d},), but gives shape "
                f"{drift.shape}."
            )
        for name, function in (objective_name, reward), ("exit_value", exit_value):
            if function.shape not in ((), (1,)):
                raise ProblemError(
                    f"{name} must give one number, but gives shape {function.shape}. Sum its terms."
                )
        if noise.shape[:1] not in ((), (d,)) or len(noise.shape) > 2 or 0 in noise.shape:
            raise ProblemError(
                f"noise must be a number, a diagonal of shape ({d},) or a matrix of "
                f"shape ({d}, k), but has shape {noise.shape}."
            )
        return ModelFunctions(space, drift, reward, noise, exit_value, actions, m, sign)

    def _trace_actions(self, dimension: int) -> Box | Ball | Finite | TracedFunction:
        actions = self.actions
        if isinstance(actions, Box | Ball | Finite):
            return actions
        message = "actions must be a Box, a Ball, a Finite or a function of the state giving a Box"
        if not callable(actions):
            raise ProblemError(f"{message}, but is {actions!r}.")

        def compute_bounds(*arguments: Tree) -> tuple[Action, Action]:
            box = actions(*arguments)
            if not isinstance(box, Box):
                raise ProblemError(f"{message}, but it gives a {type(box).__name__}.")
            return box.low, box.high

        return TracedFunction.from_function("actions", compute_bounds, (dimension,), self.params)


def require_control_problem(problem: object, caller_name: str) -> ControlProblem:
    if not isinstance(problem, ControlProblem):
        raise ProblemError(
            f"{caller_name} needs a ControlProblem, but the problem is a {type(problem).__name__}."
        )
    return problem


def validate_box(name: str, value: object, space: StateSpace) -> Box:
    """`value`, a `Box` or a point, as a box of states within the boundaries."""
    box = value if isinstance(value, Box) else Box(*[validate_array(name, value)] * 2)
    if box.dim not in (1, space.dimension) or not np.isfinite([box.low, box.high]).all():
        raise ProblemError(
            f"{name} must be finite and have one entry for each of the {space.dimension} state "
            f"variables, but has low {box.low} and high {box.high}."
        )
    box = Box(*np.broadcast_to([box.low, box.high], (2, space.dimension)))
    (lower, upper), slack = space.user_boundaries, 1e-6 * np.diff(space.ranges, axis=0)[0]
    is_outside = (box.low < lower - slack) | (box.high > upper + slack)
    for axis in np.flatnonzero(is_outside | (space.is_log & (box.low <= 0))).tolist():
        raise ProblemError(
            f"{name} reaches outside the possible values of {space.names[axis]}: it spans "
            f"[{box.low[axis]:g}, {box.high[axis]:g}]."
        )
    for axis, regime in space.regimes.items():
        if not space.get_regime_values(box, axis).size:
            raise ProblemError(
                f"{name} contains none of the values {regime.values} of {space.names[axis]}."
            )
    return Box(*np.clip([box.low, box.high], lower, upper))


def _unpickle_problem(
    pickled_functions: bytes, other_arguments: dict[str, Any], built_in: Metadata | None
) -> ControlProblem:
    problem = ControlProblem(**pickle.loads(pickled_functions), **other_arguments)
    vars(problem).update(built_in=built_in)
    return problem


def _validate_axes(states: Any) -> tuple[Axis, ...]:
    states = [states] if isinstance(states, Axis) else states
    count = len(states) if isinstance(states, Sequence) else 0
    count = states.dim if isinstance(states, Box) else count
    if count > MAX_STATE_COUNT:
        raise ProblemError(
            f"states has {count} variables, more than the limit of {MAX_STATE_COUNT}."
        )
    if isinstance(states, Box):
        return tuple(map(Interval, states.low, states.high))
    if not count or not all(isinstance(axis, Axis) for axis in states):
        raise ProblemError(
            "states must be a Box, or a list of Interval, Angle, Regime and Parameter axes, but "
            f"is {states!r}."
        )
    return tuple(states)


def _convert_to_function(name: str, value: object) -> UserFunction:
    if callable(value):
        return value
    constant = validate_array(name, 0.0 if value is None else value)
    return lambda *_: constant


def _copy_params(params: Tree) -> Tree:
    """A copy in float64. Lists of numbers become arrays; integer arrays stay integer."""

    def is_vector(node: object) -> bool:
        return isinstance(node, list) and all(np.isscalar(entry) for entry in node)

    def copy_leaf(leaf: Any) -> np.ndarray:
        # Any array type with `ndim` and `dtype` is accepted.
        is_integer_array = getattr(leaf, "ndim", 0) > 0 and leaf.dtype.kind in "iub"
        return np.array(leaf) if is_integer_array else validate_array("params", leaf)

    return jax.tree.map(copy_leaf, params, is_leaf=is_vector)


def _get_layout(params: Tree) -> tuple[object, list[tuple[tuple[int, ...], np.dtype]]]:
    leaves, structure = jax.tree.flatten(params)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]
