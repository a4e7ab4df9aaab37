import jax
import numpy as np
import pytest
from reference_environments import make_inverted_pendulum, make_modified_environment

from policyiter.rl.environments.factory import EnvironmentFactory


@pytest.mark.parametrize(
    "create_environment",
    [
        make_modified_environment("CartPole-v1", gravity=19.6),
        make_modified_environment("Pendulum-v1", m=2.0),
        make_modified_environment("Acrobot-v1", LINK_MASS_2=0.5),
    ],
    ids=["cartpole", "pendulum", "acrobot"],
)
def test_dynamics_match_gymnasium_at_each_step(create_environment):
    env, dynamics = create_environment(), EnvironmentFactory(create_environment).jax_dynamics

    @jax.jit
    def run_step(state, action):
        next_state, reward, terminated = dynamics.step(state, action, None)
        return dynamics.get_observation(next_state), reward, terminated

    env.reset(seed=1)
    env.action_space.seed(1)
    actual, expected = [], []
    for _ in range(600):
        state, action = np.float32(env.unwrapped.state), env.action_space.sample()
        observation, reward, terminated, truncated, _ = env.step(action)
        actual.append(np.hstack(jax.device_get(run_step(state, action))))
        expected.append([*observation, reward, terminated])
        if terminated or truncated:
            env.reset()
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.integration
@pytest.mark.xdist_group("inverted_pendulum_dynamics")  # The cases share compiled code.
@pytest.mark.parametrize("factors", [{}, {"body_mass": [1, 0.5, 2]}], ids=["default", "modified"])
def test_inverted_pendulum_matches_mujoco_including_the_rail_limits(factors):
    create_environment = make_inverted_pendulum(**factors)
    env, rng = create_environment().unwrapped, np.random.default_rng(0)
    states = rng.uniform(-1, 1, (2000, 4)) * [1.02, 0.2, 2, 2]
    actions = rng.uniform(-3.5, 3.5, (2000, 1))
    expected = []
    for state, action in zip(states, actions, strict=True):
        env.set_state(state[:2], state[2:])
        expected.append(np.hstack(env.step(action)[:3]))
    dynamics = EnvironmentFactory(create_environment).jax_dynamics
    actual = run_batched_step(dynamics, states, actions)
    assert (abs(np.array(expected)[:, 0]) > 1).sum() > 20
    np.testing.assert_allclose(np.column_stack(actual), expected, atol=1e-3)


@jax.jit
def run_batched_step(dynamics, states, actions):
    return jax.vmap(dynamics.step, (0, 0, None))(states, actions, None)
