"""The tuning constants of `PinnPI`, in one frozen configuration.

Lengths are in units of `ProblemScales.length`, values in units of `Network.output_scale`, and rates
in units of `ProblemScales.characteristic_rate`. ρ is the inverse pseudo-time step. docs/pinn-pi.md
gives the measured effect of each heuristic.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SelectionConfig:
    """When the look-ahead is positive. See `DefaultRun`."""

    min_state_count: int = 4
    min_advection_ratio: float = 3.0
    max_trial_iterations: int = 7  # of collocation, while the error exceeds `slow_error`
    slow_error: float = 3.0  # in tolerances
    min_tolerance: float = 2e-3  # the accuracy that multi-step training reaches in float32


@dataclass(frozen=True)
class NetworkSizeConfig:
    """The network and the batch of collocation. A level is one of its successive sizes."""

    level_count: int = 3
    deep_width: int = 12
    deep_units_per_state: int = 5  # of the first layer, if that exceeds `deep_width`
    deep_growth: float = 1.45  # for each level
    wide_units_per_state: int = 10  # of the first layer, above `max_deep_state_count`
    max_wide_width: int = 1000
    wide_growth: float = 1.2  # for each level
    second_layer_widths: tuple[int, ...] = (0, 16, 48)  # of a wide network, for each level
    max_direct_weight_count: int = 2600  # for a Cholesky solve of the normal equations
    direct_points_per_weight: int = 4
    direct_batch_range: tuple[int, int] = (1024, 8192)
    iterative_points_per_weight: int = 3
    iterative_batch_range: tuple[int, int] = (4096, 2**15)
    max_unfrozen_state_count: int = 8  # with more states, the hidden layers are frozen at first
    max_unfrozen_quadratic_state_count: int = 4  # the same for a quadratic core


@dataclass(frozen=True)
class SamplingConfig:
    """The distribution of the collocation points."""

    pool_size: int = 12_000
    region_fraction: float = 0.4
    boundary_fraction: float = 0.125
    boundary_distance: float = 0.15
    jitter: float = 0.04
    error_quantile: float = 0.98  # at which the priorities of paths are clipped
    max_step_distance: float = 0.2  # at which the priorities of steps are clipped
    initial_segment_count: int = 2
    max_region_stretch: float = 3.0
    exterior_batch_count: int = 4
    escape_segment_count: int = 4
    min_escape_ratio: float = 1.25  # of a path's final remoteness to its initial one
    first_escape_iteration: int = 3


@dataclass(frozen=True)
class GaussNewtonConfig:
    """One step of the least-squares fit."""

    initial_damping: float = 1e-2
    max_damping: float = 1e2
    quadratic_damping: float = 1e-4  # a factor for the quadratic form
    # Each step length of the line search, and the factor on the damping if it is the best.
    line_search: tuple[tuple[float, float], ...] = ((1.0, 0.3), (0.5, 0.5), (0.25, 0.8), (0.1, 2.0))
    rejection_damping_factor: float = 4.0
    conjugate_gradient_step_count: int = 12
    probe_count: int = 2  # random noise directions in the Jacobian
    outlier_threshold: float = 2.0  # in RMS residuals


@dataclass(frozen=True)
class CollocationConfig:
    """Training with a look-ahead of zero."""

    step_count: int = 12  # Gauss-Newton steps between two error estimates
    initial_step_count: int = 6
    step_count_increment: int = 3  # for each iteration
    max_stagnant_iterations: int = 8
    max_stagnant_unfrozen_iterations: int = 2  # of a network that is too large for a direct solve
    max_unfrozen_error: float = 2.0  # the same, in tolerances
    averaging_slack: float = 1.1  # the mean weights may have this multiple of the last residual
    growth_rate_factor: float = 2.5  # the initial λ + ρ, in growth rates
    inverse_step_decay: float = 0.8  # of ρ, for each step
    min_inverse_step_decay: float = 0.7  # of its lower limit, for each iteration
    max_adaptive_inverse_step: float = 1.5  # of the lower limit that follows the residual
    max_absorbing_adaptive_inverse_step: float = 0.4  # the same with absorbing boundaries
    adaptive_inverse_step_factor: float = 10.0  # on the residual over the error
    error_quantile: float = 0.85  # that defines that error
    exploration_diffusion: float = 0.3  # initial, in survival problems
    exploration_damping: float = 4e-3  # the least damping, for an exploration_diffusion of 1
    max_stagnant_exploration_iterations: int = 3  # before the exploration diffusion must decrease
    boundary_penalty: float = 0.35  # of the survival reward, for an exploration_diffusion of 1
    plateau_deficit: float = 0.05  # of the value of survival, over which exploration decays
    large_error: float = 0.1  # an error is large above this and above `large_error_factor`
    large_error_factor: float = 5.0  # in tolerances
    early_restart_factor: float = 3.0  # in large errors: a restart before the run has stagnated
    min_restart_stagnation_count: int = 3
    max_restart_divergence_count: int = 1


@dataclass(frozen=True)
class MultistepConfig:
    """Training with a positive look-ahead."""

    lookahead_steps: float = 60.0
    refinement: float = 0.6  # the inverse step size, relative to that of `value`
    feedback_weight: float = 0.8
    switch_weight: float = 0.5  # In a sliding mode, 1 reflects the adjoint and ½ projects it.
    continuation_probability: float = 0.2  # of a path, after each segment
    priority_fraction: float = 0.5  # of the restarts
    priority_jitter: float = 0.07
    priority_quantile: float = 0.97  # at which the priorities are clipped
    value_bound_margin: float = 0.1
    max_gradient_error: float = 50.0  # the adjoint grows without bound at a separatrix
    value_weight: float = 3.0
    residual_weight: float = 10.0
    gradient_weight: float = 1.0
    actuated_weight: float = 7.0
    huber_threshold: float = 0.04
    learning_rate: float = 8e-3
    learning_rate_decay: float = 0.8  # for each cycle
    betas: tuple[float, float] = (0.9, 0.99)  # of SOAP
    basis_interval: int = 5  # segments between two updates of SOAP's eigenbases
    update_count: int = 16  # for each segment
    batch_size: int = 256
    block_size: int = 40  # segments between two checkpoints
    cycle_blocks: tuple[int, ...] = (4, 8, 12)  # the last length repeats
    gap_margins: tuple[float, ...] = (0.2, 0.4, 0.6, 1.0)  # of the tolerance, for each cycle
    max_stagnant_cycles: int = 5
    deep_widths: tuple[int, ...] = (56, 56, 56, 56)
    width_factor: float = 30.0  # of the two layers for many states, on √(state count)


@dataclass(frozen=True)
class EquilibriumConfig:
    """The correction of the greedy action at the equilibria of a deterministic problem."""

    max_count: int = 48  # a Parameter axis makes a continuum of equilibria
    max_distance: float = 0.25  # from the end of a path to its equilibrium
    min_separation: float = 0.02  # between two initial guesses
    newton_step_count: int = 12


@dataclass(frozen=True)
class RolloutConfig:
    """The length and the step size of rollouts.

    Attributes:
        truncation_factor: on the discounted value below which the rollouts end.
        refinement: the inverse step size.
    """

    max_segment_count: int
    truncation_factor: float = 1.0
    refinement: float = 1.0


@dataclass(frozen=True)
class EstimationConfig:
    """Error estimates."""

    region_start_count: int = 112  # in each batch, with two paths from each
    episode_count: int = 32  # in each batch: paths from the problem's start
    thorough_batch_count: int = 3
    priority_fraction: float = 0.3  # of the region's starts, drawn where the value still changes
    node_count: int = 96  # points on each path where the residual is evaluated
    gain_stride: int = 4  # nodes for each evaluation of the improvement's gain
    quick_rollouts: RolloutConfig = RolloutConfig(12)
    thorough_rollouts: RolloutConfig = RolloutConfig(48, 0.1, 2.0)
    truncation_error: float = 0.3  # of the tolerance, clipped to `truncation_range`
    truncation_range: tuple[float, float] = (1e-4, 3e-3)
    step_error: float = 0.1  # the fraction of an integral that finite time steps may change
    drift_step: float = 0.07  # the largest displacement by the drift in one step
    noise_step: float = 0.2  # the same for the noise
    stiffness_decay: float = 0.8  # of a path's stiffness estimate, for each step
    max_distance: float = 1e9  # from the center, beyond which a path is abandoned
    outlier_threshold: float = 8.0  # in median absolute deviations
    outlier_state_count: int = 16_384
    outlier_width: float = 0.2  # of a residual peak, which noise leaves that much sooner
    outlier_boundary_distance: float = 0.1  # within which outliers are ignored
    rollout_error: float = 0.15  # of the tolerance, for the truncation of the rollout in `value`
    max_value_error: float = 0.6  # of the tolerance, for the gap plus the error of `value`
    max_value_path_count: int = 64


@dataclass(frozen=True)
class TerminationConfig:
    """The decision to stop, and the reported status."""

    margin: float = 0.75  # of the tolerance, since the error is itself an estimate
    resolution: float = 0.15  # of the tolerance: no smaller error is reported
    max_shape_error: float = 0.05  # in a run that ends short of its margin
    progress_ratio: float = 0.85  # an iteration is stagnant unless the error falls by this factor
    divergence_count: int = 4  # stagnant iterations with signs of an infinite value
    max_unbounded_fraction: float = 1e-3  # of the time, for a finite error estimate
    divergent_unbounded_fraction: float = 0.05
    divergent_tail_fraction: float = 0.25  # of the value error
    consistency_factor: float = 1.5  # on the increase of the value that two estimates allow
    unconverged_error_factor: float = 4.0  # on the squared error, which is added to the estimates


@dataclass(frozen=True)
class BoundConfig:
    """The bound of `PinnPI(reliable=True)`."""

    violation_weight: float = 80.0  # of a negative residual, relative to a positive one
    min_inverse_step: float = 3.0  # ρ
    max_round_count: int = 8
    step_count: int = 72  # in a round; the weights of the last quarter are averaged
    target_gap: float = 2.0  # from the value to the bound, in tolerances
    validation_batch_count: int = 12
    resampled_state_count: int = 32
    paths_per_state: int = 32
    violation_quantile: float = 0.1  # of the paths, from which new collocation points are drawn
    violation_state_count: int = 1000  # for each batch


@dataclass(frozen=True)
class SolverConfig:
    max_deep_state_count: int = 10  # with more states, networks are wide and have two layers
    min_float32_tolerance: float = 5e-4  # below it, rollouts and Jacobians use float64
    selection: SelectionConfig = SelectionConfig()
    network_size: NetworkSizeConfig = NetworkSizeConfig()
    sampling: SamplingConfig = SamplingConfig()
    gauss_newton: GaussNewtonConfig = GaussNewtonConfig()
    collocation: CollocationConfig = CollocationConfig()
    multistep: MultistepConfig = MultistepConfig()
    equilibria: EquilibriumConfig = EquilibriumConfig()
    estimation: EstimationConfig = EstimationConfig()
    termination: TerminationConfig = TerminationConfig()
    bound: BoundConfig = BoundConfig()


CONFIG = SolverConfig()
