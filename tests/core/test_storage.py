import errno
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import policyiter as pit


def test_invalid_files_raise_storage_error_with_the_cause(tmp_path):
    valid = (Path(__file__).parents[1] / "data/format1/mdp.safetensors").read_bytes()
    oversized_header = json.dumps(
        {"a": {"dtype": "F64", "shape": [10**12], "data_offsets": [0, 8 * 10**12]}}
    ).encode()
    for expected_message, contents in [
        ("truncated", valid[:-9]),
        ("checksum", valid[:-1] + bytes([valid[-1] ^ 1])),
        ("did not write it", safetensors.numpy.save({"a": np.ones(1)})),
        ("truncated", struct.pack("<Q", len(oversized_header)) + oversized_header),
        ("newer", valid.replace(b'"version":"1"', b'"version":"9"')),
    ]:
        (tmp_path / "file").write_bytes(contents)
        with pytest.raises(pit.StorageError, match=expected_message):
            pit.load(tmp_path / "file")


def test_a_failed_write_leaves_the_existing_file_intact(tmp_path, monkeypatch):
    solution = pit.solve(pit.problems.forest())
    solution.save(tmp_path / "solution")

    def write_partially(tensors, path, metadata):
        Path(path).write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", write_partially)
    with pytest.raises(pit.StorageError, match="No space left"):
        solution.save(tmp_path / "solution")
    assert pit.load(tmp_path / "solution").value(0) == solution.value(0)
    assert [path.name for path in tmp_path.iterdir()] == ["solution"]
