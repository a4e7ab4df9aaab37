"""The progress bar."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator

ProgressCallback = Callable[[float, str], None]


@contextlib.contextmanager
def open_progress_bar(name: str, enabled: bool | None) -> Iterator[ProgressCallback | None]:
    """Yield a callback of the completed fraction and a description, or None without a bar.

    With `enabled=None`, the bar is shown only if stderr is a terminal.
    """
    if not (sys.stderr is not None and sys.stderr.isatty() if enabled is None else enabled):
        yield None
        return
    from rich import console, progress  # slow to import, and most scripts show no bar

    with progress.Progress(
        progress.TextColumn(name),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
    ) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda fraction, text: bar.update(task, completed=fraction, description=text)


def compute_digit_fraction(error: float, tolerance: float) -> float:
    """log(error) / log(tolerance), clipped to [0, 1]."""
    if error <= tolerance:
        return 1.0
    return math.log(error) / math.log(tolerance) if error < 1 else 0.0
