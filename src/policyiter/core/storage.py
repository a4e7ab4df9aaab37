"""Files of arrays and JSON. Writing is atomic, and reading runs no code."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import uuid
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from . import file_format
from .errors import StorageError
from .file_format import HeaderKeys
from .types import Arrays, Metadata, PathLike


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block completes."""
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()
        mode = (target if target.exists() else temporary_path).stat().st_mode
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.chmod(mode)
        temporary_path.replace(target)
    except (OSError, safetensors.SafetensorError) as error:
        raise StorageError(f"Cannot write {path}: {_describe_error(error)}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def require_writable(directory: PathLike) -> None:
    """Create `directory` and test that it is writable, so that a failure precedes the solve."""
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        raise StorageError(
            f"Cannot write in the directory {directory}: {_describe_error(error)}."
        ) from error


def write_file(path: PathLike, role: str, metadata: Metadata, arrays: Arrays) -> None:
    """Store JSON `metadata` and `arrays`. `role` is "solution" or "checkpoint"."""
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(metadata)
    header = {
        HeaderKeys.FORMAT: file_format.FORMAT_NAME,
        HeaderKeys.VERSION: str(file_format.VERSION),
        HeaderKeys.ROLE: role,
        HeaderKeys.METADATA: text,
        HeaderKeys.CHECKSUM: compute_checksum(tensors, text),
    }
    with write_atomically(path) as temporary_path:
        safetensors.numpy.save_file(tensors, temporary_path, metadata=header)


def read_file(path: PathLike, role: str) -> tuple[Metadata, Arrays]:
    """The metadata and arrays that `write_file` stored with this `role`."""
    try:
        Path(path).open("rb").close()
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {_describe_error(error)}.") from error
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            header = file.metadata() or {}
            _validate_header(path, header, role)
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    except (safetensors.SafetensorError, TypeError) as error:
        raise StorageError(
            f"{path} is truncated, damaged or not a policyiter {role} ({error})."
        ) from error
    text = header.get(HeaderKeys.METADATA, "")
    if header.get(HeaderKeys.CHECKSUM) != compute_checksum(arrays, text):
        raise StorageError(f"{path} is damaged: its contents do not match their checksum.")
    return json.loads(text), arrays


def compute_checksum(arrays: Arrays, text: str = "") -> str:
    """The CRC-32 of `text` and of the arrays' names, types, shapes and data."""
    digest = zlib.crc32(text.encode())
    for name in sorted(arrays):
        array = np.asarray(arrays[name], order="C")
        digest = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), digest)
        digest = zlib.crc32(array.reshape(-1).view(np.uint8).data, digest)
    return f"{digest:08x}"


def _validate_header(path: PathLike, header: Mapping[str, str], role: str) -> None:
    version = header.get(HeaderKeys.VERSION, "")
    if header.get(HeaderKeys.FORMAT) != file_format.FORMAT_NAME or not version.isdecimal():
        raise StorageError(f"{path} is a safetensors file, but policyiter did not write it.")
    if int(version) > file_format.VERSION:
        raise StorageError(
            f"{path} has format version {version}, newer than the {file_format.VERSION} that "
            "this release reads. Upgrade policyiter."
        )
    if header.get(HeaderKeys.ROLE) != role:
        raise StorageError(f"{path} holds a {header.get(HeaderKeys.ROLE)}, not a {role}.")


def _describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
