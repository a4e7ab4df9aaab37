"""Minibatch Adam on the squared residuals, as in the published recipe."""

from __future__ import annotations

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ....numerics.optimizers import AdamState, compute_adam_step
from ....numerics.runtime.compilation import compile_function
from ....numerics.types import Matrix, NumericArray, Scalar
from ...hjb.equations import LinearEquations, apply_operator
from ...hjb.network import Jets, Network
from ...model.types import Noise

Carry: TypeAlias = tuple[list[Matrix], list[AdamState]]


@compile_function
def run_adam(
    network: Network,
    equations: LinearEquations,
    probes: Noise | None,
    matrices: list[Matrix],
    states: list[AdamState],
    learning_rates: Float[NumericArray, " step"],
) -> tuple[list[Matrix], list[AdamState], Float[NumericArray, " step"]]:
    """One step for each learning rate, each on an equal part of `equations`.

    With `probes`, the gradient uses those noise columns instead of the equations' own, and only
    the residuals use all. Also returns each step's mean absolute residual.
    """
    step_count = len(learning_rates)

    def split_rows(array: NumericArray) -> NumericArray:
        return array.astype(jnp.float32).reshape(step_count, -1, *array.shape[1:])

    def compute_jets(noise: Noise) -> Jets:
        jets = network.compute_feature_jets(equations.y, equations.drift, noise).astype(jnp.float32)
        return jnp.moveaxis(jets.reshape(*jets.shape[:2], step_count, -1), 2, 0)

    def update_weights(
        carry: Carry, inputs: tuple[LinearEquations, Jets, Jets, Scalar]
    ) -> tuple[Carry, Float[NumericArray, ""]]:
        (matrices, states), (batch, jets, probe_jets, learning_rate) = carry, inputs
        operator, pull_back = jax.vjp(
            lambda matrices: apply_operator(network, matrices, batch, probe_jets)[0], matrices
        )
        if probes is not None:
            operator = apply_operator(network, matrices, batch, jets)[0]
        residuals = batch.source + operator
        (gradients,) = pull_back(2 * residuals / len(residuals))
        updates = [
            compute_adam_step(gradient, state, 0.9, 0.999)
            for gradient, state in zip(gradients, states, strict=True)
        ]
        matrices = [
            m - learning_rate * step for m, (step, _) in zip(matrices, updates, strict=True)
        ]
        return (matrices, [state for _, state in updates]), jnp.abs(residuals).mean()

    jets = compute_jets(equations.noise)
    probe_jets = jets if probes is None else compute_jets(probes)
    inputs = jax.tree.map(split_rows, equations), jets, probe_jets, jnp.float32(learning_rates)
    matrices = [matrix.astype(jnp.float32) for matrix in matrices]
    (matrices, states), mean_residuals = jax.lax.scan(update_weights, (matrices, states), inputs)
    return [matrix.astype(float) for matrix in matrices], states, mean_residuals
