"""Comparison of HJB solvers: python benchmarks/hjb.py policyiter | torch | deepxde

The first two time a training step of the paper's algorithm: three tanh layers of 100 units, Adam,
and new points with their greedy actions. DeepXDE solves the pendulum's full equation.
"""

import itertools
import os
import sys
import time

import numpy as np
from measure import ROOT, measure_min_time, measure_peak_flops, record_result, track_compile_time

POINT_COUNTS = {2: 64, 5: 256, 20: 256}  # by the number of states, as in the paper
STEP_COUNT = 64


def create_matrices(d):
    return np.random.default_rng(d).uniform(0, 1 / d, (2, d, d)).astype(np.float32)


def record_step(library, d, seconds):
    """The operations are the products of a forward pass with d + 2 streams, and its gradient."""
    operation_count = 6 * POINT_COUNTS[d] * (d + 2) * (d * 100 + 2 * 100 * 100)
    peak_fraction = operation_count / seconds / measure_peak_flops()
    record_result(
        "hjb", library=library, states=d, milliseconds=1e3 * seconds, share_of_peak=peak_fraction
    )


def measure_policyiter():
    import policyiter as pit
    from policyiter.numerics.runtime.precision import use_float64

    track_compile_time()
    for d, point_count in POINT_COUNTS.items():
        recipe = pit.PinnPI.published(STEP_COUNT, point_count, 1e-3)
        run = recipe.prepare(
            pit.problems.lqr(*create_matrices(d)), seed=0, tolerance=None, initial=None
        )
        state, rng = run.create_state(), np.random.default_rng(0)
        arguments = run.create_candidate(state.iterate), state.optimizer, 4 * STEP_COUNT, rng
        with use_float64():
            seconds, _ = measure_min_time(
                lambda run=run, arguments=arguments: run.evaluate_policy(*arguments), 2
            )
        record_step("policyiter", d, seconds / (4 * STEP_COUNT))


def create_torch_trainer(d, point_count):
    import torch

    def create_network():
        sizes = itertools.pairwise((d, 100, 100, 100))
        layers = [part for pair in sizes for part in (torch.nn.Linear(*pair), torch.nn.Tanh())]
        return torch.nn.Sequential(*layers, torch.nn.Linear(100, 1))

    def compute_gradient(values, x, create_graph):
        return torch.autograd.grad(values.sum(), x, create_graph=create_graph)[0]

    A, B = torch.tensor(create_matrices(d))
    policy_network, value_network = create_network().requires_grad_(False), create_network()
    adam = torch.optim.Adam(value_network.parameters(), 1e-3, fused=True)

    def run_steps():
        for _ in range(STEP_COUNT):
            x = (0.2 * torch.rand(point_count, d) - 0.1).requires_grad_()
            action = (compute_gradient(policy_network(x), x, False) @ B / 2).clamp(-1, 1)
            states, value = x.detach(), value_network(x)[:, 0]
            gradient = compute_gradient(value, x, True)
            laplacian = sum(compute_gradient(gradient[:, i], x, True)[:, i] for i in range(d))
            drift_term = (gradient * (states @ A.T + action @ B.T)).sum(1)
            reward = -5 * (states**2).sum(1) - (action**2).sum(1)
            adam.zero_grad()
            loss = ((0.5 * value - 0.005 * laplacian - drift_term - reward) ** 2).mean()
            loss.backward(inputs=list(value_network.parameters()))
            adam.step()

    return run_steps


def measure_torch():
    for d, point_count in POINT_COUNTS.items():
        record_step(
            "PyTorch", d, measure_min_time(create_torch_trainer(d, point_count), 2)[0] / STEP_COUNT
        )


def measure_deepxde():
    """With periodic inputs and Neumann conditions, 5,000 Adam steps and then 2,000 of L-BFGS."""
    start_time = time.perf_counter()
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde
    import torch

    def compute_residual(x, v):
        angle, velocity = x[:, :1], x[:, 1:]
        gradient = [dde.grad.jacobian(v, x, j=j) for j in range(2)]
        laplacian = sum(dde.grad.hessian(v, x, i=j, j=j) for j in range(2))
        action = (1500 * gradient[1]).clamp(-2, 2)
        reward = -(angle**2 + 0.1 * velocity**2 + 0.001 * action**2)
        drift_term = velocity * gradient[0] + (15 * angle.sin() + 3 * action) * gradient[1]
        return reward + drift_term + 0.005 * laplacian - 0.5 * v

    dde.config.set_random_seed(0)
    domain = dde.geometry.Rectangle([-np.pi, -8], [np.pi, 8])
    boundary_condition = dde.icbc.OperatorBC(
        domain,
        lambda x, v, _: dde.grad.jacobian(v, x, j=1),
        lambda x, on_boundary: on_boundary and abs(x[1]) > 7.999,
    )
    network = dde.nn.FNN([3, 48, 48, 48, 1], "tanh", "Glorot normal")
    network.apply_feature_transform(
        lambda x: torch.hstack([x[:, :1].cos(), x[:, :1].sin(), x[:, 1:] / 8])
    )
    network.apply_output_transform(lambda _, v: 5 * v)
    model = dde.Model(
        dde.data.PDE(domain, compute_residual, [boundary_condition], 2000, 200), network
    )
    model.compile("adam", lr=1e-3, verbose=0)
    model.train(iterations=5000, verbose=0)
    dde.optimizers.set_LBFGS_options(maxiter=2000)
    model.compile("L-BFGS", verbose=0)
    model.train(verbose=0)
    seconds = time.perf_counter() - start_time
    reference = np.loadtxt(ROOT / "tests/data/pendulum_value.csv", delimiter=",", skiprows=1)
    errors = model.predict(reference[:, :2])[:, 0] - reference[:, 2]
    relative_error = float(np.linalg.norm(errors) / np.linalg.norm(reference[:, 2]))
    record_result("hjb", library="DeepXDE", case="pendulum", seconds=seconds, error=relative_error)


LIBRARIES = {"policyiter": measure_policyiter, "torch": measure_torch, "deepxde": measure_deepxde}
LIBRARIES[sys.argv[1]]()
