"""The quick studies from the command line. Every job runs, with smaller sizes."""

import dataclasses

import pytest
from command_line import run_json_command

import policyiter as pit
from policyiter.studies import workers
from policyiter.studies.papers import pinn_pi, rpi

pytestmark = pytest.mark.integration


def shrink_job(job):
    method, options = job.method, {}
    if isinstance(method, pit.ReliablePI) and method.conservative:
        options = {"time_limit": 0.05}
    elif isinstance(method, pit.PinnPI):
        method = pit.PinnPI.published(10, iterations=1) if method.recipe else method
        options = {"tolerance": 0.2}
    elif isinstance(method, pit.DQN | pit.DDPG | pit.TD3 | pit.SAC):
        method = dataclasses.replace(method, steps=40, evaluate_every=20, hidden=(8,), batch_size=8)
    return job._replace(method=method, options=job.options | options)


@pytest.fixture
def run_quick_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for config in pinn_pi.StudyConfig, rpi.StudyConfig:

        def create_small_jobs(self, create_jobs=config.create_jobs):
            return [shrink_job(job) for job in create_jobs(self)]

        monkeypatch.setattr(config, "create_jobs", create_small_jobs)
    return lambda *arguments: run_json_command("study", *arguments, "--quick", "--workers", 1)


def test_the_quick_pinn_pi_study(run_quick_study, tmp_path):
    tables = run_quick_study("pinn-pi")
    scores = {row["method"]: row["mean"] for row in tables["returns"]}
    assert scores["default"] == pytest.approx(-5, abs=0.6)
    assert scores["default"] > max(scores["published"], scores["SAC"])
    assert all(row["policy_over_gradient"] <= 0.5 for row in tables["theory"])
    assert len(list(tmp_path.glob("results/study-pinn-pi-quick/*.png"))) == 3


def test_the_quick_rpi_study(run_quick_study, tmp_path, monkeypatch):
    # Compiling the nine agents takes most of the time.
    monkeypatch.setitem(workers.WORKER_ENVIRONMENT, "JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    arguments = "rpi", "--out", "out", "--seeds", 1
    tables = run_quick_study(*arguments)
    mdps = {(row["problem"], row["method"]): row for row in tables["mdps"]}
    assert mdps["inventory", "default"]["mean"] == pytest.approx(1007.6940962492)
    assert mdps["chain walk", "default"]["mean"] == pytest.approx(2.3973982826)
    assert mdps["inventory", "RPI"]["over"] == mdps["inventory", "RPI"]["falls"] == 0
    assert len(tables["scores"]) == 18
    assert all(1 < row["mean"] <= 100 for row in tables["scores"])
    assert len(list(tmp_path.glob("out/*.png"))) == 5
    assert run_quick_study(*arguments, "--part", "cartpole")["scores"] == tables["scores"][:10]
