"""The value network: a quadratic form plus tanh layers, with one output for each regime.

Residuals propagate jets of shape (unit, stream, point). Stream 0 is the value, stream 1 the
generator b·∇ + ½ tr(SSᵀ∇²) applied to it, and the others its derivatives along the columns of S.

The features and their order belong to the file format.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from ...numerics.types import Matrix, Scalar
from ..model.space import StateSpace
from ..model.types import Noise, RegimeValues, State, States, Values

RIDGE_BIASES = np.linspace(-1.1, 1.1, 8)  # of the units along one direction, in lengths
RIDGE_GAIN = 2.0
BOUNDARY_LAYER_WIDTH = 0.02  # the narrowest feature at a boundary, in lengths

Jets: TypeAlias = Float[Array, "unit stream point"]
Layer = TypeVar("Layer")


class Weights(NamedTuple):
    """`matrices` holds the hidden layers, then the quadratic form, then the output layer.

    Column 0 of each matrix is its bias.
    """

    matrices: list[Matrix]
    offset: Scalar

    @property
    def is_shallow(self) -> bool:
        """Whether only the first hidden layer has units."""
        return not any(map(len, self.matrices[1:-2]))


def average_weights(weights: Sequence[Weights]) -> Weights:
    return jax.tree.map(lambda *arrays: np.mean(arrays, axis=0), *weights)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    """v(y) = offset + output_scale · output((y − center) / length)."""

    space: StateSpace = dataclasses.field(metadata={"static": True})
    is_plain_mlp: bool = dataclasses.field(metadata={"static": True})
    """Whether to omit the nonlinear features, the quadratic form and the skip connections."""
    center: State
    length: State
    output_scale: Scalar
    is_residual: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether each hidden layer after the first adds its input to its output."""
    uses_float32: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether the value and its derivatives use float32 layers, which are twice as fast."""

    def initialize_weights(self, widths: tuple[int, ...], rng: np.random.Generator) -> Weights:
        """Random hidden layers and a zero output."""
        feature_count, head_count = len(self._get_feature_axes()), self.space.combination_count
        matrices: list[Matrix] = []
        for input_count, width in zip((feature_count, *widths), widths, strict=False):
            gain = 1.0 if matrices or self.is_plain_mlp else 1.5
            matrix = rng.normal(0, gain / np.sqrt(max(input_count, 1)), (width, 1 + input_count))
            matrix[:, 0] = rng.uniform(-1, 1, width) * gain / 2
            matrices.append(matrix)
        factor_count = 0 if self.is_plain_mlp else head_count * feature_count
        quadratic = np.zeros((factor_count, 1 + feature_count))
        output = np.zeros((head_count, 1 + sum(self._select_output_layers(widths))))
        return Weights([*matrices, quadratic, output], np.float64(0))

    def align_first_layer(self, weights: Weights, directions: Matrix) -> Weights:
        """Align groups of first-layer units with the unit rows of `directions`, as many as fit."""
        first, *others = weights.matrices
        feature_type, axes = self._get_feature_groups()[0]
        if feature_type != "linear":
            return weights
        rows = directions[: len(first) // len(RIDGE_BIASES), axes].repeat(len(RIDGE_BIASES), 0)
        aligned = np.zeros((len(rows), first.shape[1]))
        aligned[:, 0], aligned[:, 1 : 1 + len(axes)] = np.resize(RIDGE_BIASES, len(rows)), rows
        first = np.vstack([RIDGE_GAIN * aligned, first[len(rows) :]])
        return weights._replace(matrices=[first, *others])

    def widen_weights(
        self, weights: Weights, widths: tuple[int, ...], rng: np.random.Generator
    ) -> Weights:
        """The same function with more units. No weight leads from a new unit to the output."""
        *layers, _, output = self.initialize_weights(widths, rng).matrices
        *old_layers, quadratic, old_output = weights.matrices
        output[:, 0] = old_output[:, 0]
        start = old_start = 1
        for layer, old in zip(layers, old_layers, strict=True):
            layer[: len(old)] = np.pad(old, ((0, 0), (0, layer.shape[1] - old.shape[1])))
            output[:, start : start + len(old)] = old_output[:, old_start : old_start + len(old)]
            start, old_start = start + len(layer), old_start + len(old)
        return Weights([*layers, quadratic, output], weights.offset)

    def compute_regime_values(self, weights: Weights, y: States) -> RegimeValues:
        """The values of the states `y` in every combination of regimes."""
        features = self.compute_features(y).astype(jnp.float32 if self.uses_float32 else y.dtype)
        *hidden, quadratic, output = (jnp.asarray(m, features.dtype) for m in weights.matrices)
        layers = [features]
        for matrix in filter(len, hidden):
            self._append_layer(layers, _compute_tanh(matrix[:, 1:] @ layers[-1] + matrix[:, :1]))
        heads, column = output[:, :1], 1
        for layer in self._select_output_layers(layers[1:]):
            heads = heads + output[:, column : column + len(layer)] @ layer
            column += len(layer)
        if quadratic.size:
            factors = quadratic[:, 1:] @ features + quadratic[:, :1]
            heads += (factors.reshape(len(output), *features.shape) * features).sum(1)
        scaled_output = jnp.asarray(self.output_scale, y.dtype) * heads.T
        return jnp.asarray(weights.offset, y.dtype) + scaled_output

    def compute_value(self, weights: Weights, y: States) -> Values:
        return (self.compute_regime_values(weights, y) * self.space.get_combination_mask(y)).sum(1)

    def compute_values_and_gradient(
        self, weights: Weights, y: States
    ) -> tuple[RegimeValues, States]:
        """`compute_regime_values` and ∇v from one forward pass. XLA does not merge two."""
        values, pull_back = jax.vjp(functools.partial(self.compute_regime_values, weights), y)
        return values, pull_back(self.space.get_combination_mask(y))[0]

    def compute_gradient(self, weights: Weights, y: States) -> States:
        return self.compute_values_and_gradient(weights, y)[1]

    def compute_hessian(self, weights: Weights, y: States) -> Float[Array, "batch state state"]:
        def multiply_hessian(direction: State) -> Float[Array, "batch state"]:
            directions = jnp.broadcast_to(direction, y.shape)
            return jax.jvp(lambda y: self.compute_gradient(weights, y), (y,), (directions,))[1]

        return jax.vmap(multiply_hessian, out_axes=1)(jnp.eye(y.shape[1], dtype=y.dtype))

    def compute_features(self, y: States) -> Float[Array, "feature point"]:
        """The network's inputs. Each is a function of one state variable."""
        center, length = (jnp.asarray(a, y.dtype)[:, None] for a in (self.center, self.length))
        groups = []
        for feature_type, axes in self._get_feature_groups():
            coordinates = _select_rows(y.T, axes)
            if feature_type in ("low", "high"):
                is_high = feature_type == "high"
                boundary = self.space.boundaries[int(is_high), axes, None].astype(y.dtype)
                distance = boundary - coordinates if is_high else coordinates - boundary
                groups.append(jnp.log(distance / length[axes] + BOUNDARY_LAYER_WIDTH) / 3)
            elif feature_type in ("sqrt", "inverse_sqrt"):  # of x, on a log axis
                exponent = (coordinates - center[axes]) / (2 if feature_type == "sqrt" else -2)
                # It saturates far away, which leaves the value polynomial in the logarithm.
                exponent -= jax.nn.softplus(4 * (exponent - length[axes] / 2 - 3)) / 4
                groups.append(jnp.expm1(exponent) / jnp.expm1(length[axes] / 2))
            elif feature_type == "linear":
                groups.append((coordinates - center[axes]) / length[axes])
            else:
                groups.append(1.5 * (jnp.cos if feature_type == "cos" else jnp.sin)(coordinates))
        return jnp.concatenate(groups) if groups else jnp.asarray(y.T[:0])

    def compute_feature_jets(self, y: States, drift: States, noise: Noise) -> Jets:
        """For a diagonal noise, stream 2 is the derivative along the feature's own axis."""
        ones = jnp.ones_like(y)
        (value, first), (_, second) = jax.jvp(
            lambda y: jax.jvp(self.compute_features, (y,), (ones,)), (y,), (ones,)
        )
        axes = self._get_feature_axes()
        columns = jnp.atleast_3d(noise).transpose(1, 2, 0)[axes]
        generator = first * drift.T[axes] + second * _sum_streams(columns**2) / 2
        return jnp.concatenate([value[:, None], generator[:, None], first[:, None] * columns], 1)

    def propagate_jets(
        self, matrices: list[Matrix], jets: Jets, perturbations: list[Jets] | None = None
    ) -> tuple[Jets, list[Jets]]:
        """Streams 0 and 1 of each output, and the input jets of each matrix.

        `perturbations` are added to each matrix's product, to differentiate with respect to it.
        """
        inputs: list[Jets] = []

        def apply_next_matrix(*parts: Jets) -> Jets:
            index = len(inputs)
            bias = jnp.zeros((1, *parts[0].shape[1:]), jets.dtype).at[:, 0].set(1)
            inputs.append(jnp.concatenate([bias, *parts]))
            product = jnp.tensordot(jnp.asarray(matrices[index], jets.dtype), inputs[index], 1)
            return product if perturbations is None else product + perturbations[index]

        layers = [jets]
        for _ in matrices[:-2]:
            self._append_layer(layers, _propagate_tanh(apply_next_matrix(layers[-1])))
        factors = apply_next_matrix(jets)
        output = apply_next_matrix(*(jet[:, :2] for jet in self._select_output_layers(layers[1:])))
        if factors.size:
            heads = jnp.split(factors, len(output))
            output += jnp.stack([_multiply_jets(jets, head).sum(0) for head in heads])
        return jnp.asarray(self.output_scale, jets.dtype) * output, inputs

    def propagate_shallow_jets(self, matrices: list[Matrix], jets: Jets) -> Jets:
        """`propagate_jets` for one hidden layer and a diagonal noise: exact, in three streams."""
        first, *_, quadratic, output = (jnp.asarray(m, jets.dtype) for m in matrices)
        axes = self._get_feature_axes()
        left, right = np.nonzero(axes == axes[:, None])
        covariance, streams = jets[left, 2] * jets[right, 2], jets[:, :2]

        def apply_matrix(matrix: Matrix, streams: Jets) -> Jets:
            return jnp.tensordot(matrix[:, 1:], streams, 1).at[:, 0].add(matrix[:, :1])

        variance = (first[:, 1 + left] * first[:, 1 + right]) @ covariance
        heads = apply_matrix(output, _propagate_tanh(apply_matrix(first, streams), variance))
        for head, form in enumerate(jnp.split(quadratic, len(output))):
            product = _multiply_jets(streams, apply_matrix(form, streams)).sum(0)
            heads = heads.at[head].add(product.at[1].add(form[left, 1 + right] @ covariance))
        return jnp.asarray(self.output_scale, jets.dtype) * heads

    def _append_layer(self, layers: list[Array], activation: Array) -> None:
        """`layers` begins with the features, which have no skip connection."""
        has_skip = self.is_residual and len(layers) > 1
        layers.append(activation + layers[-1] if has_skip else activation)

    def _select_output_layers(self, hidden_layers: Sequence[Layer]) -> Sequence[Layer]:
        """The hidden layers that the output layer reads."""
        return hidden_layers[-1:] if self.is_plain_mlp or self.is_residual else hidden_layers

    def _get_feature_groups(self) -> list[tuple[str, Int[np.ndarray, " axis"]]]:
        """Each type of feature, with the axes that have one."""
        space = self.space
        masks = {"linear": ~space.is_regime}
        if not self.is_plain_mlp:
            low, high = space.is_absorbing | space.is_confining  # where boundary layers form
            masks = {"linear": ~space.is_regime & ~space.is_periodic, "low": low, "high": high}
            masks |= {"cos": space.is_periodic, "sin": space.is_periodic}
            masks |= {"sqrt": space.is_log, "inverse_sqrt": space.is_log}
        return [(name, np.flatnonzero(mask)) for name, mask in masks.items() if mask.any()]

    def _get_feature_axes(self) -> Int[np.ndarray, " feature"]:
        return np.array([axis for _, axes in self._get_feature_groups() for axis in axes], int)


