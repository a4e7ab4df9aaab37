"""The status and the error estimates of a solution."""

from __future__ import annotations

import dataclasses
import html
import json
import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .file_format import ReportKeys
from .types import Metadata

Status = Literal["converged", "finished", "stalled", "diverged", "time_limit"]


def encode_strict_json(fields: object) -> str:
    """`fields` as standard JSON, in which an infinite or NaN number becomes null."""
    return json.dumps(json.loads(json.dumps(fields), parse_constant=lambda _: None), indent=2)


class Estimate(NamedTuple):
    """A mean with an interval around it: 95% confidence if sampled, certain if proved."""

    mean: float
    low: float
    high: float

    @classmethod
    def from_samples(cls, samples: ArrayLike) -> Estimate:
        values = np.asarray(samples, dtype=float)
        mean = float(values.mean())
        margin = 1.96 * float(values.std(ddof=1)) / math.sqrt(values.size)
        return cls(mean, mean - margin, mean + margin)

    def scale_by(self, factor: float) -> Estimate:
        return Estimate(factor * self.mean, *sorted((factor * self.low, factor * self.high)))

    def __str__(self) -> str:
        return f"{self.mean:.6g}  [{self.low:.6g}, {self.high:.6g}]"


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The termination status of a solve, and its error estimates.

    Attributes:
        status: "converged" if both errors meet the tolerance; "finished" if a method without an
            optimality guarantee completed; otherwise the reason for termination.
        value_error: ‖v − V*‖ / ‖V*‖. `None` for agents.
        policy_gap: ‖V* − V^π‖ / ‖V*‖. `None` for agents.
        expected_return: the policy's discounted reward (or cost) from the problem's start.
        evidence: whether the errors are proved bounds or estimates.
        message: the cause of a failure, if any.
        details: further results that are specific to the method.
    """

    status: Status
    value_error: float | None
    policy_gap: float | None
    expected_return: Estimate
    evidence: Literal["proved", "estimated"]
    message: str = ""
    details: dict[str, float | int | str] = dataclasses.field(default_factory=dict)
    method: str = ""
    tolerance: float | None = None
    iterations: int = 0
    seconds: float = 0.0

    def to_dict(self) -> Metadata:
        fields = dict(zip(ReportKeys.FIELDS, dataclasses.astuple(self), strict=True))
        estimate = dict(zip(ReportKeys.ESTIMATE, self.expected_return, strict=True))
        return fields | {ReportKeys.EXPECTED_RETURN: estimate}

    @classmethod
    def from_dict(cls, fields: Metadata) -> Report:
        estimate = (fields[ReportKeys.EXPECTED_RETURN][key] for key in ReportKeys.ESTIMATE)
        fields = fields | {ReportKeys.EXPECTED_RETURN: Estimate(*estimate)}
        return cls(*(fields[key] for key in ReportKeys.FIELDS))

    def to_json(self) -> str:
        return encode_strict_json(self.to_dict())

    def __repr__(self) -> str:
        rows = self._format_rows()
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:<{width}}  {text}" for label, text in rows)

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        rows = (
            f"<tr>{cell('th', html.escape(label))}{cell('td', html.escape(text))}</tr>"
            for label, text in self._format_rows()
        )
        return f"<table>{''.join(rows)}</table>"

    def _format_rows(self) -> list[tuple[str, str]]:
        rows = [("status", f"{self.status}: {self.message}" if self.message else self.status)]
        rows.append(("method", f"{self.method}, {self.iterations} iterations"))
        suffix = "" if self.tolerance is None else f"; tolerance {self.tolerance:g}"
        for label, error in ("value error", self.value_error), ("policy gap", self.policy_gap):
            if error is not None:
                rows.append((label, f"{error:.2e}  ({self.evidence}{suffix})"))
        rows.append(("expected return", str(self.expected_return)))
        for name, detail in self.details.items():
            rows.append(
                (
                    name.replace("_", " "),
                    f"{detail:.6g}" if isinstance(detail, float) else str(detail),
                )
            )
        return [*rows, ("seconds", f"{self.seconds:.3g}")]
