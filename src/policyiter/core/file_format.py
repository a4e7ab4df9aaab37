"""The keys of saved solutions, as literals. Python names may change; these strings may not.

A key without a comment exists since format 1. The arrays of a solution class are stored under
`CONTENTS`, and its JSON metadata under the same key of the file's metadata.
"""

VERSION = 2
FORMAT_NAME = "policyiter"
SOLUTION_ROLE, CHECKPOINT_ROLE = "solution", "checkpoint"


class HeaderKeys:
    """The safetensors header."""

    FORMAT, VERSION, ROLE, METADATA, CHECKSUM = "format", "version", "role", "facts", "checksum"


class SolutionKeys:
    """Shared by all solutions. `HISTORY` prefixes one array for each name in `COLUMNS`."""

    KIND, REPORT, COLUMNS, CONTENTS, HISTORY = "kind", "report", "columns", "contents", "history"
    FORM = "form"  # in the contents; absent if the kind has one class
    BUILT_IN = "built_in"  # in the contents; see `BuiltInKeys`


class Kinds:
    MDP, CONTROL, AGENT = "mdp", "control", "agent"


class Forms:
    NETWORK, GRID = "NetworkSolution", "GridSolution"


class ReportKeys:
    """`FIELDS` and `ESTIMATE` follow the order of the fields of `Report` and `Estimate`."""

    EXPECTED_RETURN = "expected_return"
    FIELDS = (
        "status",
        "value_error",
        "policy_gap",
        EXPECTED_RETURN,
        "evidence",
        "message",
        "details",
        "method",
        "tolerance",
        "iterations",
        "seconds",
    )
    ESTIMATE = "mean", "low", "high"


class BuiltInKeys:
    """The call that creates a built-in problem. Defaults are not stored, so they may not change."""

    NAME, POSITIONAL_ARGUMENTS, KEYWORD_ARGUMENTS = "name", "positional", "named"


class MDPKeys:
    STATE_LABELS, ACTION_LABELS = "states", "actions"  # metadata
    POLICY, VALUE, ACTION_VALUES = "policy", "value", "q"
    LOWER_BOUND, PROBABILITIES = "lower", "probabilities"  # optional arrays


class ProbeKeys:
    """The arrays under `PREFIX`: a control problem's functions at `STATES` and `ACTIONS`.

    Loading recomputes and compares them, so their formulas and layout belong to the format.
    """

    PREFIX = "probe"
    STATES, ACTIONS = "y", "a"
    STATE_SPACE, DISCOUNT_RATE, SIGN = "states", "discount_rate", "choice of reward or cost"
    ACTION_SET, ACTION_LOW, ACTION_HIGH = "choices", "low", "high"
    DRIFT, VARIANCE, DIFFUSION_INCREMENT = "drift", "variance", "kick"
    REWARD, EXIT_VALUE = "reward", "exit_value"


class NetworkKeys:
    """The order of the network's input features also belongs to the format."""

    IS_PLAIN_MLP, MATRIX_COUNT, HAS_BOUND = "plain", "matrices", "bound"  # metadata
    IS_RESIDUAL = "residual"  # metadata, since format 2
    ROLLOUT_STEP_COUNT, ROLLOUT_PATH_COUNT = "rollout_steps", "rollout_paths"  # likewise
    CENTER, INPUT_SCALE, OUTPUT_SCALE = "network/scales/0", "network/scales/1", "network/scales/2"
    WEIGHTS, BOUND_WEIGHTS = "network/weights", "network/bound"
    MATRIX, OFFSET = "{prefix}/matrices/{index}", "{prefix}/offset"  # for either prefix above


class GridKeys:
    VALUES = "values"
    CENTER, SCALE, ORIGIN, SPACING, SHAPE = "centre", "scale", "first", "step", "size"


class AgentKeys:
    """The layout of the flat actor and critic vectors also belongs to the format."""

    SPACES, HIDDEN_WIDTHS, IS_STOCHASTIC, ACTION_GAP = "spaces", "hidden", "stochastic", "gap"
    DISCOUNT, ENVIRONMENT_ID = "discount", "environment"  # metadata, as the line above
    ACTOR, CRITIC = "brain/actor", "brain/critic"
    OBSERVATION_CENTER, OBSERVATION_SCALE = "brain/scales/centre", "brain/scales/spread"
    VALUE_SCALE = "brain/scales/value"
    BOUND_WEIGHTS, EXAMPLE_OBSERVATIONS = "bound", "examples"


class SpacesKeys:
    """The metadata under `AgentKeys.SPACES`."""

    OBSERVATION_SIZE, OBSERVATION_CATEGORIES, IS_SCALAR = "size", "categories", "scalar"
    ACTION_RANGE, ACTION_LOW, ACTION_HIGH, ACTION_SHAPE = "choices", "low", "high", "action_shape"
