"""Tables of results, and means with bootstrap confidence intervals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.csv_writer import write_csv
from ..core.errors import ProblemError
from ..core.types import PathLike

if TYPE_CHECKING:
    from jaxtyping import Float

TableRow = dict[str, Any]
"""Column name to cell. A user's `watch` determines the columns and their types."""

RESAMPLE_COUNT = 4000
MAX_REPR_ROWS, MAX_REPR_CELL_WIDTH = 60, 40


class Table(dict[str, np.ndarray]):
    """Column name to array. A missing number is NaN. `pandas.DataFrame(table)` converts it."""

    @classmethod
    def from_rows(cls, rows: Iterable[TableRow]) -> Table:
        rows = list(rows)
        names = dict.fromkeys(name for row in rows for name in row)
        return cls({name: _create_column([row.get(name) for row in rows]) for name in names})

    def rows(self) -> list[TableRow]:
        """Each row as a dict from column names to Python values."""
        columns = (column.tolist() for column in self.values())
        return [dict(zip(self, row, strict=True)) for row in zip(*columns, strict=True)]

    def where(self, **entries: object) -> Table:
        """The rows that match all `entries`, as in `table.where(method="SAC")`.

        Args:
            **entries: the required value for each column name.
        """
        masks = [self[name] == entry for name, entry in entries.items()]
        return self.select_rows(np.all(masks, axis=0)) if masks else self

    def select_rows(self, rows: np.ndarray | list[int]) -> Table:
        """The rows that a mask or a list of indices selects."""
        return Table({name: column[rows] for name, column in self.items()})

    def select_finite(self, column: str) -> Table:
        return self.select_rows(np.isfinite(self[column]))

    def groups(self, *names: str) -> Iterator[tuple[tuple[Any, ...], Table]]:
        """Each distinct tuple of values with its rows, in order of first appearance.

        Args:
            *names: the columns to group by.
        """
        indices: dict[tuple[Any, ...], list[int]] = {}
        for index, key in enumerate(zip(*(self[name].tolist() for name in names), strict=True)):
            indices.setdefault(key, []).append(index)
        return ((key, self.select_rows(rows)) for key, rows in indices.items())

    def summary(
        self, column: str = "expected_return", by: Iterable[str] = ("problem", "method")
    ) -> Table:
        """The `mean` of each group, with a 95% bootstrap interval from `low` to `high`.

        `counted` is the number of the group's `runs` that are not NaN, converged or not.

        Args:
            column: the column to average.
            by: the column or columns to group by.
        """
        by = (by,) if isinstance(by, str) else tuple(by)
        rows = []
        for key, group in self.groups(*by):
            values = group[column][~np.isnan(group[column])]
            mean, low, high = map(float, compute_bootstrap_interval(values))
            counts = {"runs": len(group[column]), "counted": len(values)}
            if "status" in group:
                counts["completed"] = np.isin(group["status"], ["converged", "finished"]).sum()
            labels = dict(zip(by, key, strict=True))
            rows.append(labels | counts | {"mean": mean, "low": low, "high": high})
        return Table.from_rows(rows)

    def to_csv(self, path: PathLike) -> None:
        """Write a CSV file in which spreadsheets keep text as text.

        Args:
            path: the file to write.
        """
        write_csv(path, self)

    def __missing__(self, name: str) -> np.ndarray:
        raise MissingColumnError(f"The table has no column {name!r}, only {[*self]}.")

    def __repr__(self) -> str:
        rows = self.rows()
        cells = [list(self), *([*map(_format_cell, row.values())] for row in rows[:MAX_REPR_ROWS])]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
        if len(rows) > MAX_REPR_ROWS:
            lines.append(f"and {len(rows) - MAX_REPR_ROWS:,} more rows")
        return "\n".join(lines)


class MissingColumnError(ProblemError, KeyError):
    pass


def compute_bootstrap_interval(
    samples: Float[np.ndarray, "sample *shape"],
) -> tuple[Float[np.ndarray, "*shape"], ...]:
    """The mean over the first axis, and the lower and upper limits of its 95% percentile interval.

    The limits are NaN for fewer than two samples, which give no estimate of the variance.
    """
    count, nan = len(samples), np.full(samples.shape[1:], np.nan)
    if count < 2:
        return samples[0] if count else nan, nan, nan
    rng = np.random.default_rng(0)
    weights = rng.multinomial(count, [1 / count] * count, RESAMPLE_COUNT) / count
    with np.errstate(invalid="ignore"):
        return samples.mean(0), *np.quantile(weights @ samples, [0.025, 0.975], axis=0)


def _create_column(cells: list[object]) -> np.ndarray:
    if any(isinstance(cell, str) for cell in cells):
        return np.array(["" if cell is None else str(cell) for cell in cells], dtype=object)
    return np.array([np.nan if cell is None else cell for cell in cells])


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return "" if np.isnan(cell) else f"{cell:.5g}"
    text = " ".join(str(cell).split())
    return text if len(text) <= MAX_REPR_CELL_WIDTH else f"{text[: MAX_REPR_CELL_WIDTH - 3]}..."
