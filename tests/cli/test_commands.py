import csv
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import run_command, run_json_command

MACHINE_CSV_PATH = Path(__file__).parents[2] / "examples/machine.csv"
MODEL = """
import policyiter as pit

problem = pit.ControlProblem(
    drift=lambda x, a: a,
    cost=lambda x, a: x @ x + a @ a,
    discount_rate=1,
    states=[pit.Interval(-1, 1, name="$x_{$")],
    actions=pit.Box([-2], [2]),
)
"""


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_executable(*arguments, exit_code=0, **environment):
    """Run the installed script in a new process."""
    command = Path(sys.executable).with_name("policyiter"), *map(str, arguments)
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == exit_code, process.stderr
    assert "Traceback" not in process.stderr
    return process


def test_version_is_that_of_the_installed_package():
    expected = f"policyiter {importlib.metadata.version('policyiter')}\n"
    assert run_executable("--version").stdout == expected


def test_help_imports_neither_numpy_nor_jax():
    process = run_executable("--help", PYTHONPROFILEIMPORTTIME="1")
    assert "--version" in process.stdout
    assert "typer" in process.stderr
    assert "numpy" not in process.stderr
    assert "jax" not in process.stderr


@pytest.mark.integration
def test_a_model_is_solved_resumed_evaluated_plotted_and_exported():
    Path("model.py").write_text(MODEL)
    solve = "solve", "model.py", "--out", "out", "--tolerance", 1e-5, "--no-plots"
    # A separate process writes the checkpoint, so its identity must not depend on the process.
    assert "time limit" in run_executable(*solve, "--time-limit", 1e-9, exit_code=1).stderr
    assert Path("out/solution.safetensors").exists()
    assert "--resume" in run_command(*solve, exit_code=2)
    assert run_json_command(*solve, "--resume")["status"] == "converged"
    saved = "out", "--model", "model.py"
    estimate = run_json_command("evaluate", *saved)["expected_return"]
    assert estimate["mean"] == pytest.approx(0.618 / 3, rel=0.1)
    assert len(run_json_command("plot", *saved)["files"]) == 3
    assert run_json_command("export", *saved, "policy.c")["exact"]


def test_a_table_gives_a_policy_and_previous_results_are_not_overwritten():
    for discount in 0.9, 0.5:
        run_command("solve", MACHINE_CSV_PATH, "--discount", discount, "--no-plots")
    with Path("results/machine/policy.csv").open(encoding="utf-8-sig") as file:
        assert [row["action"] for row in csv.DictReader(file)] == ["run", "service", "replace"]
    assert Path("results/machine-2/policy.csv").exists()


@pytest.mark.integration
def test_an_agent_is_trained_and_evaluated():
    output = run_command("solve", "CartPole-v1", "--steps", 500, "--out", "out")
    assert "calibration steps" in output
    assert Path("out/convergence.png").exists()
    assert "measured return" in run_command("evaluate", "out", "--episodes", 8)


@pytest.mark.integration
def test_a_study_file_is_run_and_its_failures_are_reported():
    header = "import policyiter as pit\nproblems = {'forest': pit.problems.forest()}\n"
    study = "study", "study.py", "--workers", 1
    Path("study.py").write_text(header + "methods = {'Howard': None}")
    assert "78.287" in run_command(*study, "--seeds", 2)
    assert "--quick does not apply" in run_command(*study, "--quick", exit_code=2)
    Path("study.py").write_text(header + "methods = {'grid': pit.GridPI()}")
    assert "3 runs failed: GridPI needs a ControlProblem" in run_command(*study, exit_code=1)


def test_bad_input_gives_a_message_and_exit_code_2():
    Path("model.py").write_text(MODEL.replace("a: a,", "a: a if x[0] > 0 else -a,"))
    for arguments, expected in [
        (["model.py"], "model.py, line 4: drift(x, a) uses a Python if"),
        ([MACHINE_CSV_PATH], "--discount"),
        (["pendulm"], "not a built-in"),
        (["forest", "--out", "model.py/out"], "Cannot write"),
    ]:
        assert expected in run_command("solve", *arguments, exit_code=2)
    assert "pendulum" in run_command("list")
