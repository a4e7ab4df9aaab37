"""Random control problems whose optimal cost J is chosen first.

J is a quadratic plus three ridge functions. The running cost is chosen so that J solves the HJB
equation. The drift is stable far away, so that cost ≥ εJ − C, and J satisfies the boundary
conditions; J is therefore the optimum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from reference_problems import ReferenceCase, compute_relative_error, vectorize_in_float64

import policyiter as pit


class Traits(NamedTuple):
    states: int
    boundary: str
    saturated: float  # the fraction of the region where some optimal action is on its bound
    misfit: float  # the relative error of the best quadratic fit


def generate_problem(seed):
    rng = np.random.default_rng([seed, 11])
    d = int(rng.choice([1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 8, 10]))
    m = int(rng.integers(1, min(d, 3) + 1))
    boundary = str(rng.choice(["open", "open", "open", "reflect", "absorb"]))
    length = 10 ** rng.uniform(-2, 4) * 10 ** rng.uniform(-1, 1, d)
    center = length * rng.uniform(-2, 2, d)
    value_scale, discount = 10 ** rng.uniform(-3, 6), 10 ** rng.uniform(-2, 1)
    rate = max(discount, 10 ** rng.uniform(-1, 0.5))
    noise = rng.choice([0, 0.05, 0.2, 0.5]) * np.sqrt(rate) * rng.uniform(0.5, 1, d)

    rotation = rng.normal(size=(d, d)) / np.sqrt(d)
    A = (rotation - rotation.T) / 2 - rng.uniform(0.3, 1) * np.eye(d)
    C, B = rng.normal(size=(d, d)) * 1.5 / np.sqrt(d), rng.normal(size=(d, m)) / np.sqrt(d)
    ridges = rng.normal(size=(3, d))
    ridges *= rng.uniform(2.5, 4, (3, 1)) / np.linalg.norm(ridges, axis=1, keepdims=True)
    phases, amplitudes = rng.uniform(-1, 1, 3), rng.uniform(0.5, 1, 3)
    action_cost = rng.uniform(0.5, 2, m)

    def compute_shape(z):
        if boundary == "reflect":
            z = z.at[0].set(jnp.sin(np.pi / 2 * z[0]))
        u = ridges @ z + phases
        ridge_terms = jnp.array([1 - jnp.cos(u[0]), 1 + jnp.tanh(u[1]), jnp.log1p(u[2] ** 2) / 2])
        return z @ z / (2 * d) + amplitudes @ ridge_terms

    def compute_uncontrolled_drift(z):
        return rate * (A @ z + 0.7 * jnp.sin(C @ z))

    def compute_unconstrained_action(z):
        return -(jax.grad(compute_shape)(z) @ B) / (2 * action_cost)

    points = rng.uniform(-1, 1, (2000, d))
    unconstrained_actions = vectorize_in_float64(compute_unconstrained_action)(points)
    limit = (
        np.quantile(abs(unconstrained_actions), 0.6, axis=0)
        if rng.random() < 0.5
        else np.full(m, np.inf)
    )

    def compute_cost(x, a):
        z = (x - center) / length
        gradient = jax.grad(compute_shape)(z)
        optimal_action = jnp.clip(compute_unconstrained_action(z), -limit, limit)
        first_order = (
            gradient @ (compute_uncontrolled_drift(z) + rate * B @ optimal_action)
            + rate * action_cost @ optimal_action**2
        )
        diffusion = noise**2 @ jnp.diag(jax.hessian(compute_shape)(z)) / 2
        return value_scale * (
            discount * compute_shape(z) - first_order - diffusion + rate * action_cost @ a**2
        )

    def compute_value(x):
        return value_scale * compute_shape((x - center) / length)

    problem = pit.ControlProblem(
        drift=lambda x, a: (
            length * (compute_uncontrolled_drift((x - center) / length) + rate * B @ a)
        ),
        cost=compute_cost,
        noise=noise * length,
        discount_rate=discount,
        states=[
            pit.Interval(c - size, c + size, ends="open" if axis else boundary)
            for axis, (c, size) in enumerate(zip(center, length, strict=True))
        ],
        actions=pit.Box(-limit, limit),
        exit_value=compute_value,
    )
    values = vectorize_in_float64(compute_shape)(points)
    affine_features = np.column_stack([points, np.ones(len(points))])
    basis = (affine_features[:, :, None] * affine_features[:, None]).reshape(len(points), -1)
    misfit = compute_relative_error(basis @ np.linalg.lstsq(basis, values)[0], values)
    traits = Traits(d, boundary, float((abs(unconstrained_actions) >= limit).any(1).mean()), misfit)
    return ReferenceCase(problem, vectorize_in_float64(compute_value)), traits
