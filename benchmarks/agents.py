"""Agents' returns and lower bounds: python benchmarks/agents.py SEED_COUNT [CASE ...]"""

import sys

import gymnasium
import numpy as np
from common import time_solve
from measure import record_result

import policyiter as pit

# isort: split
import reference_environments  # `common` adds its directory to the import path.

LOSS_PROBABILITIES = {"safe": 0.02, "risky": 0.002}
REWARD_SCALES = {"scale-100": 100.0, "scale-0.01": 0.01}
TERMINATION_PROBABILITY = 0.02
DQN = pit.DQN(keep="last")

PUBLISHED_CASES = {
    f"published-{width}": ("CartPole-v1", pit.DQN.published(hidden=(width, width)))
    for width in (32, 64, 256)
}
KNOWN_VALUE_CASES = {
    "cartpole": ("CartPole-v1", pit.DQN(keep="last", evaluate_every=1000)),
    "noise": (reference_environments.make_perturbed_cartpole(noise=1.0), DQN),
    **{
        case: (reference_environments.make_perturbed_cartpole(reward_scale=scale), DQN)
        for case, scale in REWARD_SCALES.items()
    },
    "ending": (
        reference_environments.make_perturbed_cartpole(
            termination_probability=TERMINATION_PROBABILITY
        ),
        DQN,
    ),
    **{
        case: (
            reference_environments.make_safe_or_risky(probability),
            pit.DQN(keep="last", discount=0.9),
        )
        for case, probability in LOSS_PROBABILITIES.items()
    },
    "lake": ("FrozenLake-v1", DQN),
}
CASES = {
    **PUBLISHED_CASES,
    **KNOWN_VALUE_CASES,
    "acrobot": ("Acrobot-v1", pit.DQN()),
    "pendulum-DDPG": ("Pendulum-v1", pit.DDPG(steps=20_000)),
    "pendulum-TD3": ("Pendulum-v1", pit.TD3(steps=20_000)),
    "pendulum-SAC": ("Pendulum-v1", pit.SAC(steps=20_000)),
    "inverted": ("InvertedPendulum-v5", pit.DDPG(steps=30_000)),
    "hopper": ("Hopper-v5", pit.TD3()),
    "hopper-squared": ("Hopper-v5", pit.TD3(critic=pit.SquaredCritic())),
}


def compute_bound_ratio(case, solution):
    """The mean lower bound over the policy's value, which is exact or from unperturbed episodes."""
    if case in LOSS_PROBABILITIES:
        mean_rewards = 0.5, 1 - 101 * LOSS_PROBABILITIES[case]
        return solution.lower_bound([1.0]) / (10 * mean_rewards[solution.policy([1.0])])
    if case == "lake":
        values, visits = reference_environments.evaluate_frozen_lake_policy(solution)
        return visits @ solution.lower_bound(np.arange(16)) / (visits @ values)
    discount = 0.99 * (1 - TERMINATION_PROBABILITY if case == "ending" else 1)
    vector_env = gymnasium.make_vec("CartPole-v1", 200)
    x, _ = vector_env.reset(seed=10**6)
    bound, is_running, mean_return = solution.lower_bound(x).mean(), np.ones(len(x), bool), 0.0
    for step in range(500):
        mean_return += is_running.mean() * discount**step
        x, _, terminated, _, _ = vector_env.step(solution.policy(x))
        is_running &= ~terminated
    return bound / mean_return / REWARD_SCALES.get(case, 1)


for seed in range(int(sys.argv[1])):
    for case in sys.argv[2:] or CASES:
        solution, seconds = time_solve(*CASES[case], seed=seed)
        history = solution.history
        metrics = {"final": solution.report.details["undiscounted_return"], "seconds": seconds}
        if case in PUBLISHED_CASES:
            metrics["score"] = history["discounted_return"][history["step"] > 90_000].mean()
        if case in KNOWN_VALUE_CASES:
            metrics["bound_ratio"] = float(compute_bound_ratio(case, solution))
        if case == "cartpole":
            metrics["first_500"] = int(history["step"][history["return"] >= 500].min(initial=10**5))
        if case in LOSS_PROBABILITIES:
            metrics["action"] = int(solution.policy([1.0]))
        record_result("agents", case=case, seed=seed, **metrics)
