import gymnasium
import pytest

import policyiter as pit


@pytest.mark.integration
@pytest.mark.xdist_group("pendulum_agents")  # DDPG and TD3 share the compiled evaluation.
@pytest.mark.parametrize("agent_class", [pit.DDPG, pit.TD3, pit.SAC])
def test_agent_swings_up_the_pendulum(agent_class):
    solution = pit.solve("Pendulum-v1", agent_class(steps=12_000))
    assert solution.report.details["undiscounted_return"] > -250
    assert solution.policy([1.0, 0, 0]) in gymnasium.make("Pendulum-v1").action_space
