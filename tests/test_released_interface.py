"""Every name in the user documentation of release 0.1.0, used as that documentation does.

Saved solutions replace training, and calls that would train are only bound to their signatures.
"""

import csv
import dataclasses
import inspect
import json
from pathlib import Path

import control
import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import saved_problems
from command_line import run_command, run_json_command
from small_mdps import MACHINE_CSV

import policyiter as pit

FIXTURES = Path(__file__).parent / "data/format1"
FEATURES = np.random.default_rng(0).uniform(1, 5, (6, 3))  # for `forest`
REPORT_FIELDS = "status value_error policy_gap expected_return evidence seconds iterations message"
SOLVE_KEYWORDS = "seed tolerance initial time_limit checkpoint progress watch"
AGENT_KEYWORDS = (
    "steps hidden discount learning_rate batch_size evaluate_every keep critic anneal tensorboard"
)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_csv_header(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return " ".join(next(csv.reader(file)))


@pytest.mark.parametrize(
    ("name", "positional", "keywords"),
    [
        ("solve", "problem method", SOLVE_KEYWORDS),
        ("evaluate", "solution", "episodes"),
        ("load", "path problem", ""),
        ("plot", "solution folder", ""),
        ("export", "solution path", "name dt"),
        ("simulate", "problem policy", "paths horizon dt start seed"),
        ("as_env", "problem", "dt horizon"),
        ("study", "problems methods seeds", "out ray workers tolerance time_limit watch"),
        ("ControlProblem", "", "drift reward noise discount_rate states actions region start"),
        ("ControlProblem", "", "drift cost discount_rate states actions exit_value params"),
        ("ControlProblem", "", "drift cost discount_rate states actions tolerance"),
        ("Box", "low high", ""),
        ("Ball", "radius dim", ""),
        ("Finite", "rows", ""),
        ("Interval", "low high", "ends scale name"),
        ("Angle", "", "name"),
        ("Regime", "values rates", "name"),
        ("Parameter", "low high", "name"),
        ("PinnPI", "", "reliable"),
        ("PinnPI.published", "steps points learning_rate iterations", ""),
        ("GridPI", "", ""),
        ("MDP", "transitions rewards discount", ""),
        ("MDP.from_pairs", "rewards transitions discount states actions", ""),
        ("MDP.from_toolbox", "P R discount", ""),
        ("MDP.from_gymnasium", "env discount", ""),
        ("MDP.from_csv", "path discount", ""),
        ("ReliablePI", "features", "grow conservative"),
        ("ApproximatePI", "features", ""),
        ("DQN", "", f"{AGENT_KEYWORDS} double bursts"),
        ("DDPG", "", f"{AGENT_KEYWORDS} actor_share weight_decay"),
        ("TD3", "", AGENT_KEYWORDS),
        ("SAC", "", AGENT_KEYWORDS),
        ("ReliableCritic.published", "", "q_min"),
        ("Table.summary", "self column by", ""),
        ("Table.to_csv", "self path", ""),
        ("problems.lqr", "A B", ""),
        ("problems.wells", "d", ""),
        ("problems.chain_walk", "", "success"),
    ],
)
def test_documented_parameters(name, positional, keywords):
    """Positional parameters may also be passed by their documented names."""
    function = pit
    for attribute in name.split("."):
        function = getattr(function, attribute)
    arguments = {parameter: parameter for parameter in f"{positional} {keywords}".split()}
    signature = inspect.signature(function)
    bound = signature.bind(*positional.split(), **{key: key for key in keywords.split()})
    assert bound == signature.bind(**arguments)


def test_built_in_problems():
    names = "pendulum cartpole lqr5 lqr10 lqr20 wells inventory chain_walk forest gridworld garnet"
    assert set(names.split()) <= set(run_json_command("list"))
    for name in names.split():
        inspect.signature(getattr(pit.problems, name)).bind()


def test_mdps_reports_and_errors():
    transitions, rewards = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]], [[5, 10], [-1, -np.inf]]
    mdp = pit.MDP(transitions, rewards, discount=0.95)
    solution = pit.solve(mdp, pit.Howard(), checkpoint="checkpoint", watch=lambda _: {"extra": 1})
    assert list(solution.policy([0, 1])) == [0, 0]
    assert solution.lower_bound(0) <= solution.value(0) == pytest.approx(solution.q(0, 0))
    assert list(solution.probabilities(0)) == [1, 0]
    assert "extra" in solution.history

    report = solution.report
    fields = json.loads(report.to_json())
    for name in *REPORT_FIELDS.split(), "details":
        assert name in fields
        assert getattr(report, name) is not None
    assert (report.status, report.evidence) == ("converged", "proved")
    estimate = pit.evaluate(solution, episodes=1000)
    assert estimate.low <= estimate.mean <= estimate.high
    assert list(fields["expected_return"]) == ["mean", "low", "high"]

    solution.save("solution")
    assert pit.solve(mdp, initial=pit.load("solution")).report.iterations == 1
    with pytest.raises(pit.NotConverged) as failure:
        pit.solve(pit.problems.gridworld(), time_limit=1e-9)
    assert failure.value.solution.report.status == "time_limit"
    with pytest.raises(pit.StorageError):
        pit.load("missing")
    with pytest.raises(pit.ProblemError):
        pit.MDP(transitions, rewards, discount=2)


def test_feature_methods():
    for method in (
        pit.ReliablePI(FEATURES),
        pit.ReliablePI(FEATURES, grow=False),
        pit.ApproximatePI(FEATURES),
    ):
        assert {"estimate", "true_value"} <= set(pit.solve(pit.problems.forest(), method).history)


