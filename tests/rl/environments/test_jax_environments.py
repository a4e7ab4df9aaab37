import gymnasium
import pytest
import reference_environments
from reference_environments import make_inverted_pendulum, make_modified_environment

from policyiter.rl.environments.factory import EnvironmentFactory

MODIFIED_ENVIRONMENTS = {
    "damping": make_inverted_pendulum(dof_damping=1.1),
    "short_rail": make_inverted_pendulum(jnt_range=0.8),
    "long_rail": make_inverted_pendulum(jnt_range=2),
    "limit_impedance": make_inverted_pendulum(jnt_solimp=0.9),
    "frame_skip": lambda: gymnasium.make("InvertedPendulum-v5", frame_skip=1),
    "wrapper": reference_environments.make_perturbed_cartpole(noise=1.0),
    "reward": lambda: gymnasium.make("CartPole-v1", sutton_barto_reward=True),
    "integrator": make_modified_environment("CartPole-v1", kinematics_integrator="semi-implicit"),
    "torque_noise": make_modified_environment("Acrobot-v1", torque_noise_max=0.1),
    "torques": make_modified_environment("Acrobot-v1", AVAIL_TORQUE=[-2.0, 0.0, 2.0]),
    "patched_method": make_modified_environment("Pendulum-v1", reset=lambda **_: None),
}


@pytest.mark.parametrize("name", MODIFIED_ENVIRONMENTS)
def test_modified_environment_has_no_jax_dynamics(name):
    assert EnvironmentFactory(MODIFIED_ENVIRONMENTS[name]).jax_dynamics is None
