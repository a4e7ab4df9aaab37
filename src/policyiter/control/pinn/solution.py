"""The solution of `PinnPI`: a value network and its greedy policy."""

from __future__ import annotations

import dataclasses
import functools

from ...core.file_format import Forms, NetworkKeys
from ...core.problem import ProblemInput
from ...core.trees import flatten_tree
from ...core.types import Arrays, Metadata, QueryInput, QueryResult
from ...numerics.runtime.compilation import compile_function
from ...numerics.runtime.queries import Query
from ..hjb.equations import select_greedy_actions
from ..hjb.network import Network, Weights
from ..model.model import Model
from ..model.types import Actions, States, Values
from ..problem.problem import ControlProblem
from ..simulation.compilable_policy import StateFunction
from ..solution import ControlSolution, convert_to_user_gradient, validate_solved_problem
from ..verification.rollout_value import ValueRollout, compute_value_correction
from ..verification.rollouts import StepControl

NetworkData = tuple[Model, Network, Weights]


class NetworkSolution(ControlSolution):
    """A value network and its greedy policy.

    Attributes:
        network: the architecture and its input and output scales.
        weights: those of the value.
        bound_weights: if any, those of a function that the policy's value was verified to exceed.
        rollout: the paths along which `value` corrects the network. Other queries use none.
    """

    def __init__(
        self,
        problem: ControlProblem,
        network: Network,
        weights: Weights,
        bound_weights: Weights | None = None,
        rollout: ValueRollout | None = None,
    ) -> None:
        super().__init__(problem)
        self.network, self.weights, self.bound_weights = network, weights, bound_weights
        self.rollout = rollout or ValueRollout()

    def lower_bound(self, x: QueryInput) -> QueryResult:
        """A lower bound on the policy's reward, verified pointwise on `region` by simulation.

        Args:
            x: states of shape `(..., d)`.
        """
        if self.bound_weights is None or self.problem.sign < 0:
            return super().lower_bound(x)
        return self._bound_query(x)

    def upper_bound(self, x: QueryInput) -> QueryResult:
        """An upper bound on the policy's cost, verified pointwise on `region` by simulation.

        Args:
            x: states of shape `(..., d)`.
        """
        if self.bound_weights is None or self.problem.sign > 0:
            return super().upper_bound(x)
        return self._bound_query(x)

    def get_policy_function(self) -> StateFunction:
        return _compute_policy, self._data

    def get_gradient_function(self) -> StateFunction:
        return _compute_gradient, self._data

    def get_direct_value_function(self) -> StateFunction:
        return _compute_value, self._data

    def get_value_function(self) -> StateFunction:
        if not self.rollout.step_count:
            return self.get_direct_value_function()
        control = StepControl.from_scales(self.problem.scales)
        return _compute_rollout_value, (self._data, control, self.rollout)

    def encode_contents(self) -> tuple[Metadata, Arrays]:
        metadata, arrays = self._encode_problem(Forms.NETWORK)
        metadata |= {
            NetworkKeys.IS_PLAIN_MLP: self.network.is_plain_mlp,
            NetworkKeys.IS_RESIDUAL: self.network.is_residual,
            NetworkKeys.MATRIX_COUNT: len(self.weights.matrices),
            NetworkKeys.HAS_BOUND: self.bound_weights is not None,
            NetworkKeys.ROLLOUT_STEP_COUNT: self.rollout.step_count,
            NetworkKeys.ROLLOUT_PATH_COUNT: self.rollout.path_count,
        }
        leaves = {
            NetworkKeys.CENTER: self.network.center,
            NetworkKeys.INPUT_SCALE: self.network.length,
            NetworkKeys.OUTPUT_SCALE: self.network.output_scale,
        }
        for prefix, weights in (
            (NetworkKeys.WEIGHTS, self.weights),
            (NetworkKeys.BOUND_WEIGHTS, self.bound_weights),
        ):
            if weights is not None:
                leaves[NetworkKeys.OFFSET.format(prefix=prefix)] = weights.offset
                for index, matrix in enumerate(weights.matrices):
                    leaves[NetworkKeys.MATRIX.format(prefix=prefix, index=index)] = matrix
        return metadata, arrays | flatten_tree(leaves)

    @classmethod
    def from_contents(
        cls, metadata: Metadata, arrays: Arrays, problem: ProblemInput | None
    ) -> NetworkSolution:
        problem = validate_solved_problem(problem, arrays)

        def read_weights(prefix: str) -> Weights:
            indices = range(metadata[NetworkKeys.MATRIX_COUNT])
            keys = (NetworkKeys.MATRIX.format(prefix=prefix, index=index) for index in indices)
            offset = arrays[NetworkKeys.OFFSET.format(prefix=prefix)]
            return Weights([arrays[key] for key in keys], offset)

        # Format 1 has neither residual layers nor a rollout.
        network = Network(
            problem.space,
            is_plain_mlp=metadata[NetworkKeys.IS_PLAIN_MLP],
            center=arrays[NetworkKeys.CENTER],
            length=arrays[NetworkKeys.INPUT_SCALE],
            output_scale=arrays[NetworkKeys.OUTPUT_SCALE],
            is_residual=metadata.get(NetworkKeys.IS_RESIDUAL, False),
        )
        rollout = ValueRollout(
            metadata.get(NetworkKeys.ROLLOUT_STEP_COUNT, 0),
            metadata.get(NetworkKeys.ROLLOUT_PATH_COUNT, 1),
        )
        bound = read_weights(NetworkKeys.BOUND_WEIGHTS) if metadata[NetworkKeys.HAS_BOUND] else None
        return cls(problem, network, read_weights(NetworkKeys.WEIGHTS), bound, rollout)

    @property
    def _data(self) -> NetworkData:
        return self.problem.model, self.network, self.weights

    @functools.cached_property
    def _bound_query(self) -> Query:
        data = self.problem.model, self.network, self.bound_weights
        return self._create_query((_compute_value, data))


@compile_function
def _compute_policy(data: NetworkData, x: States) -> Actions:
    model, network, weights = data
    y = model.space.project_user_states(x)
    return select_greedy_actions(*data, y, network.compute_gradient(weights, y))


@compile_function
def _compute_value(data: NetworkData, x: States) -> Values:
    model, network, weights = data
    return model.functions.sign * network.compute_value(weights, model.space.project_user_states(x))


@functools.partial(compile_function, serial=True)
def _compute_rollout_value(
    data: tuple[NetworkData, StepControl, ValueRollout], x: States
) -> Values:
    (model, network, weights), control, rollout = data
    y = model.space.project_user_states(x)
    float32_network = dataclasses.replace(network, uses_float32=True)
    correction = compute_value_correction(model, float32_network, weights, control, rollout, y)
    return model.functions.sign * (network.compute_value(weights, y) + correction)


@compile_function
def _compute_gradient(data: NetworkData, x: States) -> States:
    model, network, weights = data
    y = model.space.project_user_states(x)
    return convert_to_user_gradient(model, y, network.compute_gradient(weights, y))
