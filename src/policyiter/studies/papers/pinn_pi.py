"""The PINN-PI paper's experiments: its algorithm, the default method and SAC, on common paths."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path

from numpy.typing import ArrayLike

from ... import problems
from ...control import ControlProblem, ControlSolution, PinnPI
from ...control.simulation.closed_loop import simulate_returns
from ...control.simulation.user_policy import UserPolicy
from ...core.errors import ProblemError
from ...core.solution import Solution
from ...rl import SAC, SquaredCritic, as_env
from ..jobs import Job
from . import theory

MODEL_FREE = "SAC"
NOISE, HIGH_NOISE = 0.1, 0.5
MAX_ITERATIONS = 12  # of the published algorithm; the paper gives no number
HORIZON = 10.0  # of SAC's episodes
PARTS = "theory", "lqr5", "lqr10", "lqr20", "pendulum", "cartpole"
QUICK_PARTS = "theory", "pendulum"


@dataclasses.dataclass(frozen=True)
class StudyConfig:
    """`matrices_path` is a JSON file with A and B, which replace those of `lqr20`."""

    seed_count: int | None = None
    parts: tuple[str, ...] = ()
    matrices_path: Path | None = None
    quick: bool = False

    def create_jobs(self) -> list[Job]:
        """Ordered by seed, so that an interrupted study has similar sample sizes everywhere."""
        parts = self.parts or (QUICK_PARTS if self.quick else PARTS)
        jobs = list(theory.create_jobs(self.quick)) if "theory" in parts else []
        for name in parts:
            if name != "theory":
                jobs += self._create_comparison_jobs(name, NOISE)
            if name in ("pendulum", "cartpole") and not self.quick:
                jobs += self._create_comparison_jobs(name, HIGH_NOISE)
        seeds = range(self.seed_count or (1 if self.quick else 3))
        return [job._replace(seed=seed) for seed in seeds for job in jobs]

    def _create_comparison_jobs(self, name: str, noise: float) -> Iterator[Job]:
        if name == "lqr20" and self.matrices_path:
            problem = problems.lqr(*_read_matrices(self.matrices_path))
        elif name == "cartpole":
            problem = problems.cartpole(False, noise)
        else:
            problem = getattr(problems, name)(noise=noise)
        continuous_problem = problems.cartpole(True, noise) if name == "cartpole" else problem
        dt = 0.02 if name == "cartpole" else 0.05

        iterations = 3 if self.quick else MAX_ITERATIONS
        if name.startswith("lqr"):
            published = PinnPI.published(200, 256, 1e-4 if name == "lqr5" else 1e-5, iterations)
        else:
            published = PinnPI.published(300 if self.quick else 3000, iterations=iterations)
        step_count, path_count = (4000, 64) if self.quick else (100_000, 1000)
        agent = SAC(
            steps=step_count,
            critic=SquaredCritic(),
            batch_size=256,
            learning_rate=1e-3,
            anneal=False,
            keep="last",
            evaluate_every=step_count // (4 if self.quick else 20),
        )
        env = as_env(continuous_problem, dt=dt, horizon=HORIZON)
        label = name if noise == NOISE else f"{name}, noise {noise}"
        methods = {"published": published, "default": PinnPI(), MODEL_FREE: agent}
        for method_name, method in methods.items():
            scored_problem = continuous_problem if method is agent else problem
            # On the pendulum, a zero-order hold costs a continuous-time policy much of its return.
            use_sampled = (name, method_name) == ("pendulum", "default")
            watch = functools.partial(compute_scores, scored_problem, dt, use_sampled, path_count)
            labels = {"problem": label, "method": method_name}
            yield Job(labels, env if method is agent else problem, method, options={"watch": watch})


def compute_scores(
    problem: ControlProblem, dt: float, use_sampled: bool, path_count: int, iterate: Solution
) -> dict[str, float]:
    """The mean return with sample time `dt`, on the same initial states and noise for all methods.

    With `use_sampled`, "score" is that of `iterate.sampled(dt)`, which compensates for the sample
    time as SAC does, and "greedy_score" is that of the uncompensated policy.
    """

    def compute_mean_return(policy: Solution | UserPolicy) -> float:
        return float(simulate_returns(problem, policy, path_count, dt, None, 0).mean())

    score = compute_mean_return(iterate)
    if use_sampled and isinstance(iterate, ControlSolution):
        return {"score": compute_mean_return(iterate.sampled(dt)), "greedy_score": score}
    return {"score": score}


def _read_matrices(path: Path) -> tuple[ArrayLike, ArrayLike]:
    try:
        matrices = json.loads(path.read_bytes())
        return matrices["A"], matrices["B"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ProblemError(
            f'{path} must be a JSON file with the matrices "A" and "B": {error!r}'
        ) from error
