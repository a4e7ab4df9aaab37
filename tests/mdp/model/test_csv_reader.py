import numpy as np
import pytest
from small_mdps import MACHINE_CSV, create_csv_mdp

import policyiter as pit

HEADER = MACHINE_CSV.splitlines(keepends=True)[0]
REPLACE_ROW = "broken,replace,new,1,-2500\n"
STATES = ["new", "worn", "broken"]


def test_values_match_the_linear_system(tmp_path):
    solution = pit.solve(create_csv_mdp(tmp_path, MACHINE_CSV))
    chain = np.array([[0.75, 0.25, 0], [0.9, 0.1, 0], [1, 0, 0]])
    expected = np.linalg.solve(np.eye(3) - 0.9 * chain, [1200.5, -150.25, -2500])
    assert solution.policy(STATES).tolist() == ["run", "service", "replace"]
    np.testing.assert_allclose(solution.value(STATES), expected)


EQUIVALENT_TABLES = {
    "bom_and_crlf": "\ufeff" + MACHINE_CSV.replace("\n", "\r\n"),
    "decimal_comma": MACHINE_CSV.replace(",", ";").replace(".", ","),
    "thousands_point": MACHINE_CSV.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "tabs": MACHINE_CSV.replace(",", "\t"),
    "spaces": MACHINE_CSV.replace(",", " , "),
    "header_case": MACHINE_CSV.replace("state,action,next_state", "State,ACTION,Next State"),
    "blank_rows": MACHINE_CSV.replace("\n", "\n,,,,\n\n"),
    "title": "Maintenance plan\n\n" + MACHINE_CSV,
    "column_order": "\n".join(",".join(line.split(",")[::-1]) for line in MACHINE_CSV.splitlines()),
    "number_formats": (
        MACHINE_CSV.replace("0.75", "75%").replace("0.25,", "1/4,").replace("1200.5", '"1,200.50"')
    ),
    "accounting_negative": MACHINE_CSV.replace("-2500", '"(2,500)"'),
    "duplicate_counted_once": MACHINE_CSV + "worn,run,worn,0.6,700\n",
    "duplicates_summed": MACHINE_CSV.replace(REPLACE_ROW, "broken,replace,new,0.5,-2500\n" * 2),
}


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_equivalent_tables_give_the_same_values(tmp_path, name):
    expected, actual = (
        pit.solve(create_csv_mdp(tmp_path, text)).value(STATES)
        for text in (MACHINE_CSV, EQUIVALENT_TABLES[name])
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_rounded_probabilities_are_normalized(tmp_path):
    rows = "".join(f"{state},go,{next_state},0.33,1\n" for state in "abc" for next_state in "abc")
    assert pit.solve(create_csv_mdp(tmp_path, HEADER + rows)).value("a") == pytest.approx(10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MACHINE_CSV.replace("0.6", "0.5"), r"line 4 \(state 'worn', action 'run'\).*sum to 0.9"),
        (MACHINE_CSV.replace("0.6", "-0.6"), "line 4.*negative"),
        (MACHINE_CSV.replace("-2500", "nan"), "line 8.*not a finite number"),
        (MACHINE_CSV + "worn,run,worn,0.6,701\n", "line 9.*conflicts with line 4"),
        (MACHINE_CSV.replace(REPLACE_ROW, ""), "line 5.*'broken' has no action"),
        (HEADER + 'a,go,a,1,"2,500"', "line 2.*could be 2500 or a decimal"),
        (MACHINE_CSV.replace("0.6", "0,6"), "line 4.*6 fields"),
        (MACHINE_CSV.replace("reward", "cost"), "no column 'reward'"),
        ("", "no column 'state'"),
    ],
)
def test_invalid_table_raises_with_the_line_number(tmp_path, text, message):
    with pytest.raises(pit.ProblemError, match=message):
        create_csv_mdp(tmp_path, text)
