"""Export of a policy as a verified ONNX or C file that maps raw states to final actions."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..control import ControlSolution, Finite, NetworkSolution
from ..control.simulation.user_policy import UserPolicy
from ..core import storage
from ..core.errors import ProblemError, validate_positive
from ..core.solution import Solution
from ..core.types import PathLike
from ..numerics.runtime.compilation import compile_function, use_jax_settings
from ..rl import AgentSolution
from .c_writer import CFile, validate_identifier
from .closed_loop_loss import estimate_relative_loss, sample_typical_states, simulate_policy
from .distillation import distill_policy
from .program import ActionBatch, Program, StateBatch
from .runtimes import run_c, run_onnx
from .translation import TranslationError, translate_function

MAX_ACTION_ERROR = 1e-4  # relative to the largest action
MAX_SAMPLING_LOSS = 0.1  # relative to the RMS value; a larger tolerance replaces it
TEST_STATE_COUNT = 2048


@dataclasses.dataclass(frozen=True)
class Export:
    """The file that `export` wrote, and the results of its verification.

    Attributes:
        path: the file.
        exact: whether the file computes the solution's own policy, and not a distilled one.
        precision: "single" or "double", for the file's internal arithmetic.
        checked_with: the runtime that verified the file.
        difference: the largest action error away from switching surfaces, relative to the
            largest action.
        return_lost: the loss in return from distillation, relative to the RMS value.
        sampling_loss: the loss in return from holding each action for `dt`, on the same scale.
        constant_bytes: the size of the C file's constant tables.
        stack_bytes: the size of the C file's stack array.
    """

    path: str
    exact: bool
    precision: str
    checked_with: str
    difference: float
    return_lost: float | None = None
    sampling_loss: float | None = None
    constant_bytes: int | None = None
    stack_bytes: int | None = None

    def to_json(self) -> str:
        """The attributes as a JSON object."""
        return json.dumps(dataclasses.asdict(self), indent=2)

    def __str__(self) -> str:
        return "\n".join(
            f"{name.replace('_', ' '):<16}{f'{value:.2g}' if isinstance(value, float) else value}"
            for name, value in dataclasses.asdict(self).items()
            if value is not None
        )


class _TranslatedPolicy(NamedTuple):
    program: Program
    reference: Callable[[StateBatch], ActionBatch]  # the policy that `program` must match
    states: StateBatch  # from which the test states are taken
    comments: list[str]
    distillation_loss: float | None = None
    sampling_loss: float | None = None


def export(
    solution: Solution, path: PathLike, *, name: str = "policy", dt: float | None = None
) -> Export:
    """Verify the policy as a `.onnx` or `.c` file, and write it.

    Args:
        solution: the solution of a `ControlProblem`, or a trained agent.
        path: the file to write. Its suffix selects the format.
        name: the name of the C function or of the ONNX graph.
        dt: a sample time, for a control problem. It is rejected if holding each action for `dt`
            loses more than 10% of the value, or more than the solve's tolerance if that is larger.

    Raises:
        ProblemError: an argument is invalid, or the verification failed. No file is written.
    """
    suffix = Path(path).suffix.lower()
    validate_identifier(name)
    if suffix not in (".c", ".onnx"):
        raise ProblemError(f"path must end in .onnx or .c, but is {path}.")
    if suffix == ".onnx" and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise ProblemError("Export to ONNX needs the extra policyiter[export].")
    storage.require_writable(Path(path).parent)
    dt = None if dt is None else validate_positive("dt", dt)
    if isinstance(solution, ControlSolution):
        policy = _translate_control_policy(solution, dt)
    elif isinstance(solution, AgentSolution):
        policy = _translate_agent_policy(solution, dt)
    else:
        raise ProblemError(
            "export takes the solution of a ControlProblem, or an agent. An MDP's policy is a "
            "table: use solution.policy(solution.states)."
        )
    states = policy.states[:: math.ceil(len(policy.states) / TEST_STATE_COUNT)].astype(np.float32)
    expected = policy.reference(states)
    scale = float(np.abs(expected).max()) or 1.0
    float32_error = np.abs(policy.program.compute_actions(states, np.float32) - expected).max()
    is_float32_accurate = float32_error <= MAX_ACTION_ERROR * scale / 4
    is_double = isinstance(solution, ControlSolution) and not is_float32_accurate

    constant_bytes = stack_bytes = None
    if suffix == ".c":
        file = CFile(policy.program, name, is_double, policy.comments)
        content, constant_bytes, stack_bytes = (
            file.text.encode(),
            file.constant_bytes,
            file.stack_bytes,
        )
        runtime, actual = "the C compiler", run_c(content, name, states, expected.shape[1])
        if actual is None:
            dtype = np.float64 if is_double else np.float32
            runtime, actual = "NumPy", policy.program.compute_actions(states, dtype)
    else:
        from .onnx_writer import encode_onnx  # It imports an optional dependency.

        content = encode_onnx(policy.program, name, is_double, policy.comments)
        runtime, actual = "ONNX Runtime", run_onnx(content, states)
    error = _compute_action_error(policy, states, actual / scale, expected / scale, scale)
    if not error <= MAX_ACTION_ERROR:
        raise ProblemError(
            f"The exported policy has an error of {error:.2g} relative to the largest action "
            f"(limit: {MAX_ACTION_ERROR:g}), so {path} was not written."
        )
    with storage.write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return Export(
        path=str(path),
        exact=policy.distillation_loss is None,
        precision="double" if is_double else "single",
        checked_with=runtime,
        difference=error,
        return_lost=policy.distillation_loss,
        sampling_loss=policy.sampling_loss,
        constant_bytes=constant_bytes,
        stack_bytes=stack_bytes,
    )


def _translate_agent_policy(solution: AgentSolution, dt: float | None) -> _TranslatedPolicy:
    if dt is not None:
        raise ProblemError(
            f"dt={dt:g} is only for control problems. An agent acts once per environment step."
        )
    architecture, spaces = solution.architecture, solution.architecture.spaces

    def select_actions(x: StateBatch) -> ActionBatch:
        return solution.policy(x[:, 0] if spaces.has_scalar_observations else x).reshape(len(x), -1)

    program = translate_function(
        lambda x: spaces.decode_actions(architecture.select_actions(solution.parameters, x)),
        spaces.observation_size,
    )
    return _TranslatedPolicy(program, select_actions, solution.example_observations, [])


def _translate_control_policy(solution: ControlSolution, dt: float | None) -> _TranslatedPolicy:
    """Translate the greedy policy if it has a closed form, and otherwise a distilled network."""
    problem, tolerance = solution.problem, solution.report.tolerance or solution.problem.tolerance
    comments = [f"state[{i}]: {name}" for i, name in enumerate(problem.space.names)]
    paths = simulate_policy(solution, solution)
    states = sample_typical_states(problem, paths, 16 * TEST_STATE_COUNT)
    deployed_policy: ControlSolution | UserPolicy = solution
    reference: Callable[[StateBatch], ActionBatch] = solution.policy
    program = distillation_loss = sampling_loss = None
    has_closed_form = isinstance(problem.actions, Finite) or problem.model.is_quadratic
    if has_closed_form and isinstance(solution, NetworkSolution):
        function, data = solution.get_policy_function()
        with contextlib.suppress(TranslationError):
            program = translate_function(lambda x: function(data, x), problem.dimension)
    if program is None:
        student = distill_policy(solution, states)
        compiled_student = compile_function(student)

        def select_student_actions(x: StateBatch) -> ActionBatch:
            with use_jax_settings(float64=True):
                return np.asarray(compiled_student(x.astype(float)))

        deployed_policy, reference = (lambda x: student(x[None])[0]), select_student_actions
        student_paths = simulate_policy(solution, deployed_policy)
        distillation_loss, _ = estimate_relative_loss(solution, student_paths, paths.returns)
        if distillation_loss > tolerance:
            raise ProblemError(
                "The greedy step cannot be exported, and a distilled network loses "
                f"{distillation_loss:.2g} of the value, more than tolerance={tolerance:g}."
            )
        try:
            program = translate_function(student, problem.dimension)
        except TranslationError as error:
            raise ProblemError(f"The action constraints cannot be exported: {error}.") from None
    if dt is not None:
        try:
            paths = simulate_policy(solution, deployed_policy, dt)
            values = solution.value(paths.states[:, 0])
            sampling_loss, standard_error = estimate_relative_loss(solution, paths, values)
        except ProblemError:  # The paths overflowed.
            sampling_loss, standard_error = np.inf, 0.0
        limit = max(MAX_SAMPLING_LOSS, tolerance)
        if sampling_loss - min(2 * standard_error, MAX_SAMPLING_LOSS / 2) > limit:
            raise ProblemError(
                f"The sample time dt={dt:g} is too long: holding each action for dt loses "
                f"{sampling_loss:.0%} of the value (limit: {limit:.0%}). Use a shorter dt."
            )
        comments.append(f"Verified for the sample time dt={dt:g}.")
    return _TranslatedPolicy(program, reference, states, comments, distillation_loss, sampling_loss)


def _compute_action_error(
    policy: _TranslatedPolicy,
    states: StateBatch,
    actual: ActionBatch,
    expected: ActionBatch,
    scale: float,
) -> float:
    """max |actual − expected|, both already divided by `scale`, away from switching surfaces.

    A state is on a switching surface if a small perturbation changes the reference action by half
    of the error. At most 0.5% of the states are excluded, and none if all states are integers.
    """
    errors = np.abs(actual - expected).max(1)
    outliers = np.flatnonzero(errors > MAX_ACTION_ERROR)
    if 0 < outliers.size <= len(states) / 200 and (states != states.round()).any():
        noise = np.random.default_rng(0).standard_normal((16, *states[outliers].shape))
        jumps = [
            np.abs(policy.reference(perturbed_states) / scale - expected[outliers]).max(1)
            for perturbed_states in states[outliers] + 1e-4 * states.std(0) * noise
        ]
        errors[outliers[np.max(jumps, axis=0) >= errors[outliers] / 2]] = 0
    return float(errors.max())
