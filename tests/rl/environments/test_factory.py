import gymnasium
import numpy as np
import pytest
import reference_environments
import reference_problems

import policyiter as pit


class ImageEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)


def create_unbounded_action_env():
    return pit.as_env(reference_problems.create_firm().problem, dt=1, horizon=9)


@pytest.mark.parametrize(
    ("problem", "agent", "message"),
    [
        ("Nothing-v0", None, "cannot make"),
        ("Pendulum-v1", pit.DQN(), "does not support the continuous"),
        ("CartPole-v1", pit.SAC(), "does not support the discrete"),
        (ImageEnv, None, "images"),
        pytest.param(
            create_unbounded_action_env, None, "bounded actions", marks=pytest.mark.integration
        ),
        (
            reference_environments.make_perturbed_cartpole(reward_scale=np.nan),
            pit.DQN(steps=100),
            "NaN or infinity in its reward",
        ),
    ],
)
def test_invalid_environment_raises_problem_error(problem, agent, message):
    with pytest.raises(pit.ProblemError, match=message):
        pit.solve(problem, agent)
