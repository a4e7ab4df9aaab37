"""Digests of problems and methods, which identify the cached results of a study."""

from __future__ import annotations

import functools
import hashlib
import inspect
import types
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from ..api import select_default_method
from ..core import storage
from ..core.problem import Problem, ProblemInput, is_environment
from ..mdp.model.matrices import is_sparse

MAX_DEPTH = 6  # of recursion through attributes and the variables that functions read
PROBE_STEP_COUNT = 200


@runtime_checkable
class _SupportsArray(Protocol):
    def __array__(self) -> np.ndarray: ...


def compute_digest(value: object) -> str:
    """A digest of the contents of `value`, including the bytecode of the user's functions."""
    return hashlib.sha256(ascii(_describe_value(value, MAX_DEPTH)).encode()).hexdigest()[:20]


def compute_problem_digest(problem: ProblemInput) -> str:
    """A digest of the problem's behavior. Raises `ProblemError` if `problem` is not a problem."""
    if is_environment(problem):
        return compute_digest((_probe_environment(problem), callable(problem) and problem))
    select_default_method(problem)  # It validates the type.
    return compute_digest(problem)


def _probe_environment(problem: ProblemInput) -> object:
    """The environment's constants, and a checksum of a seeded rollout if that is reproducible."""
    from ..rl.environments.factory import EnvironmentFactory, flatten_observation

    factory = EnvironmentFactory(problem)
    checksums = []
    for env in factory.get_environments(2):
        outputs = [flatten_observation(env.reset(seed=0)[0])]
        env.action_space.seed(0)
        for _ in range(PROBE_STEP_COUNT):
            observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            outputs += map(flatten_observation, (observation, [reward, terminated, truncated]))
            if terminated or truncated:
                env.reset()
        checksums.append(storage.compute_checksum({"": np.concatenate(outputs)}))
    constants = factory.name, factory.compute_fingerprint(), factory.discount
    factory.close()
    return constants, checksums[0] == checksums[1] and checksums[0]


def _describe_value(value: object, depth: int) -> object:
    """Nested literals that are equal in any process for values with equal contents."""
    describe_child = functools.partial(_describe_value, depth=depth - 1)
    if isinstance(value, str | bytes | int | float | None):
        return value
    if is_sparse(value):
        matrix = value.tocsr()
        return _describe_value((matrix.shape, matrix.data, matrix.indices, matrix.indptr), 2)
    if isinstance(value, _SupportsArray) and not isinstance(value, type):
        array = np.asarray(value)
        if array.dtype == object:
            return describe_child(array.tolist())
        return storage.compute_checksum({"": array})
    if depth <= 0:
        return None
    match value:
        case Mapping():
            return [(str(key), describe_child(entry)) for key, entry in value.items()]
        case list() | tuple():
            return [_describe_value(entry, depth) for entry in value]
        case functools.partial():
            return describe_child((value.func, value.args, value.keywords))
        case type() | types.FunctionType():
            return _describe_definition(value, depth)
        case types.ModuleType():
            return value.__name__
        case Problem():
            return value.compute_fingerprint()
    return _describe_definition(type(value), depth), describe_child(getattr(value, "__dict__", {}))


def _describe_definition(definition: type | types.FunctionType, depth: int) -> object:
    """The name of a class or function of the library, or the code of one of the user's."""
    if definition.__module__.partition(".")[0] in ("policyiter", "builtins"):
        return definition.__qualname__
    if isinstance(definition, type):
        members = {name: entry for name, entry in vars(definition).items() if name[:2] != "__"}
        return definition.__qualname__, _describe_value(members, depth - 1)
    closure = inspect.getclosurevars(definition)
    variables = dict(sorted({**closure.globals, **closure.nonlocals}.items()))
    inputs = definition.__defaults__, definition.__kwdefaults__, variables
    return _describe_bytecode(definition.__code__), _describe_value(inputs, depth - 1)


def _describe_bytecode(code: types.CodeType) -> object:
    """Omits frozensets, whose order differs between processes."""
    constants = [
        _describe_bytecode(constant) if isinstance(constant, types.CodeType) else constant
        for constant in code.co_consts
        if not isinstance(constant, frozenset)
    ]
    return code.co_code, code.co_names, constants
