"""The commands. Each imports its own dependencies, so that --help is fast."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import policyiter as pit

from ..core.errors import NotConverged, ProblemError, StorageError
from ..core.problem import is_environment
from ..problems.catalog import PROBLEM_DESCRIPTIONS
from . import targets
from .studies import study
from .targets import JsonOption

EXIT_NOT_CONVERGED, EXIT_BAD_INPUT = 1, 2
CHECKPOINT_FILE = "checkpoint.safetensors"
BACKUP_FILE = "earlier.safetensors"  # the solution that an unconverged run replaces

SolutionArgument = Annotated[
    Path, typer.Argument(help="A solution's file, or the output directory of solve.")
]
ModelOption = Annotated[Path | None, typer.Option(help="The model file, unless it is built in.")]
SeedOption = Annotated[int, typer.Option(help="The same seed gives the same result.")]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def print_version(is_requested: bool) -> None:
    if is_requested:
        import importlib.metadata

        typer.echo(f"policyiter {importlib.metadata.version('policyiter')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Policy iteration with error estimates."""


@app.command()
def solve(
    target: Annotated[str, typer.Argument(help="A built-in name, model.py, table.csv or Env-v0.")],
    out: Annotated[
        Path | None, typer.Option(help="The output directory. By default a new one in results.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(targets.METHODS)}.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="For the value error and the policy gap.")
    ] = None,
    discount: Annotated[
        float | None, typer.Option(help="The discount factor of a table or an agent.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="An agent's number of training steps.")] = None,
    tensorboard: Annotated[
        str | None, typer.Option(help="A directory for an agent's logs.")
    ] = None,
    time_limit: Annotated[float | None, typer.Option(help="In seconds.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Resume from the output directory's checkpoint.")
    ] = False,
    plots: Annotated[bool, typer.Option(help="Whether to write figures.")] = True,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Solve a problem, and save the solution, its report and its plots."""
    from ..core.storage import require_writable, write_atomically
    from ..mdp import MDPSolution
    from ..mdp.policy_csv import write_policy_csv

    problem = targets.resolve_problem(target, discount)
    discount = discount if is_environment(problem) else None
    resolved_method = targets.resolve_method(
        method, problem, steps=steps, discount=discount, tensorboard=tensorboard
    )
    output_directory = out or targets.select_output_directory(target, resume)
    require_writable(output_directory)
    checkpoint = output_directory / CHECKPOINT_FILE
    if checkpoint.exists() and not resume:
        raise ProblemError(
            f"{output_directory} contains an unfinished run. Add --resume, or delete {checkpoint}."
        )
    failure = None
    try:
        solution = pit.solve(
            problem,
            resolved_method,
            seed=seed,
            tolerance=tolerance,
            time_limit=time_limit,
            checkpoint=checkpoint,
        )
    except NotConverged as error:
        solution, failure = error.solution, error

    report, solution_path = solution.report, output_directory / targets.SOLUTION_FILE
    if failure and solution_path.exists() and not resume:
        with write_atomically(output_directory / BACKUP_FILE) as temporary_path:
            temporary_path.write_bytes(solution_path.read_bytes())
    solution.save(solution_path)
    with write_atomically(output_directory / "report.json") as temporary_path:
        temporary_path.write_text(report.to_json(), encoding="utf-8")
    if isinstance(solution, MDPSolution):
        write_policy_csv(solution, output_directory / "policy.csv")
    if report.status != "time_limit":
        checkpoint.unlink(missing_ok=True)
    typer.echo(report.to_json() if as_json else f"{report}\nResults are in {output_directory}")
    if plots:
        pit.plot(solution, output_directory)
    if failure:
        typer.echo(f"Error: {failure} It is saved in {output_directory}.", err=True)
        raise typer.Exit(EXIT_NOT_CONVERGED)


@app.command()
def evaluate(
    solution: SolutionArgument,
    model: ModelOption = None,
    paths: Annotated[int, typer.Option("--paths", "--episodes", help="The sample size.")] = 1000,
    dt: Annotated[float | None, typer.Option(help="The sample time of a control policy.")] = None,
    horizon: Annotated[float | None, typer.Option(help="The duration of a control path.")] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Estimate a saved policy's discounted return on new episodes."""
    from ..core.report import encode_strict_json

    loaded = targets.load_solution(solution, model)
    estimate = pit.evaluate(loaded, episodes=paths, dt=dt, horizon=horizon, seed=seed)
    if as_json:
        fields = {"expected_return": estimate._asdict(), "report": loaded.report.to_dict()}
        typer.echo(encode_strict_json(fields))
    else:
        typer.echo(f"measured return  {estimate}\nreported return  {loaded.report.expected_return}")


@app.command()
def plot(
    solution: SolutionArgument,
    model: ModelOption = None,
    out: Annotated[
        Path | None, typer.Option(help="The output directory. By default the solution's.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a saved solution's figures."""
    directory = out or (solution if solution.is_dir() else solution.parent)
    paths = [str(path) for path in pit.plot(targets.load_solution(solution, model), directory)]
    typer.echo(json.dumps({"files": paths}, indent=2) if as_json else "\n".join(paths))


@app.command()
def export(
    solution: SolutionArgument,
    path: Annotated[Path, typer.Argument(help="The file to write: NAME.onnx or NAME.c.")],
    model: ModelOption = None,
    name: Annotated[str, typer.Option(help="The C function's name.")] = "policy",
    dt: Annotated[
        float | None, typer.Option(help="A sample time at which to verify the closed loop.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a saved policy as ONNX or C."""
    result = pit.export(targets.load_solution(solution, model), path, name=name, dt=dt)
    typer.echo(result.to_json() if as_json else str(result))


app.command()(study)


@app.command("list")
def list_problems(as_json: JsonOption = False) -> None:
    """Show the built-in problems."""
    lines = (f"{name:<12}{description}" for name, description in PROBLEM_DESCRIPTIONS.items())
    typer.echo(json.dumps(PROBLEM_DESCRIPTIONS, indent=2) if as_json else "\n".join(lines))


def main() -> None:
    try:
        app(prog_name="policyiter")
    except (ProblemError, StorageError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(EXIT_BAD_INPUT)
