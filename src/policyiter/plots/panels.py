"""The layout and labels that all figures share."""

from __future__ import annotations

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def create_panels(count: int, columns: int = 3, height: float = 3.8) -> tuple[Figure, list[Axes]]:
    """A figure with `count` empty panels, at most `columns` in each row of `height` inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(4.8 * columns, height * rows), layout="tight")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def escape_mathtext(text: str) -> str:
    """Escape `text`, so that Matplotlib does not parse it as mathtext."""
    return text.replace("$", r"\$")
