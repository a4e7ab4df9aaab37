"""Conversion to and from python-control, which has no type annotations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..control import Box, ControlProblem, ControlSolution, Interval
from ..control.model.sets import validate_array
from ..core.errors import ProblemError


def as_system(
    solution: ControlSolution,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    name: str = "policy",
) -> Any:
    """The policy as a static `control.NonlinearIOSystem` from the state to the action.

    With the default signal names, `control.interconnect` connects it to a plant whose output is
    its state.

    Args:
        solution: the solution of a `ControlProblem`.
        inputs: the names of the state signals. By default `y[0]`, `y[1]`, ...
        outputs: the names of the action signals. By default `u[0]`, `u[1]`, ...
        name: the name of the system.
    """
    try:
        import control
    except ImportError:
        raise ProblemError("as_system needs the extra policyiter[control].") from None
    if not isinstance(solution, ControlSolution):
        raise ProblemError("as_system needs the solution of a ControlProblem.")
    problem = solution.problem
    return control.nlsys(
        None,
        lambda time, _, state, params: solution.policy(np.reshape(state, problem.dimension)),
        inputs=inputs or [f"y[{i}]" for i in range(problem.dimension)],
        outputs=outputs or [f"u[{i}]" for i in range(problem.action_size)],
        name=name,
    )


def from_state_space(
    system: Any,
    Q: ArrayLike,
    R: ArrayLike,
    *,
    region: Box | ArrayLike,
    discount_rate: float,
    limits: Box | ArrayLike | None = None,
    noise: ArrayLike = 0.0,
) -> ControlProblem:
    """The problem with the drift Ax + Bu and the cost xᵀQx + uᵀRu.

    Args:
        system: a continuous-time `control.StateSpace`.
        Q: the state weights: a matrix, a diagonal or a number.
        R: the action weights: a matrix, a diagonal or a number.
        region: the range of the states: a `Box`, or half-widths around zero.
        discount_rate: as in `ControlProblem`.
        limits: the bounds on the actions, in the form of `region`. By default there are none.
        noise: as in `ControlProblem`.
    """
    if not hasattr(system, "B") or getattr(system, "dt", None):
        raise ProblemError(
            "system must be a continuous-time state-space model, such as control.ss(A, B, C, D)."
        )
    A, B = validate_array("A", system.A), validate_array("B", system.B)
    Q, R = _validate_weights("Q", Q, len(A)), _validate_weights("R", R, B.shape[1])
    box = _validate_bounds("region", region, len(A))
    names = getattr(system, "state_labels", [None] * len(A))
    return ControlProblem(
        drift=lambda x, u: A @ x + B @ u,
        cost=lambda x, u: x @ Q @ x + u @ R @ u,
        noise=noise,
        discount_rate=discount_rate,
        states=[
            Interval(low, high, name=name)
            for low, high, name in zip(box.low, box.high, names, strict=True)
        ],
        actions=_validate_bounds("limits", np.inf if limits is None else limits, B.shape[1]),
    )


def _validate_weights(name: str, value: object, size: int) -> Float[np.ndarray, "size size"]:
    matrix = validate_array(name, value)
    if matrix.shape not in ((), (size,), (size, size)):
        raise ProblemError(f"{name} must have the shape ({size}, {size}), but has {matrix.shape}.")
    return matrix if matrix.ndim == 2 else matrix * np.eye(size)


def _validate_bounds(name: str, value: object, size: int) -> Box:
    box = value if isinstance(value, Box) else Box(-(high := validate_array(name, value)), high)
    if box.dim not in (1, size) or not (box.low < box.high).all():
        raise ProblemError(
            f"{name} must be a Box or positive half-widths for {size} variables, but is {value!r}."
        )
    return Box(*np.broadcast_to([box.low, box.high], (2, size)))
