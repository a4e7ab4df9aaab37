"""CSV files in which spreadsheets keep text as text."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping

import numpy as np

from . import storage
from .types import PathLike

_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,10}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]?\d"
_REINTERPRETED = re.compile(rf"[\s=+\-@'#$(.,\d]|(true|false)$|{_MONTH}", re.IGNORECASE)


def write_csv(path: PathLike, columns: Mapping[str, Iterable[object]]) -> None:
    """Write named columns of text or of numbers. NaN becomes an empty cell."""
    lists = (
        column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values()
    )
    with (
        storage.write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_escape_cell, columns))
        writer.writerows(zip(*(map(_escape_cell, column) for column in lists), strict=True))


def _escape_cell(entry: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would read as a formula, date or number."""
    if not isinstance(entry, str):
        return entry if entry == entry else ""
    return (
        f"'{entry}"
        if _REINTERPRETED.match(entry) and not _PLAIN_INTEGER.fullmatch(entry)
        else entry
    )
