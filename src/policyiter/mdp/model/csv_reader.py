"""A parser from a CSV table of transitions to arrays and labels."""

from __future__ import annotations

import csv
import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn, SupportsIndex

import numpy as np

from ...core.errors import ProblemError
from ...core.types import PathLike
from . import matrices
from .matrices import SUM_TOLERANCE
from .number_parsing import detect_decimal_marks, parse_number
from .readers import create_reward_table

if TYPE_CHECKING:
    from ..types import Indices, Matrix, StateActionTable, Vector

COLUMNS = "state", "action", "next_state", "probability", "reward"
DELIMITERS = ",;\t|"
MAX_FILE_BYTES = 2**28
MAX_HEADER_LINE = 20  # The header may follow a title.
MAX_ROUNDING_ERROR = 0.02  # of the sum of one pair's probabilities


class LabeledArrays(NamedTuple):
    """The contents of a table. Labels are in order of first appearance."""

    transitions: Matrix
    rewards: StateActionTable
    states: list[str]
    actions: list[str]


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    names: list[str]  # in lower case


@dataclasses.dataclass
class _Table:
    """The cells by column, and the number of the line on which each row ends."""

    path: PathLike
    delimiter: str
    line_numbers: list[int]
    columns: dict[str, list[str]]

    def reject_row(self, row: SupportsIndex, cause: str) -> NoReturn:
        state, action = self.columns["state"][row], self.columns["action"][row]
        raise ProblemError(
            f"{self.path}, line {self.line_numbers[row]} (state {state!r}, action {action!r}): "
            f"{cause}."
        )

    def encode_column(self, name: str, categories: Iterable[str]) -> Indices:
        """The index in `categories` of each cell of the column `name`."""
        index_by_text = {text: index for index, text in enumerate(categories)}
        column = self.columns[name]
        return np.fromiter(map(index_by_text.__getitem__, column), np.int64, len(column))

    def parse_numbers(self) -> tuple[Vector, Vector, Vector]:
        """The probability, its resolution and the reward of each row."""
        distinct = {name: dict.fromkeys(self.columns[name]) for name in ("probability", "reward")}
        decimal_marks = detect_decimal_marks([*distinct["probability"], *distinct["reward"]])
        if not decimal_marks and self.delimiter == "," and "," not in "".join(distinct["reward"]):
            decimal_marks = {"."}
        parsed = {}
        for name, texts in distinct.items():
            numbers = []
            for text in texts:
                try:
                    numbers.append(parse_number(text, decimal_marks, name == "reward"))
                except ValueError as error:
                    self.reject_row(self.columns[name].index(text), f"the {name} {text!r} {error}")
            parsed[name] = np.array(numbers)[self.encode_column(name, texts)]
        return parsed["probability"][:, 0], parsed["probability"][:, 1], parsed["reward"][:, 0]


def read_csv(path: PathLike) -> LabeledArrays:
    """Parse and validate a table with the `COLUMNS`. A pair with no row is forbidden."""
    table = _load_table(path)
    states, actions = (list(dict.fromkeys(table.columns[name])) for name in ("state", "action"))
    known_states = set(states)
    for row, label in enumerate(table.columns["next_state"]):
        if label not in known_states:
            table.reject_row(
                row,
                f"the next_state {label!r} has no action. To make it terminal, add a row that "
                "leads from it to itself with reward 0",
            )
    reward_table = create_reward_table(len(states), len(actions))
    pairs = table.encode_column("state", states) * len(actions)
    pairs += table.encode_column("action", actions)
    next_states = table.encode_column("next_state", states)
    probabilities, resolutions, rewards = table.parse_numbers()
    for index in np.flatnonzero((probabilities < 0) | (probabilities > 1 + SUM_TOLERANCE)):
        cause = "negative" if probabilities[index] < 0 else "above 1"
        table.reject_row(index, f"the probability {probabilities[index]:g} is {cause}")
    duplicate_rows = _find_duplicate_rows(table, pairs, next_states, probabilities, rewards)
    probabilities = _normalize_probabilities(
        table, pairs, probabilities, _compute_sum_tolerances(pairs, resolutions), duplicate_rows
    )
    reward_table.flat[pairs] = np.bincount(pairs, probabilities * rewards)[pairs]
    shape = reward_table.size, len(states)
    transitions = matrices.assemble_matrix(pairs, next_states, probabilities, shape)
    return LabeledArrays(transitions, reward_table, states, actions)


