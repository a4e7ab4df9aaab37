"""Execution of exported files, for verification."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from ..core.errors import ProblemError
from .program import ActionBatch, StateBatch

_DRIVER_TEMPLATE = """#include <stdio.h>
void {name}(const float *state, float *action);
int main(void) {{
    float _state[{state_size}], _action[{action_size}];
    while (fread(_state, sizeof _state, 1, stdin)) {{
        {name}(_state, _action);
        fwrite(_action, sizeof _action, 1, stdout);
    }}
}}
"""


def run_onnx(model: bytes, states: StateBatch) -> ActionBatch:
    import onnxruntime  # an optional dependency

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {"state": states})[0]


def run_c(source: bytes, name: str, states: StateBatch, action_size: int) -> ActionBatch | None:
    """Compile `source` and call its function `name`. Returns `None` if there is no C compiler."""
    compiler = shutil.which("cc")
    if compiler is None:
        return None
    driver = _DRIVER_TEMPLATE.format(name=name, state_size=states.shape[1], action_size=action_size)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "policy.c").write_bytes(source)
        Path(directory, "driver.c").write_text(driver)
        command = [compiler, "-std=c99", "policy.c", "driver.c", "-lm", "-o", "run"]
        build = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        if build.returncode:
            raise ProblemError(
                f"The C file does not compile with name={name!r}: {build.stderr[:400]}"
            )
        output = subprocess.run(
            [Path(directory, "run")], input=states.tobytes(), capture_output=True, check=True
        ).stdout
    return np.frombuffer(output, np.float32).reshape(len(states), action_size)
