import numpy as np
import pytest
import reference_problems
from gymnasium.utils.env_checker import check_env

import policyiter as pit
from policyiter.rl.environments.factory import EnvironmentFactory

pytestmark = pytest.mark.integration


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("create_problem", [pit.problems.pendulum, pit.problems.cartpole])
def test_as_env_passes_the_gymnasium_checker_and_has_jax_dynamics(create_problem):
    env = pit.as_env(create_problem(), dt=0.05, horizon=1)
    check_env(env)
    assert EnvironmentFactory(env).jax_dynamics is not None
    assert env.discount == pytest.approx(np.exp(-0.025))


def test_as_env_rewards_match_simulate():
    problem = reference_problems.create_follower().problem.replace(noise=0.0, start=[1.0])
    env = pit.as_env(problem, dt=0.1, horizon=0.5)
    env.reset(seed=0)
    _, rewards, _, truncated, _ = zip(*(env.step([-0.5]) for _ in range(5)), strict=True)
    costs = pit.simulate(problem, lambda x: -0.5, paths=1, horizon=0.5, dt=0.1).rewards[0]
    np.testing.assert_allclose(rewards, -costs)
    assert list(truncated) == [False] * 4 + [True]
