"""Execution of a paper's study, and output of its tables and figures."""

from __future__ import annotations

from pathlib import Path

from ...core.errors import ProblemError
from ...plots.files import write_figures
from ..sweep import run_jobs
from ..table import Table
from . import pinn_pi, pinn_pi_report, rpi, rpi_report


def reproduce_paper(
    config: pinn_pi.StudyConfig | rpi.StudyConfig,
    output_directory: Path,
    ray: str | None = None,
    workers: int | None = None,
) -> tuple[Table, dict[str, Table]]:
    """The table of runs, and the summary tables by name. It writes them all, with the figures."""
    paper, report = (
        (rpi, rpi_report) if isinstance(config, rpi.StudyConfig) else (pinn_pi, pinn_pi_report)
    )
    for part in set(config.parts) - set(paper.PARTS):
        raise ProblemError(f"--part must be one of {', '.join(paper.PARTS)}, but is {part!r}.")
    runs, history = run_jobs(config.create_jobs(), output_directory, ray, workers)
    tables = report.create_tables(history)
    for name, table in tables.items():
        table.to_csv(output_directory / f"{name}.csv")
    write_figures(report.create_figures(history), output_directory)
    return runs, tables
