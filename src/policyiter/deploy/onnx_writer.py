"""A `Program` as an ONNX model. The result of each step is a tensor of shape (batch, slots)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from .program import OPERATIONS, Program, Slots, Step

OPSET = 18
_FLOAT32_ONLY = "tan", "asin", "acos", "atan", "erf"  # in ONNX Runtime
_REDUCTIONS = {"reduce_add": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


def encode_onnx(program: Program, name: str, is_double: bool, comments: Iterable[str]) -> bytes:
    graph = _GraphBuilder(program, np.dtype(np.float64 if is_double else np.float32))
    output = graph.gather_slots(program.output, is_batched=True)
    action = graph.add_node("Cast", output, to=TensorProto.FLOAT)
    graph.nodes.append(helper.make_node("Identity", [action], ["action"]))
    inputs, outputs = (
        [helper.make_tensor_value_info(tensor_name, TensorProto.FLOAT, ["batch", size])]
        for tensor_name, size in (("state", program.steps[0].size), ("action", program.output.size))
    )
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, name, inputs, outputs, initializer=graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="policyiter",
        doc_string="\n".join(comments),
    )
    onnx.checker.check_model(model)
    return model.SerializeToString()


class _GraphBuilder:
    """Each method returns the name of the tensor that holds its result."""

    def __init__(self, program: Program, dtype: np.dtype) -> None:
        self.program, self.dtype = program, dtype
        self.real_type = helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        batch_size = self.add_node("Shape", "state", end=1)
        self.column_shape = self.add_node(
            "Concat", batch_size, self.add_constant([1], np.int64), axis=0
        )
        self.step_outputs: list[str] = []
        for step in program.steps:
            self.step_outputs.append(self._add_step(step))

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = f"k{len(self.constants)}"
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype or self.dtype)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def gather_slots(self, slots: Slots, is_batched: bool) -> str:
        """A tensor of shape (batch, *slots.shape). A constant's batch is 1 unless `is_batched`."""
        steps, step_indices = self.program.steps, self.program.find_step_indices(slots)
        is_constant = np.array([step.kind == "constant" for step in steps])[step_indices]
        constants = self.program.get_constants(slots[is_constant])
        if is_constant.all() and not is_batched:
            return self.add_constant(constants.reshape(1, *slots.shape))
        columns, parts, size = np.zeros_like(slots), [], 0
        for index in np.unique(step_indices[~is_constant]):
            mask = step_indices == index
            columns[mask] = size + slots[mask] - steps[index].start
            parts.append(self.step_outputs[index])
            size += steps[index].size
        if constants.size:
            columns[is_constant] = size + np.arange(constants.size)
            parts.append(self.add_node("Expand", self.add_constant([constants]), self.column_shape))
        source = parts[0] if len(parts) == 1 else self.add_node("Concat", *parts, axis=1)
        if np.array_equal(columns, np.arange(size + constants.size)):
            return source
        return self.add_node("Gather", source, self.add_constant(columns, np.int64), axis=1)

    def _add_step(self, step: Step) -> str:
        if step.kind in ("input", "constant"):
            return self.add_node("Cast", "state", to=self.real_type) if step.kind == "input" else ""
        operands = [self.gather_slots(slots, len(step.operands) == 1) for slots in step.operands]
        if step.kind == "matrix":
            return self.add_node("MatMul", *operands, self.add_constant(step.constants.T))
        if step.kind in _REDUCTIONS:
            axes = self.add_constant([2], np.int64)
            return self.add_node(_REDUCTIONS[step.kind], *operands, axes, keepdims=0)
        if step.kind == "cos":  # Some releases of ONNX Runtime have no Cos for doubles.
            return self.add_node(
                "Sin", self.add_node("Add", *operands, self.add_constant(np.pi / 2))
            )
        if step.kind == "select":
            operands[0] = self.add_node("Cast", operands[0], to=TensorProto.BOOL)
        elif step.kind in _FLOAT32_ONLY:
            operands[0] = self.add_node("Cast", operands[0], to=TensorProto.FLOAT)
        result = self.add_node(OPERATIONS[step.kind].onnx, *operands)
        needs_cast = step.kind in ("lt", "le", "eq", *_FLOAT32_ONLY)
        return self.add_node("Cast", result, to=self.real_type) if needs_cast else result
