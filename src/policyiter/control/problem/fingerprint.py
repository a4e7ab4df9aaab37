"""A problem's functions at fixed probe points, by which a saved solution identifies its problem.

The keys, formulas and layout of these arrays belong to the file format.
"""

from __future__ import annotations

import numpy as np

from ...core.errors import ProblemError
from ...core.file_format import ProbeKeys
from ...core.types import Arrays
from ..model.sets import Ball, Box, Finite
from ..model.types import Actions, States
from .scaling import ProblemScales

PROBE_COUNT = 48  # states in the region, and as many in the whole range

# The argument of `ControlProblem` that an error message names, if it is not the key.
_ARGUMENT_NAMES = {
    ProbeKeys.VARIANCE: "noise",
    ProbeKeys.DIFFUSION_INCREMENT: "noise",
    ProbeKeys.ACTION_LOW: "actions",
    ProbeKeys.ACTION_HIGH: "actions",
    ProbeKeys.ACTION_SET: "actions",
}


def compute_probe(scales: ProblemScales) -> Arrays:
    """Probe the region and, because paths leave it, the whole range of the states."""
    space = scales.model.space
    range_states = space.sample_states(Box(*space.ranges), PROBE_COUNT, np.random.default_rng(1))
    states = np.vstack([scales.sampled_states[:PROBE_COUNT], range_states])
    actions = scales.sampled_actions[: 2 * PROBE_COUNT]
    points = {ProbeKeys.STATES: states, ProbeKeys.ACTIONS: actions}
    return points | _evaluate_probe(scales, states, actions)


def require_matching_probe(scales: ProblemScales, stored: Arrays) -> None:
    """Raise `ProblemError` unless the problem reproduces `stored`, a result of `compute_probe`."""
    states, actions = stored[ProbeKeys.STATES], stored[ProbeKeys.ACTIONS]
    dimension, action_size = scales.model.space.dimension, scales.model.functions.action_size
    if (states.shape[1], actions.shape[1]) != (dimension, action_size):
        raise ProblemError(
            f"The solution has {states.shape[1]} states and {actions.shape[1]} actions, so it does "
            f"not belong to this problem, which has {dimension} and {action_size}."
        )
    for key, actual in _evaluate_probe(scales, states, actions).items():
        expected = stored[key]
        atol = 1e-9 * np.abs(np.where(np.isfinite(expected), expected, 0)).max(0, initial=0)
        if actual.shape != expected.shape or not np.allclose(
            actual, expected, 1e-9, atol, equal_nan=True
        ):
            raise ProblemError(
                f"This is not the problem that was solved: its {_ARGUMENT_NAMES.get(key, key)} "
                "differs at the stored probe points. Give the original, or solve again."
            )


def _evaluate_probe(scales: ProblemScales, states: States, actions: Actions) -> Arrays:
    model = scales.model
    space, action_set = model.space, model.functions.actions
    layout = (
        *(space.is_periodic, space.is_dynamic, space.is_log),
        *(space.is_reflecting, space.is_absorbing, space.is_confining),
        space.boundaries,
        space.regime_generator,
        *(regime.values for regime in space.regimes.values()),
    )
    is_ball = np.array([isinstance(action_set, Ball)], float)
    values = scales.evaluate_functions(states, actions)
    return {
        ProbeKeys.STATE_SPACE: np.concatenate([np.ravel(array) for array in layout]),
        ProbeKeys.DISCOUNT_RATE: np.array([model.discount_rate]),
        ProbeKeys.SIGN: np.array([model.functions.sign]),
        ProbeKeys.ACTION_SET: action_set.rows if isinstance(action_set, Finite) else is_ball,
        ProbeKeys.DRIFT: values.drift,
        ProbeKeys.VARIANCE: values.variance,
        ProbeKeys.DIFFUSION_INCREMENT: values.diffusion_increment,
        ProbeKeys.REWARD: values.reward,
        ProbeKeys.EXIT_VALUE: values.exit_value,
        ProbeKeys.ACTION_LOW: values.action_low,
        ProbeKeys.ACTION_HIGH: values.action_high,
    }
