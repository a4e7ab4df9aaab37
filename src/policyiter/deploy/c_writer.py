"""A `Program` as one C99 file that needs only libm and no dynamic memory."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from ..core.errors import ProblemError
from .program import OPERATIONS, Program, Slots, Step

MAX_UNROLLED_SIZE = 4  # Elementwise steps up to this size have no loop.
_RESERVED_PATTERN = (
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|"
    "inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|"
    "union|unsigned|void|volatile|while|main|INFINITY|NAN|"
    "(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|fabs|floor|ceil|round|"
    "trunc|erfc?|fm(in|ax|od|a))[fl]?"
)


def validate_identifier(name: str) -> None:
    is_identifier = isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name)
    if not is_identifier or re.fullmatch(_RESERVED_PATTERN, name):
        raise ProblemError(
            f"name must be a C identifier that C and libm do not reserve, but is {name!r}."
        )


class CFile:
    """A C function that keeps its intermediate results in one stack array, `t`.

    Attributes:
        text: the source code.
        constant_bytes: the size of the constant tables.
        stack_bytes: the size of `t`.
    """

    def __init__(
        self, program: Program, name: str, is_double: bool, comments: Iterable[str]
    ) -> None:
        self.program, self.is_double = program, is_double
        self.real_type, self.real_bytes = ("double", 8) if is_double else ("float", 4)
        self.tables: list[str] = []
        self.constant_bytes = 0
        self.offsets = _allocate_offsets(program)
        # The end of `t`, from `temporary_start` on, holds the gathered operands of one step.
        self.temporary_start = self.stack_size = int(self.offsets.max()) + 1
        body = [line for step in program.steps for line in self._format_step(step)]
        body += [
            f"action[{i}] = (float){self._format_slot(slot)};"
            for i, slot in enumerate(program.output)
        ]
        self.stack_bytes = self.stack_size * self.real_bytes
        sizes = f"Array lengths: state[{program.steps[0].size}], action[{program.output.size}]."
        header = map(_format_comment, ("A policy exported by policyiter.", sizes, *comments))
        signature = f"void {name}(const float *state, float *action)"
        declarations = *self.tables, f"{self.real_type} t[{self.stack_size}];"
        block = textwrap.indent("\n".join([*declarations, *body]), "    ")
        self.text = "\n".join(
            [*header, "#include <math.h>", "", f"{signature};", "", signature, "{", block, "}", ""]
        )

    def _format_step(self, step: Step) -> list[str]:
        if step.kind == "constant":
            return []
        self.temporary_end = self.temporary_start
        gather_lines: list[str] = []
        offset = self.offsets[step.start]
        loop, target = f"for (int i = 0; i < {step.size}; i++)", f"t[{offset} + i]"
        if step.kind == "input":
            return [f"{loop} {target} = state[i];"]
        if step.kind == "matrix":
            table = self._add_table(step.constants.T.ravel())
            element = self._format_element(step.operands[0], "j", gather_lines)
            return [
                *gather_lines,
                f"{loop} {target} = 0;",
                f"for (int j = 0; j < {step.operands[0].size}; j++)",
                f"    {loop} {target} += {table}[{step.size} * j + i] * {element};",
            ]
        if step.kind.startswith("reduce_"):
            (rows,) = step.operands
            row_size = rows.shape[1]
            element = self._format_element(rows.ravel(), f"({row_size} * i + j)", gather_lines)
            reduction = self._format_operation(step.kind.removeprefix("reduce_"), target, element)
            assignment = f"{target} = j ? ({reduction}) : {element};"
            return [*gather_lines, loop, f"    for (int j = 0; j < {row_size}; j++) {assignment}"]
        if step.size <= MAX_UNROLLED_SIZE:
            arguments = (map(self._format_slot, row) for row in zip(*step.operands, strict=True))
            return [
                f"t[{offset + i}] = {self._format_operation(step.kind, *row)};"
                for i, row in enumerate(arguments)
            ]
        elements = [self._format_element(operand, "i", gather_lines) for operand in step.operands]
        return [*gather_lines, f"{loop} {target} = {self._format_operation(step.kind, *elements)};"]

    def _format_operation(self, kind: str, *operands: str) -> str:
        template = OPERATIONS[kind].c
        if kind == "eq" and operands[0] == operands[1]:
            template = "!isnan({0})"
        return (template.replace("f(", "(") if self.is_double else template).format(*operands)

    def _format_element(self, slots: Slots, index: str, gather_lines: list[str]) -> str:
        """An expression for `slots[index]`.

        Slots without a constant stride are first copied, by statements appended to `gather_lines`.
        """
        if (slots == slots[0]).all():
            return self._format_slot(slots[0])
        offsets = self.offsets[slots]
        is_constant = offsets < 0
        if is_constant.all():
            constants = self.program.get_constants(slots)
            if (constants == constants[0]).all():
                return self._format_literal(constants[0])
            return f"{self._add_table(constants)}[{index}]"
        strides = np.diff(offsets)
        if not is_constant.any() and (strides == strides[0]).all():
            return f"t[{offsets[0]} + {index if strides[0] == 1 else f'{strides[0]} * {index}'}]"
        start, self.temporary_end = self.temporary_end, self.temporary_end + slots.size
        self.stack_size = max(self.stack_size, self.temporary_end)
        table = self._add_table(np.maximum(offsets, offsets.max() * is_constant))
        gather_lines += [
            f"for (int i = 0; i < {slots.size}; i++) t[{start} + i] = t[{table}[i]];",
            *(f"t[{start + i}] = {self._format_slot(slots[i])};" for i in is_constant.nonzero()[0]),
        ]
        return f"t[{start} + {index}]"

    def _format_slot(self, slot: int) -> str:
        if self.offsets[slot] >= 0:
            return f"t[{self.offsets[slot]}]"
        return self._format_literal(self.program.get_constants(np.array([slot]))[0])

    def _format_literal(self, number: float) -> str:
        with np.errstate(over="ignore"):
            rounded, suffix = (
                (np.float64(number), "") if self.is_double else (np.float32(number), "f")
            )
        if np.isnan(rounded):
            return "NAN"
        text = "INFINITY" if np.isinf(rounded) else f"{abs(rounded)!s}{suffix}"
        return f"(-{text})" if rounded < 0 else text

    def _add_table(self, values: np.ndarray) -> str:
        """Declare a constant array of integers or of reals, and return its name."""
        name, is_integer = f"k{len(self.tables)}", values.dtype.kind == "i"
        c_type, entry_bytes = ("int", 4) if is_integer else (self.real_type, self.real_bytes)
        entries = ", ".join(str(x) if is_integer else self._format_literal(x) for x in values)
        declaration = f"static const {c_type} {name}[{values.size}] = {{{entries}}};"
        self.tables.append(
            textwrap.fill(declaration, 96, subsequent_indent="    ", break_on_hyphens=False)
        )
        self.constant_bytes += values.size * entry_bytes
        return name


def _allocate_offsets(program: Program) -> Int[np.ndarray, " slot"]:
    """Each slot's offset in the stack array, or −1 for a constant.

    Allocation is first-fit, and a step's block is freed after its last use.
    """
    steps = program.steps
    last_use = np.arange(len(steps))
    for index, operands in enumerate([*(step.operands for step in steps), (program.output,)]):
        for operand in operands:
            last_use[program.find_step_indices(operand)] = index
    offsets = np.full(program.slot_count, -1)
    live_blocks: list[tuple[float, float, int]] = []  # start, end and last use
    for index, step in enumerate(steps):
        if step.kind != "constant":
            live_blocks = sorted(block for block in live_blocks if block[2] >= index)
            gaps = itertools.pairwise([(0, 0, 0), *live_blocks, (np.inf, np.inf, 0)])
            start = next(left[1] for left, right in gaps if right[0] - left[1] >= step.size)
            live_blocks.append((start, start + step.size, last_use[index]))
            offsets[step.slots] = start + np.arange(step.size)
    return offsets


def _format_comment(text: str) -> str:
    """Characters outside an allowlist are escaped, so that `text` cannot terminate the comment."""
    text = re.sub(r"[^A-Za-z0-9 _.,:;()\[\]=+-]", lambda match: f"<U+{ord(match[0]):04X}>", text)
    return f"/* {text} */"
