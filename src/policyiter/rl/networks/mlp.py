"""Multilayer perceptrons and Adam on flat weight vectors, so that an update is a few kernels."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ...numerics.types import NumericArray
from ..types import FlatWeights, Inputs, Scalar

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # of Adam

Layers: TypeAlias = list[tuple[Float[NumericArray, "input output"], Float[NumericArray, "output"]]]
"""The matrix and the bias of each layer."""

LayerTree = TypeVar("LayerTree", Layers, list[Layers])
Auxiliary = TypeVar("Auxiliary")


@dataclasses.dataclass(frozen=True)
class MLP:
    """A ReLU network with a linear output layer.

    The flat weights hold each layer's matrix in C order, and then its bias. That layout is part of
    the file format.

    Attributes:
        layer_sizes: the widths, from the input to the output.
    """

    layer_sizes: tuple[int, ...]

    @property
    def weight_count(self) -> int:
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in self._matrix_shapes)

    @property
    def _matrix_shapes(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self.layer_sizes))

    def initialize_weights(
        self, rng: np.random.Generator, output_scale: float = 1.0
    ) -> Float[np.ndarray, "weight"]:
        """Uniform on ±1/√fan_in. The output layer is multiplied by `output_scale`."""
        *hidden_layers, output_layer = (
            rng.uniform(-1, 1, (fan_in + 1) * fan_out) / np.sqrt(fan_in)
            for fan_in, fan_out in self._matrix_shapes
        )
        return np.concatenate([*hidden_layers, output_scale * output_layer], dtype=np.float32)

    def unflatten_weights(self, weights: FlatWeights) -> Layers:
        layers: Layers = []
        start = 0
        for fan_in, fan_out in self._matrix_shapes:
            bias_start = start + fan_in * fan_out
            matrix = weights[start:bias_start].reshape(fan_in, fan_out)
            start = bias_start + fan_out
            layers.append((matrix, weights[bias_start:start]))
        return layers

    def __call__(self, weights: FlatWeights, x: Inputs) -> Float[Array, "*batch output"]:
        return apply_layers(self.unflatten_weights(weights), x)


def apply_hidden_layers(layers: Layers, x: Inputs) -> Float[NumericArray, "*batch hidden"]:
    for matrix, bias in layers[:-1]:
        x = jax.nn.relu(x @ matrix + bias)
    return x


def apply_layers(layers: Layers, x: Inputs) -> Float[Array, "*batch output"]:
    matrix, bias = layers[-1]
    return jnp.matmul(apply_hidden_layers(layers, x), matrix) + bias


def compute_flat_gradient(
    loss: Callable[[LayerTree], tuple[Float[Array, ""], Auxiliary]], layers: LayerTree
) -> tuple[Float[Array, "weight"], Auxiliary]:
    """The gradient of `loss` in the layout of flat weights, and the auxiliary result of `loss`."""
    gradient, auxiliary = jax.grad(loss, has_aux=True)(layers)
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)]), auxiliary


class NetworkState(NamedTuple):
    """The online weights, the target network's weights, and Adam's moment estimates."""

    weights: FlatWeights
    target_weights: FlatWeights
    first_moment: FlatWeights
    second_moment: FlatWeights

    @classmethod
    def from_weights(cls, weights: FlatWeights) -> NetworkState:
        return cls(weights, weights.copy(), np.zeros_like(weights), np.zeros_like(weights))

    def apply_gradient(
        self, gradient: FlatWeights, learning_rate: Scalar, step_number: Scalar, polyak_rate: float
    ) -> NetworkState:
        """An Adam step, then Polyak averaging. With t = `step_number` ≥ 1 and τ = `polyak_rate`:

        θ ← θ − learning_rate · √(1 − β₂ᵗ) / (1 − β₁ᵗ) · m / (√v + ε)
        θ_target ← θ_target + τ (θ − θ_target)
        """
        m = self.first_moment + (1 - BETA1) * (gradient - self.first_moment)
        v = self.second_moment + (1 - BETA2) * (gradient**2 - self.second_moment)
        bias_correction = jnp.sqrt(1 - BETA2**step_number) / (1 - BETA1**step_number)
        weights = self.weights - learning_rate * bias_correction * m / (jnp.sqrt(v) + EPSILON)
        target_weights = self.target_weights + polyak_rate * (weights - self.target_weights)
        return NetworkState(weights, target_weights, m, v)
