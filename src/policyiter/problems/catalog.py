"""The built-in problems by name. Importing this module loads neither them nor NumPy."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from ..core.file_format import BuiltInKeys

if TYPE_CHECKING:
    from ..core.problem import Problem
    from ..core.types import Metadata

PROBLEM_DESCRIPTIONS = {
    "pendulum": "swing up a pendulum with limited torque (2 states)",
    "cartpole": "balance a pole on a cart (4 states)",
    "swing_up": "swing up and balance a pole on a cart (4 states)",
    "satellite": "stop and orient a rigid body with limited torques (6 states)",
    "quadrotor": "return a quadrotor to hover (12 states)",
    "lqr5": "a linear system with bounded actions (5 states)",
    "lqr10": "the same with 10 states",
    "lqr20": "the same with 20 states",
    "wells": "a nonlinear system with an exact solution (5 states)",
    "warped_wells": "the same in nonlinear coordinates (20 states)",
    "inventory": "MDP: order stock for a random demand",
    "chain_walk": "MDP: a slippery chain with two rewards",
    "forest": "MDP: grow or cut a forest",
    "gridworld": "MDP: cross a slippery grid",
    "garnet": "MDP: random transitions and rewards",
}


def create_built_in_problem(call: Metadata) -> Problem:
    """Repeat a call recorded under `BuiltInKeys`. Raises `KeyError` if its name is not built in."""
    if (name := call[BuiltInKeys.NAME]) not in (*PROBLEM_DESCRIPTIONS, "lqr"):
        raise KeyError(name)
    return pkgutil.resolve_name(f"{__package__}:{name}")(
        *call.get(BuiltInKeys.POSITIONAL_ARGUMENTS, ()),
        **call.get(BuiltInKeys.KEYWORD_ARGUMENTS, {}),
    )
