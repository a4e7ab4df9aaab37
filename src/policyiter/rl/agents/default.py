"""The agent that `solve` uses when it is given no method."""

from ...core.problem import ProblemInput
from ..environments.factory import EnvironmentFactory
from .base import Agent
from .dqn import DQN
from .td3 import TD3


def select_default_method(problem: ProblemInput) -> Agent:
    """`DQN` if the environment `problem` has discrete actions, and `TD3` otherwise."""
    factory = EnvironmentFactory(problem)
    factory.close()
    return DQN() if factory.spaces.has_discrete_actions else TD3()
