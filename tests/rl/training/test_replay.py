import jax
import numpy as np

from policyiter.rl.environments.factory import EnvironmentFactory
from policyiter.rl.training.replay import ReplayBuffer


def test_lookahead_stops_at_exploration_termination_and_the_newest_transition():
    spaces = EnvironmentFactory("FrozenLake-v1").spaces
    buffer = ReplayBuffer.from_spaces(spaces, 4)
    add_transition = jax.jit(ReplayBuffer.add_transition)
    sample_batch = jax.jit(ReplayBuffer.sample_batch, static_argnames=("spaces", "lookahead"))
    for step, (terminated, extends_return) in enumerate([(0, 0), (0, 1), (1, 1), (0, 0), (0, 1)]):
        x, action = np.array([step]), np.zeros(1)
        buffer = add_transition(buffer, x, action, 10.0**step, terminated, extends_return, x + 1)
    batch = sample_batch(buffer, spaces, np.array([0.9, 0.6, 0.3, 0.0]), 0.5, lookahead=3)
    assert batch.observation.ravel().tolist() == [1, 2, 3, 4]
    assert batch.reward.tolist() == [60, 100, 6000, 10000]
    assert batch.discount.tolist() == [0, 0, 0.25, 0.5]
    assert batch.next_observation.ravel().tolist() == [3, 3, 5, 5]
