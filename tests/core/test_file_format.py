import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import saved_problems
from reference_problems import create_follower

import policyiter as pit

FORMAT_1, FORMAT_2 = (Path(__file__).parents[1] / f"data/format{version}" for version in (1, 2))
ANSWERS = json.loads((FORMAT_1 / "answers.json").read_text())


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.integration)
        if name.endswith(("network", "grid"))
        else name
        for name in ANSWERS
    ],
)
def test_solutions_of_format_1_load(name):
    problem = saved_problems.PROBLEMS[name]() if name in saved_problems.PROBLEMS else None
    solution, expected = pit.load(FORMAT_1 / f"{name}.safetensors", problem), ANSWERS[name]
    for query in expected.keys() - {"states", "actions", "report", "columns"}:
        actions = [expected["actions"]] if query == "q" else []
        actual = np.asarray(getattr(solution, query)(expected["states"], *actions))
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected[query], rtol=1e-5)
        else:
            assert actual.tolist() == expected[query]
    assert len(solution.history["seconds"]) == solution.report.iterations
    if "report" in expected:
        assert json.loads(solution.report.to_json()) == expected["report"]
        assert list(solution.history) == expected["columns"]


@pytest.mark.integration
def test_a_study_of_format_1_still_loads_after_a_rerun(tmp_path):
    directory = Path(shutil.copytree(FORMAT_1 / "study", tmp_path / "study"))
    with (directory / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    problems = {"forest": pit.problems.forest(), "chain": pit.problems.chain_walk()}
    table = pit.study(problems, {"exact": pit.Howard()}, seeds=2, out=directory, workers=1)
    expected = [float(row["expected_return"]) for row in rows]
    loaded = [pit.load(directory / row["file"]).report.expected_return.mean for row in rows]
    assert len(rows) == 4
    assert loaded == expected
    np.testing.assert_allclose(table["expected_return"], expected)


@pytest.mark.integration
def test_solutions_of_format_2_load():
    solution = pit.load(FORMAT_2 / "rollout.safetensors")
    expected = json.loads((FORMAT_2 / "answers.json").read_text())["rollout"]
    assert solution.network.is_residual
    assert solution.rollout.step_count > 0
    np.testing.assert_allclose(solution.policy(expected["states"]), expected["policy"], rtol=1e-5)
    np.testing.assert_allclose(solution.value(expected["states"]), expected["value"], rtol=1e-4)


@pytest.mark.integration
@pytest.mark.xdist_group("checkpoints")
def test_loading_requires_the_users_original_problem(tmp_path):
    problem = create_follower().problem
    pit.solve(problem, pit.GridPI()).save(tmp_path / "solution")
    with pytest.raises(pit.ProblemError, match="given again"):
        pit.load(tmp_path / "solution")
    with pytest.raises(pit.ProblemError, match="drift differs"):
        pit.load(tmp_path / "solution", problem.replace(drift=lambda x, u: 1.001 * u))
