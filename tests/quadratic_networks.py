"""A linear-quadratic problem, and value networks with a given quadratic form."""

import numpy as np
import reference_problems
import scipy.linalg

import policyiter as pit
from policyiter.control.hjb.candidate import Candidate
from policyiter.control.hjb.network import Network

A, B = np.array([[0, 1], [2, -0.3]]), np.array([[0], [1.0]])
INEXACT_COST = np.array([[2, 1.1], [1.1, 0.9]])


def create_linear_problem(noise=0.0, set_point=0.0):
    return pit.ControlProblem(
        drift=lambda x, a: A @ x + B @ a,
        cost=lambda x, a: (x[0] - set_point) ** 2 + x[1] ** 2 + 0.2 * a @ a,
        noise=noise,
        discount_rate=0.5,
        states=pit.Box([-1, -1], [1, 1]),
        actions=reference_problems.UNBOUNDED_ACTION,
    )


def create_quadratic_candidate(problem, cost_matrix):
    """A network with v = −xᵀ·cost_matrix·x in every regime."""
    network = Network(problem.space, False, *np.outer([0, 1], np.ones(problem.dimension)), 1.0)
    weights = network.initialize_weights((4,), np.random.default_rng(0))
    weights.matrices[-2][:, 1:] = -np.tile(cost_matrix, (len(problem.space.regime_generator), 1))
    return Candidate(problem.model, network, weights, 256)


def compute_policy_cost_matrix():
    gain = B.T @ INEXACT_COST / 0.2
    closed_loop = A - B @ gain - 0.25 * np.eye(2)
    return scipy.linalg.solve_continuous_lyapunov(closed_loop.T, -np.eye(2) - 0.2 * gain.T @ gain)