def _select_rows(array: Matrix, rows: Int[np.ndarray, " row"]) -> Float[Array, "row column"]:
    """`array[rows]` by slices, whose derivative is far cheaper than a scatter."""
    runs = np.split(rows, 1 + np.flatnonzero(np.diff(rows) != 1))
    return jnp.concatenate([array[run[0] : run[-1] + 1] for run in runs])


def _compute_tanh(x: Array) -> Array:
    # XLA's own tanh is several times slower than this identity in float64.
    return jnp.tanh(x) if x.dtype == jnp.float32 else 2 * jax.nn.sigmoid(2 * x) - 1


def _propagate_tanh(jets: Jets, variance: Float[Array, "unit point"] | None = None) -> Jets:
    """Itô's formula for t = tanh u: 𝓛t = (1 − t²)(𝓛u − t·|Sᵀ∇u|²). `variance` is |Sᵀ∇u|²."""
    value = _compute_tanh(jets[:, :1])
    if jets.shape[1] == 1:
        return value
    derivative = 1 - value**2
    variance = _sum_streams(jets[:, 2:] ** 2) if variance is None else variance
    generator = derivative * (jets[:, 1:2] - value * variance[:, None])
    return jnp.concatenate([value, generator, derivative * jets[:, 2:]], 1)


def _multiply_jets(left: Jets, right: Jets) -> Jets:
    """Streams 0 and 1 of the product: 𝓛(uw) = u𝓛w + w𝓛u + Sᵀ∇u·Sᵀ∇w."""
    if left.shape[1] == 1:
        return left * right
    generator = left[:, 0] * right[:, 1] + left[:, 1] * right[:, 0]
    generator += _sum_streams(left[:, 2:] * right[:, 2:])
    return jnp.stack([left[:, 0] * right[:, 0], generator], 1)


def _sum_streams(jets: Jets) -> Float[Array, "unit point"]:
    """`jets.sum(1)`. XLA vectorizes a few additions better than it does a reduction."""
    return sum(jnp.unstack(jets, axis=1)) if 0 < jets.shape[1] <= 32 else jets.sum(1)  # type: ignore[return-value]
