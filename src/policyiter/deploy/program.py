"""A policy as a straight-line program on numbered slots, each of which holds one real number.

Booleans are 0 and 1. Reshaping and indexing emit no step: they only rearrange slot indices.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.special
from jaxtyping import Float, Int
from numpy.typing import DTypeLike

Slots: TypeAlias = Int[np.ndarray, "..."]
"""An array whose entries are represented by the indices of their slots."""

StateBatch: TypeAlias = Float[np.ndarray, "batch state"]
ActionBatch: TypeAlias = Float[np.ndarray, "batch action"]


class Operation(NamedTuple):
    """An elementwise function in each target language. For doubles, "f(" in `c` becomes "("."""

    numpy: Any  # a ufunc, or `np.where`
    c: str
    onnx: str


OPERATIONS = {
    "add": Operation(np.add, "{0} + {1}", "Add"),
    "sub": Operation(np.subtract, "{0} - {1}", "Sub"),
    "mul": Operation(np.multiply, "{0} * {1}", "Mul"),
    "div": Operation(np.divide, "{0} / {1}", "Div"),
    "max": Operation(np.maximum, "{0} < {1} ? {1} : {0}", "Max"),
    "min": Operation(np.minimum, "{1} < {0} ? {1} : {0}", "Min"),
    "pow": Operation(np.power, "powf({0}, {1})", "Pow"),
    "lt": Operation(np.less, "{0} < {1}", "Less"),
    "le": Operation(np.less_equal, "{0} <= {1}", "LessOrEqual"),
    "eq": Operation(np.equal, "{0} == {1}", "Equal"),
    "select": Operation(np.where, "{0} != 0 ? {1} : {2}", "Where"),
    "abs": Operation(np.abs, "fabsf({0})", "Abs"),
    "erf": Operation(scipy.special.erf, "erff({0})", "Erf"),
} | {
    name: Operation(getattr(np, name), f"{name}f({{0}})", name.capitalize())
    for name in ("exp", "log", "sqrt", "floor", "sin", "cos", "tan", "tanh", "asin", "acos", "atan")
}


class Step(NamedTuple):
    """An instruction that writes `size` consecutive slots, from the index `start`.

    "input" copies the state, and "constant" holds `constants`. "matrix" multiplies `constants` by
    its operand. "reduce_add", "reduce_max" and "reduce_min" reduce each row of their operand. Any
    other `kind` is a key of `OPERATIONS`.
    """

    kind: str
    start: int
    size: int
    operands: tuple[Slots, ...]
    constants: Float[np.ndarray, "..."]

    @property
    def slots(self) -> Slots:
        return self.start + np.arange(self.size)


@dataclasses.dataclass(frozen=True)
class Program:
    """`steps` are in execution order, starting with the input. `output` holds the action."""

    steps: list[Step]
    output: Slots

    @property
    def slot_count(self) -> int:
        return self.steps[-1].start + self.steps[-1].size

    def find_step_indices(self, slots: Slots) -> Int[np.ndarray, "..."]:
        """The index of the step that writes each slot."""
        return np.searchsorted([step.start for step in self.steps], slots, side="right") - 1

    def get_constants(self, slots: Slots) -> Float[np.ndarray, " slot"]:
        """The values of a vector of `slots` that "constant" steps write."""
        steps = (self.steps[index] for index in self.find_step_indices(slots))
        return np.array(
            [step.constants[slot - step.start] for step, slot in zip(steps, slots, strict=True)]
        )

    def remove_dead_steps(self) -> Program:
        """A copy with only the input and the steps that the output depends on."""
        live = {0, *self.find_step_indices(self.output).tolist()}
        for index in reversed(range(len(self.steps))):
            for operand in self.steps[index].operands if index in live else ():
                live.update(np.unique(self.find_step_indices(operand)).tolist())
        return Program([self.steps[index] for index in sorted(live)], self.output)

    def compute_actions(self, states: StateBatch, dtype: DTypeLike) -> ActionBatch:
        """Interpret the program with NumPy, in the precision `dtype`."""
        chunks = np.array_split(states, 1 + len(states) * self.slot_count // 2**24)
        with np.errstate(all="ignore"):
            return np.concatenate([self._compute_chunk(chunk, dtype) for chunk in chunks])

    def _compute_chunk(self, states: StateBatch, dtype: DTypeLike) -> ActionBatch:
        memory = np.zeros((self.slot_count, len(states)), dtype)
        for step in self.steps:
            operands = [memory[operand] for operand in step.operands]
            if step.kind == "input":
                result = states.T
            elif step.kind == "constant":
                result = step.constants[:, None]
            elif step.kind == "matrix":
                result = step.constants.astype(dtype) @ operands[0]
            elif step.kind.startswith("reduce_"):
                result = OPERATIONS[step.kind.removeprefix("reduce_")].numpy.reduce(operands[0], 1)
            else:
                result = OPERATIONS[step.kind].numpy(*operands)
            memory[step.slots] = result
        return memory[self.output].T
