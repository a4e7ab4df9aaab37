"""The policy of an MDP as a CSV file."""

from __future__ import annotations

from ..core.csv_writer import write_csv
from ..core.types import PathLike
from .solution import MDPSolution


def write_policy_csv(solution: MDPSolution, path: PathLike) -> None:
    """Write the columns state, action and value, such that spreadsheets keep labels as text."""
    states = solution.states
    write_csv(
        path,
        {
            "state": map(str, states),
            "action": map(str, solution.policy(states)),
            "value": solution.value(states),
        },
    )
