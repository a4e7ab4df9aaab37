"""The study command."""

from pathlib import Path
from typing import Annotated

import typer

import policyiter as pit

from ..core.errors import ProblemError
from .targets import JsonOption, run_model_file

EXIT_RUN_FAILED = 1
PAPER_OPTIONS = {"pinn-pi": {"quick", "part", "matrices"}, "rpi": {"quick", "part", "width"}}


def study(
    target: Annotated[str, typer.Argument(help="pinn-pi, rpi, or your own study.py.")],
    out: Annotated[
        Path | None, typer.Option(help="The output directory. By default results/study-NAME.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A few short runs of a paper.")] = False,
    seeds: Annotated[int | None, typer.Option(min=1, max=1000, help="The number of seeds.")] = None,
    workers: Annotated[
        int | None, typer.Option(help="The number of processes. By default one for each core.")
    ] = None,
    ray: Annotated[str | None, typer.Option(help="The address of a Ray cluster.")] = None,
    part: Annotated[
        list[str] | None, typer.Option(help="Only this part of a paper. It may be repeated.")
    ] = None,
    width: Annotated[
        list[str] | None, typer.Option(help="For rpi: only this width. It may be repeated.")
    ] = None,
    matrices: Annotated[
        Path | None, typer.Option(help="For pinn-pi: a JSON file with A and B, for lqr20.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Reproduce a paper, or run a file's problems, methods and seeds. Results are cached."""
    from ..core.report import encode_strict_json

    if target not in PAPER_OPTIONS and Path(target).suffix.lower() != ".py":
        raise ProblemError(f"{target!r} is not pinn-pi, rpi or a .py file.")
    for name, value in {"quick": quick, "part": part, "width": width, "matrices": matrices}.items():
        if value and name not in PAPER_OPTIONS.get(target, ()):
            raise ProblemError(f"--{name} does not apply to the study {target}.")
    output_directory = out or Path("results", f"study-{Path(target).stem}{'-quick' * quick}")

    if target in PAPER_OPTIONS:
        from ..studies.papers import pinn_pi, rpi, runner

        parts = tuple(dict.fromkeys(part or ()))
        config = (
            rpi.StudyConfig(seeds, parts, tuple(dict.fromkeys(width or ())), quick)
            if target == "rpi"
            else pinn_pi.StudyConfig(seeds, parts, matrices, quick)
        )
        runs, tables = runner.reproduce_paper(config, output_directory, ray, workers)
    else:
        variables = run_model_file(Path(target), "problems", "methods")
        runs = pit.study(
            variables["problems"],
            variables["methods"],
            seeds or variables.get("seeds", 3),
            output_directory,
            ray,
            workers=workers,
            tolerance=variables.get("tolerance"),
            time_limit=variables.get("time_limit"),
        )
        tables = {"summary": runs.summary()}

    if as_json:
        rows = {name: table.rows() for name, table in {"runs": runs, **tables}.items()}
        typer.echo(encode_strict_json(rows))
    else:
        text = "".join(f"{name}\n{table}\n\n" for name, table in tables.items())
        typer.echo(f"{text}Results are in {output_directory}")
    failed_runs = runs.where(status="failed")
    for (message,), group in failed_runs.groups("message"):
        typer.echo(f"Error: {len(group['seed'])} runs failed: {message}", err=True)
    if len(failed_runs["seed"]):
        raise typer.Exit(EXIT_RUN_FAILED)
