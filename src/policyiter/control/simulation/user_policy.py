"""Conversion of a user's policy to a NumPy function of a batch of states."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...core.errors import ProblemError
from ...core.solution import Solution
from ...core.types import QueryInput, QueryResult
from ..model.types import Actions, States
from ..problem.problem import ControlProblem

UserPolicy: TypeAlias = Callable[[QueryInput], QueryResult]
"""A function of one state or of a batch, in JAX or NumPy."""

BatchPolicy: TypeAlias = Callable[[States], Actions]


def validate_policy(policy: object) -> UserPolicy:
    """`policy`, a solution or a function, as a function."""
    function = policy.policy if isinstance(policy, Solution) else policy
    if not callable(function):
        raise ProblemError(
            f"A policy must be a solution or a function of the state, not {policy!r}."
        )
    return function


def vectorize_policy(problem: ControlProblem, policy: UserPolicy, examples: States) -> BatchPolicy:
    """`policy` is called on whole batches only if that agrees with single calls on `examples`."""
    d, m = problem.dimension, problem.action_size

    def call_on_rows(x: States) -> Actions:
        return np.array([np.asarray(policy(row.copy()), float).reshape(m) for row in x])

    def call_on_batch(x: States) -> Actions:
        return np.asarray(policy(x.copy()), float).reshape(len(x), m)

    region_states = problem.space.to_user(problem.scales.sampled_states[:16])
    examples = np.vstack([np.resize(examples, (d + m + 1, d)), region_states])
    results, last_error = {}, None
    for function in call_on_batch, call_on_rows:
        try:
            results[function] = function(examples)
        except Exception as error:
            last_error = error
    if not results:
        raise ProblemError(
            f"The policy must map a state of shape ({d},) to an action of shape ({m},), but: "
            f"{last_error}"
        ) from last_error
    if len(results) == 2 and not np.allclose(
        results[call_on_batch], results[call_on_rows], rtol=1e-5, atol=0
    ):
        return call_on_rows
    return next(iter(results))


def convert_initial_policy(problem: ControlProblem, initial: object) -> BatchPolicy | None:
    """`initial`, a solution or a policy, as a function of states in working coordinates."""
    if initial is None:
        return None
    examples = problem.space.to_user(problem.scales.sampled_states[:4])
    try:
        policy = vectorize_policy(problem, validate_policy(initial), examples)
    except ProblemError as error:
        raise ProblemError(f"initial cannot be used. {error}") from error
    return lambda y: policy(problem.space.to_user(y))