def _load_table(path: PathLike) -> _Table:
    try:
        if (size := Path(path).stat().st_size) > MAX_FILE_BYTES:
            raise ProblemError(
                f"{path} has {size:,} bytes, more than the limit of {MAX_FILE_BYTES:,}. Pass "
                "arrays to MDP instead."
            )
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        header_line, delimiter, names = _find_header(path, lines)
        reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
        rows = [(header_line + reader.line_num, row) for row in reader if "".join(row).strip()]
    except UnicodeDecodeError:
        raise ProblemError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (OSError, csv.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ProblemError(f"Cannot read {path}: {cause}.") from None
    if not rows:
        raise ProblemError(f"{path} has a header, but no rows.")
    column_indices = {name: names.index(name) for name in COLUMNS}
    min_field_count = max(column_indices.values()) + 1
    column_count = max(index for index, name in enumerate(names) if name) + 1
    for line_number, row in rows:
        has_extra_fields = len(row) > column_count and "".join(row[column_count:]).strip()
        if len(row) < min_field_count or has_extra_fields:
            raise ProblemError(
                f"{path}, line {line_number}: there are {len(row)} fields, but {column_count} "
                f"columns. Quote any value that contains {delimiter!r}."
            )
    columns = {
        name: [row[index].strip() for _, row in rows] for name, index in column_indices.items()
    }
    table = _Table(path, delimiter, [line_number for line_number, _ in rows], columns)
    for name, column in columns.items():
        if "" in column:
            table.reject_row(column.index(""), f"the {name} is empty")
    return table


def _find_header(path: PathLike, lines: list[str]) -> _Header:
    """The first line and delimiter that match the most `COLUMNS`."""
    candidates = []
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE], start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [re.sub(r"^next[\W_]*", "next_", cell.strip().lower()) for cell in cells]
            candidates.append(_Header(line_number, delimiter, names))
    header = max(
        candidates,
        key=lambda candidate: len(set(candidate.names) & set(COLUMNS)),
        default=_Header(1, ",", []),
    )
    for name in COLUMNS:
        if (count := header.names.count(name)) != 1:
            raise ProblemError(
                f"{path}, line {header.line_number}: the header has "
                f"{'more than one' if count else 'no'} column {name!r}. It needs "
                f"{', '.join(COLUMNS)}."
            )
    return header


def _find_duplicate_rows(
    table: _Table, pairs: Indices, next_states: Indices, probabilities: Vector, rewards: Vector
) -> Indices:
    """The rows that repeat an earlier transition. One with different numbers is an error."""
    keys = pairs * (next_states.max() + 1) + next_states
    _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    originals = first_rows[groups]
    is_conflicting = (probabilities != probabilities[originals]) | (rewards != rewards[originals])
    for row in np.flatnonzero(is_conflicting):
        table.reject_row(
            row,
            f"it conflicts with line {table.line_numbers[originals[row]]}, which has the "
            f"next_state {table.columns['next_state'][row]!r} with another probability or reward",
        )
    return np.flatnonzero(originals != np.arange(len(pairs)))


def _compute_sum_tolerances(pairs: Indices, resolutions: Vector) -> Vector:
    """For each row, how far rounding can move the sum of its pair's probabilities from 1."""
    # Only a pair's entries with the most decimals, and at least two, can have been rounded.
    finest_resolutions = np.ones(pairs.max() + 1)
    np.minimum.at(finest_resolutions, pairs, np.where(resolutions > 0, resolutions, 1))
    is_rounded = (resolutions == finest_resolutions[pairs]) & (resolutions < 0.011)
    rounding_errors = 0.499 * np.bincount(pairs, is_rounded * resolutions)
    return np.clip(rounding_errors, SUM_TOLERANCE, MAX_ROUNDING_ERROR)[pairs]


def _normalize_probabilities(
    table: _Table, pairs: Indices, probabilities: Vector, tolerances: Vector, duplicates: Indices
) -> Vector:
    """Probabilities that sum to 1 for each pair.

    The rows `duplicates` are counted, unless their pair's sum would then exceed 1.
    """
    exceeds_one = np.bincount(pairs, probabilities)[pairs] > 1 + tolerances
    probabilities = probabilities.copy()
    probabilities[duplicates[exceeds_one[duplicates]]] = 0
    sums = np.bincount(pairs, probabilities)[pairs]
    for row in np.flatnonzero(np.abs(sums - 1) > tolerances):
        pair_rows = np.flatnonzero(pairs == pairs[row])[:10]
        lines = ", ".join(str(table.line_numbers[index]) for index in pair_rows)
        table.reject_row(row, f"the probabilities sum to {sums[row]:.9g}, not 1 (lines {lines})")
    return probabilities / sums
