import csv

import numpy as np
import pytest

import policyiter as pit

FORESTS = {"low risk": pit.problems.forest(), "high risk": pit.problems.forest(fire=0.5)}
HOWARD = {"Howard": pit.Howard()}


@pytest.mark.integration
def test_every_run_has_a_row_and_names_remain_text(tmp_path):
    problems = {"=low": FORESTS["low risk"], "$x_{$": FORESTS["high risk"], "invalid": 3}
    methods = {"_default": None, "invalid": pit.ReliablePI(np.ones((5, 2)))}
    table = pit.study(problems, methods, [4, 7], out=tmp_path)

    assert list(table["status"]) == (["converged"] * 2 + ["failed"] * 2) * 2 + ["failed"] * 4
    assert list(table["seed"]) == [4, 7] * 6
    assert "features" in table["message"][2]
    assert "must be a ControlProblem" in table["message"][8]
    assert table["expected_return"][0] == pytest.approx(np.mean([74.6496, 78.1056, 82.1056]))
    assert pit.load(tmp_path / table["file"][0]).value(0) == pytest.approx(74.6496)
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["problem"], rows[2]["expected_return"]) == (12, "'=low", "")
    assert list(table.summary()["counted"]) == [2, 0, 2, 0, 0, 0]
    assert (tmp_path / "returns.png").stat().st_size


def test_an_unconverged_run_is_a_row_with_its_status():
    table = pit.study({"grid": pit.problems.gridworld()}, HOWARD, 1, time_limit=1e-9)
    assert list(table["status"]) == ["time_limit"]
    assert table["policy_gap"][0] > 1e-8


@pytest.mark.integration
def test_only_modified_or_damaged_runs_are_repeated(tmp_path):
    first = pit.study(FORESTS, HOWARD, 2, out=tmp_path, workers=1)
    (tmp_path / first["file"][1]).write_bytes(b"damaged")
    modified = FORESTS | {"high risk": pit.problems.forest(fire=0.9)}
    second = pit.study(modified, HOWARD, 2, out=tmp_path, workers=1)
    assert list(first["seconds"] == second["seconds"]) == [True, False, False, False]
    expected = pit.solve(modified["high risk"]).report.expected_return.mean
    assert second["expected_return"][2] == expected


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"problems": [FORESTS["low risk"]]}, "must be a dict"),
        ({"methods": {"Howard": pit.Howard}}, "must be an object"),
        ({"seeds": [1, 1]}, "nonempty and distinct"),
        ({"seeds": 10**12}, "more than the limit"),
        ({"ray": "local"}, "running cluster"),
    ],
)
def test_invalid_arguments_are_rejected(overrides, expected_message):
    with pytest.raises(pit.ProblemError, match=expected_message):
        pit.study(**{"problems": FORESTS, "methods": HOWARD, "seeds": 1} | overrides)
