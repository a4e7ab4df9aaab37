import functools
import importlib.metadata
import threading

import gymnasium
import numpy as np
import pytest
import reference_problems
from gymnasium.envs.classic_control import CartPoleEnv

import policyiter as pit
from policyiter.studies.cache_keys import compute_digest, compute_problem_digest
from policyiter.studies.jobs import Job, JobSerializer


def create_scalar_lqr(poles):
    return pit.ControlProblem(
        drift=lambda x, a: poles[0] * x + a,
        cost=lambda x, a: x @ x + a @ a,
        discount_rate=1,
        states=pit.Box([-1], [1]),
        actions=reference_problems.UNBOUNDED_ACTION,
    )


def create_power_loss_agent(power):
    class PowerCritic(pit.Critic):
        def loss(self, state, q, target):
            return (abs(q - target) ** power).mean(), state

    return pit.DQN(critic=PowerCritic())


def create_cartpole_factory(gravity):
    def create_environment():
        env = gymnasium.Wrapper(gymnasium.make("CartPole-v1"))
        env.unwrapped.gravity = gravity
        return env

    return create_environment


@pytest.mark.integration
def test_digests_depend_on_contents_only():
    for compute, create in [
        (compute_digest, create_power_loss_agent),
        (compute_digest, lambda n: pit.ReliablePI(np.eye(2000)[:, [0, 1000 + n, 5]])),
        (compute_digest, lambda n: functools.partial(pit.simulate, create_scalar_lqr([n]))),
        (compute_problem_digest, create_cartpole_factory),
        (compute_problem_digest, lambda n: create_scalar_lqr([n])),
    ]:
        assert compute(create(1)) == compute(create(1)) != compute(create(2))


def test_cache_keys_depend_on_the_library_version(monkeypatch):
    job = Job({}, pit.problems.forest(), pit.Howard())
    cache_key = JobSerializer().serialize_job(job).cache_key
    assert JobSerializer().serialize_job(job).cache_key == cache_key
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "99.0")
    assert JobSerializer().serialize_job(job).cache_key != cache_key


@pytest.mark.integration
def test_workers_solve_the_problems_as_they_were_created():
    poles, problems = [0.0], {}
    for poles[0] in 1.0, 2.0:  # Both drifts read a variable that is modified after the first.
        problems[poles[0]] = create_scalar_lqr(poles)
    table = pit.study(problems, {"default": None}, 1, workers=1)
    gains = [pole - 0.5 + np.hypot(pole - 0.5, 1) for pole in problems]
    np.testing.assert_allclose(table["expected_return"], np.divide(gains, 3), rtol=0.01)


@pytest.mark.integration
def test_workers_receive_the_users_gymnasium_registrations():
    gymnasium.register("Short-v0", CartPoleEnv, max_episode_steps=5)
    table = pit.study({"short": "Short-v0"}, {"DQN": pit.DQN(steps=50)}, 1)
    assert table["expected_return"][0] == pytest.approx(sum(0.99**k for k in range(5)))


def test_an_unpicklable_problem_is_a_failed_run():
    problem = create_scalar_lqr({0: 1.0, "lock": threading.Lock()})
    assert "cannot be sent" in pit.study({"locked": problem}, {"default": None}, 1)["message"][0]
