"""Small MDPs for tests, and their reference solutions by dense linear algebra."""

from pathlib import Path

import numpy as np

import policyiter as pit

MACHINE_CSV = (Path(__file__).parents[1] / "examples/machine.csv").read_text()


def create_csv_mdp(directory, text):
    path = directory / "table.csv"
    path.write_bytes(text.encode())
    return pit.MDP.from_csv(path, 0.9)


def create_random_mdp(seed, discount=0.9, state_count=6, action_count=3):
    """Each pair has up to three successors, and each action but 0 is forbidden at random."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((state_count * action_count, state_count))
    for row in transitions:
        np.add.at(row, rng.integers(state_count, size=3), rng.dirichlet(np.ones(3)))
    rewards = rng.normal(size=(state_count, action_count)) * 10.0 ** rng.integers(-3, 4)
    rewards[:, 1:][rng.random((state_count, action_count - 1)) < 0.2] = -np.inf
    return pit.MDP(transitions.reshape(state_count, action_count, state_count), rewards, discount)


def compute_policy_values(mdp, policy):
    """V^π = (I − γP_π)⁻¹ r_π, for the action probabilities `policy`."""
    chain = np.einsum("sa,sat->st", policy, mdp.transitions.reshape(*policy.shape, -1))
    rewards = (policy * np.where(policy > 0, mdp.rewards, 0)).sum(1)
    return np.linalg.solve(np.eye(len(chain)) - mdp.discount * chain, rewards)


def compute_howard_iterates(mdp):
    """The action values of each policy in exact policy iteration."""
    actions, iterates = mdp.rewards.argmax(1), []
    while True:
        q = mdp.compute_action_values(compute_policy_values(mdp, np.eye(mdp.n_actions)[actions]))
        iterates.append(q)
        values = q[mdp.states, actions]
        can_improve = q.max(1) > values + 1e-13 * abs(values).max()
        if not can_improve.any():
            return iterates
        actions = np.where(can_improve, q.argmax(1), actions)


def compute_optimal_values(mdp):
    return compute_howard_iterates(mdp)[-1].max(1)
