"""PNG files of figures."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from ..core import registry, storage
from ..core.solution import Solution
from ..core.types import PathLike
from .histories import create_history_figures


def plot(solution: Solution, folder: PathLike) -> list[Path]:
    """Write the solution's figures as PNG files, and return their paths.

    Args:
        solution: any solution. Its history is plotted and, for a control problem, its value, its
            policy and closed-loop paths.
        folder: the output directory. It is created if it does not exist.
    """
    figures = create_history_figures(solution.history)
    if create_figures := registry.get_figure_factory(solution):
        figures |= create_figures(solution)
    return write_figures(figures, folder)


def write_figures(figures: dict[str, Figure], output_directory: PathLike) -> list[Path]:
    """Write each figure to NAME.png, and return the paths."""
    paths = [Path(output_directory, f"{name}.png") for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        with storage.write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=110, pil_kwargs={"compress_level": 2})
    return paths