@pytest.mark.integration
def test_control_solutions():
    problem = saved_problems.make_tracking_problem()
    solution = pit.load(FIXTURES / "reliable_network.safetensors", problem)
    assert solution.policy([0.3]).shape == solution.gradient([0.3]).shape == (1,)
    assert solution.value([0.3]).shape == solution.upper_bound([0.3]).shape == ()
    assert callable(solution.sampled(dt=0.02))
    run = pit.simulate(problem, lambda x: -x, paths=2, horizon=1, dt=0.25, start=[0.3], seed=0)
    assert len(run.states) == len(run.actions) == len(run.rewards) == len(run.returns) == 2
    assert isinstance(pit.as_env(problem, dt=0.1, horizon=1), gymnasium.Env)
    assert pit.as_system(solution).ninputs == 1


@pytest.mark.integration
def test_control_problems():
    problem = pit.ControlProblem(
        drift=lambda x, c, p: jnp.array([p["interest"] * x[0] + x[1] - c[0], 0]),
        reward=lambda x, c, p: -1 / c[0],
        discount_rate=0.05,
        states=[
            pit.Interval(-0.15, 2, ends=("confine", "open"), name="assets"),
            pit.Regime([0.1, 0.2], rates=[[0, 1.2], [1.2, 0]], name="income"),
        ],
        actions=pit.Box([0], [jnp.inf]),
        params={"interest": 0.03},
    )
    assert isinstance(problem.replace(params={"interest": 0.02}), pit.ControlProblem)
    pit.Interval(0.5, 3, ends=("reflect", "absorb"), scale="log")
    plant = control.ss([[0, 1], [0, -0.2]], [[0], [1]], np.eye(2), 0)
    linear = pit.from_state_space(plant, Q=[1, 0.1], R=0.1, limits=2, region=2, discount_rate=0.5)
    assert isinstance(linear, pit.ControlProblem)


def test_agents_and_critics():
    class CountingCritic(pit.Critic):
        def start(self):
            return 0

        def loss(self, state, q, target):
            return jnp.mean((q - target) ** 2), state + 1

    assert {"start", "loss"} <= set(vars(pit.Critic))
    built_in = pit.ReliableCritic(), pit.ReliableCritic.published(), pit.SquaredCritic()
    for critic in CountingCritic(), pit.HuberCritic(), *built_in:
        for agent in pit.DQN.published(), pit.DDPG.published(), pit.TD3(), pit.SAC():
            dataclasses.replace(agent, critic=critic, keep="last")

    solution, observation = pit.load(FIXTURES / "td3.safetensors"), [1.0, 0.0, 0.5]
    q = solution.q(observation, solution.policy(observation))
    assert np.isfinite([q, solution.value(observation), solution.lower_bound(observation)]).all()


@pytest.mark.integration
def test_columns_and_details_of_new_runs():
    """Saved files cannot show that the solvers still write these names."""
    solution = pit.solve("CartPole-v1", pit.DQN(steps=50))
    assert {"return", "critic"} <= set(solution.history)
    assert {"environment", "calibration_steps"} <= set(solution.report.details)
    assert solution.report.status == "finished"
    assert solution.report.value_error is solution.report.policy_gap is None


@pytest.mark.integration
def test_studies():
    problems, methods = {"forest": pit.problems.forest()}, {"exact": pit.Howard(), "default": None}
    table = pit.study(problems, methods, seeds=2, out="out", workers=1)
    pit.load("out/" + table.where(method="exact")["file"][0])
    assert len(table.rows()) == len(list(table.groups("method", "seed"))) == 4
    table.summary("seconds", "method").to_csv("seconds.csv")
    assert read_csv_header("out/results.csv") == (
        "problem method seed status expected_return return_low return_high value_error policy_gap "
        "iterations seconds message file"
    )
    assert read_csv_header("out/summary.csv").endswith("runs counted completed mean low high")
    for name in "history.csv", "returns.png", "learning.png", "runs":
        assert Path("out", name).exists()


@pytest.mark.integration
def test_commands_and_their_files():
    Path("table.csv").write_text(MACHINE_CSV)
    report = run_json_command("solve", "table.csv", "--discount", 0.95, "--out", "out")
    assert report == json.loads(Path("out/report.json").read_text())
    assert pit.load("out/solution.safetensors").policy("worn") == "service"
    assert read_csv_header("out/policy.csv") == "state action value"
    assert run_json_command("evaluate", "out")["expected_return"] == report["expected_return"]
    assert run_json_command("plot", "out")["files"]
    solve = "solve", "gridworld", "--out", "out", "--no-plots"
    run_command(*solve, "--time-limit", 1e-9, exit_code=1)
    assert Path("out/earlier.safetensors").exists()
    run_command(*solve, "--resume")


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("solve", "--out --discount --resume --steps --no-plots"),
        ("evaluate", "--model"),
        ("plot", "--model"),
        ("export", "--model"),
        ("study", "--out --ray --quick --seeds --part --matrices --width"),
        ("list", ""),
    ],
)
def test_command_options(command, options):
    assert {"--json", *options.split()} <= set(run_command(command, "--help").split())


@pytest.mark.parametrize(
    ("paper", "parts"),
    [
        ("pinn-pi", "theory, lqr5, lqr10, lqr20, pendulum, cartpole"),
        ("rpi", "mdps, cartpole, inverted"),
    ],
)
def test_paper_parts(paper, parts):
    assert parts in run_command("study", paper, "--part", "unknown", exit_code=2)
