"""Detection of Gymnasium environments that have an equivalent in `jax_dynamics`.

An environment is typed as `Any` where this module reads attributes of its concrete class.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from jaxtyping import Float

from ...numerics.runtime.compilation import compile_function
from .control_env import ControlEnv
from .jax_dynamics import Acrobot, CartPole, Dynamics, InvertedPendulum, Pendulum

VALIDATION_STEP_COUNT = 100
_SUPPORTED_WRAPPERS = TimeLimit, OrderEnforcing, PassiveEnvChecker


class _Adapter(NamedTuple):
    """Functions of an unwrapped environment of one class.

    Attributes:
        read_dynamics: returns `None` if the environment has options that the dynamics lack.
        get_state: returns the state in the layout of the dynamics.
        randomize_state: is called before each validation step.
    """

    read_dynamics: Callable[[Any], Dynamics | None]
    get_state: Callable[[Any], Float[np.ndarray, "state"]] = lambda env: env.state
    randomize_state: Callable[[Any], None] = lambda env: None


def find_jax_dynamics(first: gymnasium.Env, second: gymnasium.Env) -> Dynamics | None:
    """The JAX dynamics of two instances of an environment, unless they differ or are modified."""
    env_class = type(first.unwrapped)
    if _is_modified(first) or _is_modified(second) or type(second.unwrapped) is not env_class:
        return None
    import_path = f"{env_class.__module__}.{env_class.__qualname__}"
    adapter = _CONTROL_ENV_ADAPTER if env_class is ControlEnv else _ADAPTERS.get(import_path)
    if adapter is None:
        return None
    try:
        dynamics, other = (adapter.read_dynamics(env.unwrapped) for env in (first, second))
    except AttributeError:  # This version of Gymnasium has renamed an attribute.
        return None
    if dynamics is None or other is None:
        return None
    if not all(map(np.array_equal, jax.tree.leaves(dynamics), jax.tree.leaves(other))):
        return None
    return dynamics if env_class is ControlEnv or _is_equivalent(first, adapter, dynamics) else None


def get_wrappers(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    """The wrappers of `env`, outermost first."""
    return [env, *get_wrappers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def _is_modified(env: gymnasium.Env) -> bool:
    """Whether `env` has an unsupported wrapper, or an instance attribute that hides a method."""
    wrappers = get_wrappers(env)
    return any(type(wrapper) not in _SUPPORTED_WRAPPERS for wrapper in wrappers) or any(
        callable(getattr(type(layer), name, None))
        for layer in (*wrappers, env.unwrapped)
        for name in vars(layer)
    )


def _is_equivalent(env: gymnasium.Env, adapter: _Adapter, dynamics: Dynamics) -> bool:
    """Compare random steps, in case the class has been patched or Gymnasium has changed."""
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(VALIDATION_STEP_COUNT):
        adapter.randomize_state(env.unwrapped)
        state, action = np.float32(adapter.get_state(env.unwrapped)), env.action_space.sample()
        _, reward, terminated, truncated, _ = env.step(action)
        jax_state, jax_reward, jax_terminated = jax.device_get(_run_step(dynamics, state, action))
        difference = jax_state - np.float32(adapter.get_state(env.unwrapped))
        state_error = np.abs(np.sin(difference / 2)).max()  # Angles may differ by 2π.
        is_reward_close = np.isclose(jax_reward, float(reward), rtol=1e-3, atol=1e-4)
        if state_error > 1e-3 or not is_reward_close or jax_terminated != terminated:
            return False
        if terminated or truncated:
            env.reset()
    return True


def _read_cartpole(env: Any) -> Dynamics | None:
    if env.kinematics_integrator != "euler" or env._sutton_barto_reward:
        return None
    dynamics = CartPole(
        gravity=env.gravity,
        pole_mass=env.masspole,
        total_mass=env.total_mass,
        pole_half_length=env.length,
        pole_moment=env.polemass_length,
        force_magnitude=env.force_mag,
        dt=env.tau,
        max_angle=env.theta_threshold_radians,
        max_position=env.x_threshold,
    )
    return jax.tree.map(np.float32, dynamics)


def _read_pendulum(env: Any) -> Dynamics:
    dynamics = Pendulum(
        gravity=env.g,
        mass=env.m,
        length=env.l,
        dt=env.dt,
        max_speed=env.max_speed,
        max_torque=env.max_torque,
    )
    return jax.tree.map(np.float32, dynamics)


def _read_acrobot(env: Any) -> Dynamics | None:
    if env.book_or_nips != "book" or env.torque_noise_max != 0:
        return None
    dynamics = Acrobot(
        dt=env.dt,
        length1=env.LINK_LENGTH_1,
        mass1=env.LINK_MASS_1,
        mass2=env.LINK_MASS_2,
        center_of_mass1=env.LINK_COM_POS_1,
        center_of_mass2=env.LINK_COM_POS_2,
        link_inertia=env.LINK_MOI,
        max_speed1=env.MAX_VEL_1,
        max_speed2=env.MAX_VEL_2,
    )
    return jax.tree.map(np.float32, dynamics)


def _read_inverted_pendulum(env: Any) -> Dynamics | None:
    model = env.model
    is_standard = (model.nbody, model.nq, model.nu) == (3, 2, 1) and not model.geom_contype.any()
    if not is_standard or env.init_qpos.any() or env.init_qvel.any():
        return None
    center_x, _, center_z = model.body_ipos[2]
    dynamics = InvertedPendulum(
        gravity=-model.opt.gravity[2],
        cart_mass=model.body_mass[1],
        pole_mass=model.body_mass[2],
        center_distance=np.hypot(center_x, center_z),
        center_angle=np.arctan2(center_x, center_z),
        pole_inertia=model.body_inertia[2].max(),
        cart_inverse_mass=model.dof_invweight0[0],
        reset_noise_scale=env._reset_noise_scale,
    )
    return jax.tree.map(np.float32, dynamics)


def _randomize_inverted_pendulum(env: Any) -> None:
    """Half of the positions are at a limit of the rail, which random actions never reach."""
    sample = env.np_random.uniform(-1, 1, 4)
    env.set_state(np.clip(sample[:2] * [2, 0.2], -1, 1), sample[2:])


_run_step = compile_function(lambda dynamics, state, action: dynamics.step(state, action, None))

_CONTROL_ENV_ADAPTER = _Adapter(lambda env: env.dynamics)
# The keys are import paths, because MuJoCo is optional and slow to import.
_ADAPTERS = {
    "gymnasium.envs.classic_control.cartpole.CartPoleEnv": _Adapter(_read_cartpole),
    "gymnasium.envs.classic_control.pendulum.PendulumEnv": _Adapter(_read_pendulum),
    "gymnasium.envs.classic_control.acrobot.AcrobotEnv": _Adapter(_read_acrobot),
    "gymnasium.envs.mujoco.inverted_pendulum_v5.InvertedPendulumEnv": _Adapter(
        _read_inverted_pendulum, lambda env: env.state_vector(), _randomize_inverted_pendulum
    ),
}
