import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import reference_environments

import policyiter as pit

pytestmark = pytest.mark.integration


class ConstantRewardEnv(gymnasium.Env):
    """Observation 0 pays 0 and leads to observation 1, which pays 1. Episodes have two steps."""

    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        is_last = self.step_count == 2
        return 1, float(self.step_count > 1), is_last and self.terminates, is_last, {}


class NanLossCritic(pit.Critic):
    """Counts its updates, and returns NaN after 600."""

    def start(self):
        return 0

    def loss(self, state, q, target):
        return jnp.mean((q - target) ** 2) * jnp.where(state < 600, 1, jnp.nan), state + 1


@pytest.mark.xdist_group("constant_reward")  # The cases share compiled code.
@pytest.mark.parametrize(("terminates", "expected_value"), [(True, 0.5), (False, 1.0)])
def test_time_limits_bootstrap_from_the_final_observation(terminates, expected_value):
    agent = pit.DQN(steps=2000, discount=0.5, hidden=(16,))
    solution = pit.solve(lambda: ConstantRewardEnv(terminates), agent)
    assert solution.value(0) == pytest.approx(expected_value, abs=0.02)
    assert 0.85 * expected_value < solution.lower_bound(0) <= expected_value


def test_training_is_invariant_to_the_reward_scale():
    small, large = (
        pit.solve(
            reference_environments.make_perturbed_cartpole(reward_scale=scale), pit.DQN(steps=1500)
        )
        for scale in (2.0**-7, 2.0**7)
    )
    expected = 2**14 * small.history["critic"][-1]
    np.testing.assert_allclose(large.history["critic"][-1], expected, rtol=1e-5)


def test_diverged_run_keeps_its_best_policy():
    agent = pit.DQN(steps=4000, evaluate_every=500, critic=NanLossCritic())
    solution = pit.solve("CartPole-v1", agent)
    assert solution.report.status == "diverged"
    assert solution.history["step"].tolist() == [500, 1000, 1500]
    assert np.isfinite(solution.value(np.zeros(4)))


def test_agent_trains_on_a_control_problem_and_writes_tensorboard_logs(tmp_path):
    env = pit.as_env(pit.problems.cartpole(), dt=0.02, horizon=4)
    solution = pit.solve(env, pit.DQN(steps=8000, double=True, tensorboard=str(tmp_path)))
    assert solution.report.details["environment"] == "compiled"
    assert solution.report.expected_return.mean > 1
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) > 500
