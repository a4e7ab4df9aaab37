import csv

from small_mdps import MACHINE_CSV, create_csv_mdp

import policyiter as pit
from policyiter.mdp.policy_csv import write_policy_csv


def test_labels_are_escaped_for_spreadsheets(tmp_path):
    mdp = create_csv_mdp(tmp_path, MACHINE_CSV.replace("worn", "=1+1").replace("broken", "007"))
    write_policy_csv(pit.solve(mdp), tmp_path / "policy.csv")
    with (tmp_path / "policy.csv").open(encoding="utf-8-sig") as file:
        assert [row["state"] for row in csv.DictReader(file)] == ["new", "'=1+1", "'007"]
