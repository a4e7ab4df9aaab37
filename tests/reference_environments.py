"""Environments with known values, shared by the tests and the benchmarks."""

import gymnasium
import numpy as np

import policyiter as pit


class SafeOrRiskyEnv(gymnasium.Env):
    """One state. Action 0 pays 0.5. Action 1 pays 1, or −100 with `loss_probability`."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, loss_probability):
        self.loss_probability = loss_probability

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = 0.5
        if action == 1:
            reward = -100.0 if self.np_random.random() < self.loss_probability else 1.0
        return np.ones(1, np.float32), reward, False, False, {}


class PerturbationWrapper(gymnasium.Wrapper):
    """Scales the rewards, adds Gaussian noise to them, and terminates episodes at random."""

    def __init__(self, env, reward_scale, noise, termination_probability):
        super().__init__(env)
        self.reward_scale, self.noise = reward_scale, noise
        self.termination_probability = termination_probability

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = self.reward_scale * reward + self.noise * self.np_random.normal()
        terminated = terminated or self.np_random.random() < self.termination_probability
        return observation, reward, terminated, truncated, info


def make_safe_or_risky(loss_probability):
    """A function that creates a `SafeOrRiskyEnv` with a time limit."""
    return lambda: gymnasium.wrappers.TimeLimit(SafeOrRiskyEnv(loss_probability), 200)


def make_perturbed_cartpole(*, reward_scale=1.0, noise=0.0, termination_probability=0.0):
    """A function that creates CartPole-v1 in a `PerturbationWrapper`."""
    return lambda: PerturbationWrapper(
        gymnasium.make("CartPole-v1"), reward_scale, noise, termination_probability
    )


def make_modified_environment(environment_id, **attributes):
    """A function that creates a Gymnasium environment and overwrites its `attributes`."""

    def create_environment():
        env = gymnasium.make(environment_id)
        vars(env.unwrapped).update(attributes)
        return env

    return create_environment


def make_inverted_pendulum(**factors):
    """A function that creates InvertedPendulum-v5 and scales its model's arrays by `factors`."""

    def create_environment():
        env = gymnasium.make("InvertedPendulum-v5")
        for name, factor in factors.items():
            getattr(env.unwrapped.model, name)[:] *= factor
        return env

    return create_environment


def evaluate_frozen_lake_policy(solution):
    """The policy's exact value at each state, and the distribution of the states that it visits."""
    mdp = pit.MDP.from_gymnasium("FrozenLake-v1", solution.discount)
    pair_indices = 4 * np.arange(16) + solution.policy(np.arange(16))
    transitions, rewards = mdp.transitions[pair_indices, :16], mdp.rewards.ravel()[pair_indices]
    values = np.linalg.solve(np.eye(16) - mdp.discount * transitions, rewards)
    visits = sum(np.linalg.matrix_power(transitions, step)[0] for step in range(100))
    return values, visits / visits.sum()
