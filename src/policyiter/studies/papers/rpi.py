"""The experiments of the Reliable Policy Iteration paper."""

from __future__ import annotations

import copy
import dataclasses
import functools
import importlib.util
import logging
from collections.abc import Callable, Iterator
from typing import Any, cast

import gymnasium
import numpy as np

from ... import problems
from ...api import evaluate
from ...core.errors import ProblemError
from ...mdp import MDP, ApproximatePI, ReliablePI
from ...rl import DDPG, DQN, TD3, Agent, AgentSolution, HuberCritic, SquaredCritic
from ..jobs import Job

CARTPOLE, INVERTED_PENDULUM = "CartPole-v1", "InvertedPendulum-v5"
ENVIRONMENT_IDS = {"cartpole": CARTPOLE, "inverted": INVERTED_PENDULUM}
PARTS = "mdps", *ENVIRONMENT_IDS
WIDTHS = {
    CARTPOLE: ("8", "16", "32", "64", "128", "256"),
    INVERTED_PENDULUM: ("32", "64", "128", "256", "512", "400-300"),
}
DEFAULT_WIDTH, UNPERTURBED = "64", "none"
PERTURBATIONS = {
    f"{parameter} × {factor:g}": (parameter, factor)
    for parameter in ("gravity", "cart mass", "pole mass")
    for factor in (0.5, 2)
}
PUBLISHED, DEFAULT = "published loss", "default"
STEP_COUNT, QUICK_STEP_COUNT, EVALUATION_COUNT = 100_000, 3000, 100
LONG_EPISODE_STEPS = 1500  # 0.99 ** 1500 = 3e-7
# Each MDP's constructor, and its number of random features.
MDPS: dict[str, tuple[Callable[[], MDP], int]] = {
    "inventory": (problems.inventory, 75),
    "chain walk": (problems.chain_walk, 90),
}


@dataclasses.dataclass(frozen=True)
class StudyConfig:
    """`widths` is a subset of the paper's. `quick` selects a few short runs of each experiment."""

    seed_count: int | None = None
    parts: tuple[str, ...] = ()
    widths: tuple[str, ...] = ()
    quick: bool = False

    def create_jobs(self) -> list[Job]:
        """Ordered by seed, so that an interrupted study has similar sample sizes everywhere."""
        parts = self.parts or PARTS
        if "inverted" in parts and not importlib.util.find_spec("mujoco"):
            message = f"{INVERTED_PENDULUM} needs the extra policyiter[mujoco]"
            if self.parts:
                raise ProblemError(f"{message}.")
            logging.getLogger("policyiter").warning("%s, so it is skipped.", message)
            parts = PARTS[:-1]
        for width in set(self.widths).difference(*WIDTHS.values()):
            raise ProblemError(f"--width must be one of the paper's, {WIDTHS}, but is {width}.")
        seeds = range(self.seed_count or (2 if self.quick else 10))
        names = [name for part, name in ENVIRONMENT_IDS.items() if part in parts]
        agent_jobs = [job for name in names for job in self._create_agent_jobs(name)]
        jobs = [job for seed in seeds for job in _create_mdp_jobs(seed)] if "mdps" in parts else []
        return jobs + [job._replace(seed=seed) for seed in seeds for job in agent_jobs]

    def _create_agent_jobs(self, name: str) -> Iterator[Job]:
        widths = self.widths or ((DEFAULT_WIDTH,) if self.quick else WIDTHS[name])
        factory = functools.partial(create_environment, name)
        settings = [(width, UNPERTURBED, factory) for width in widths]
        if DEFAULT_WIDTH in widths:
            for change, arguments in list(PERTURBATIONS.items())[: 1 if self.quick else None]:
                settings.append((DEFAULT_WIDTH, change, functools.partial(factory, *arguments)))
        for width, change, problem in settings:
            is_base_setting = (width, change) == (DEFAULT_WIDTH, UNPERTURBED)
            options = {"watch": estimate_long_return} if is_base_setting else {}
            agents = create_agents(name, width, QUICK_STEP_COUNT if self.quick else STEP_COUNT)
            for method_name, agent in agents.items():
                labels = {"problem": name, "method": method_name, "width": width, "change": change}
                yield Job(labels, problem, agent, options=options)


def create_agents(name: str, width: str, step_count: int) -> dict[str, Agent]:
    """The baselines use the published settings. The default uses its own, except for the width."""
    sizes = [int(size) for size in width.split("-")]
    common: dict[str, Any] = {"hidden": (sizes[0], sizes[-1]), "steps": step_count, "keep": "last"}
    common["evaluate_every"] = max(step_count // EVALUATION_COUNT, 250)
    if name == CARTPOLE:
        return {
            PUBLISHED: DQN.published(**common),
            DEFAULT: DQN(**common),
            "DQN": DQN.published(critic=HuberCritic(), **common),
            "DQN, squared loss": DQN.published(critic=SquaredCritic(), **common),
            "Double DQN": DQN.published(critic=HuberCritic(), double=True, **common),
        }
    return {
        PUBLISHED: DDPG.published(**common),
        DEFAULT: DDPG(**common),
        "DDPG": DDPG.published(critic=SquaredCritic(), **common),
        "TD3": TD3(
            critic=SquaredCritic(), batch_size=256, learning_rate=1e-3, anneal=False, **common
        ),
    }


def create_environment(
    name: str, parameter: str = "gravity", factor: float = 1, **options: Any
) -> gymnasium.Env:
    """Gymnasium's environment, with gravity or one body's density multiplied by `factor`."""
    env = gymnasium.make(name, **options)
    physics: Any = env.unwrapped
    if name == CARTPOLE:
        attribute = {"cart mass": "masscart", "pole mass": "masspole"}.get(parameter, parameter)
        setattr(physics, attribute, factor * getattr(physics, attribute))
        physics.total_mass = physics.masspole + physics.masscart
        physics.polemass_length = physics.masspole * physics.length
    elif parameter == "gravity":
        physics.model.opt.gravity *= factor
    else:
        import mujoco

        body = physics.model.body(parameter.split()[0])
        body.mass *= factor
        body.inertia *= factor
        mujoco.mj_setConst(physics.model, physics.data)
    return env


def estimate_long_return(iterate: AgentSolution) -> dict[str, float]:
    """The discounted return without the usual time limit, which is what a critic estimates."""
    extended, factory = copy.copy(iterate), cast(functools.partial, iterate.problem)
    extended.problem = functools.partial(factory, max_episode_steps=LONG_EPISODE_STEPS)
    return {"long_return": evaluate(extended, episodes=16).mean}


def _create_mdp_jobs(seed: int) -> Iterator[Job]:
    for name, (create_mdp, feature_count) in MDPS.items():
        mdp = create_mdp()
        features = np.random.default_rng(seed).uniform(1, 5, (mdp.rewards.size, feature_count))
        methods = {
            "RPI": ReliablePI(features, grow=False),
            "conservative RPI": ReliablePI(features, grow=False, conservative=True),
            "least squares": ApproximatePI(features),
            DEFAULT: ReliablePI(features),
        }
        for method_name, method in methods.items():
            labels = {"problem": name, "method": method_name, "width": "", "change": UNPERTURBED}
            yield Job(labels, mdp, method, seed)
