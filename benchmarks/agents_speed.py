"""Training steps per second: python benchmarks/agents_speed.py LIBRARY [CASE ...]

LIBRARY is policyiter, sb3, sbx or rejax. Their requirements conflict, so each may need its own
virtual environment, and this script imports only LIBRARY. All make one update per step, from a
replay buffer of 100,000 transitions. Compilation and evaluation are not timed.
"""

import importlib
import sys
import time
from typing import NamedTuple

from measure import measure_peak_flops, record_result, track_compile_time


class Case(NamedTuple):
    algorithm: str
    environment_id: str
    width: int
    batch_size: int
    is_wrapped: bool = False  # A wrapper prevents policyiter from using its JAX dynamics.


CASES = {
    "dqn": Case("DQN", "CartPole-v1", 64, 64),
    "dqn-gymnasium": Case("DQN", "CartPole-v1", 64, 64, is_wrapped=True),
    "ddpg": Case("DDPG", "Pendulum-v1", 64, 256),
    "sac": Case("SAC", "Pendulum-v1", 64, 256),
    "dqn-256": Case("DQN", "CartPole-v1", 256, 64),
    "sac-256": Case("SAC", "Pendulum-v1", 256, 256),
}
PRODUCTS_PER_UPDATE = {"DQN": 4, "DDPG": 10, "SAC": 16}  # with a hidden layer's matrix
BASELINES_MODULES = {"sb3": "stable_baselines3", "sbx": "sbx"}
BUFFER_SIZE, WARMUP_STEPS = 100_000, 1000


def measure_policyiter(case):
    import gymnasium
    import jax

    import policyiter as pit

    def create_wrapped_environment():
        return gymnasium.Wrapper(gymnasium.make(case.environment_id))

    track_compile_time()
    agent = getattr(pit, case.algorithm)(
        steps=BUFFER_SIZE,
        evaluate_every=BUFFER_SIZE,
        hidden=(case.width, case.width),
        batch_size=case.batch_size,
        critic=pit.SquaredCritic(),
    )
    problem = create_wrapped_environment if case.is_wrapped else case.environment_id
    run = agent.prepare(problem, seed=0, tolerance=None, initial=None)
    state = run.run_step(run.create_state())[0]
    start_step, start_time = state.step, time.perf_counter()
    while time.perf_counter() < start_time + 3 and state.step < BUFFER_SIZE - 4000:
        state = jax.block_until_ready(run.run_step(state)[0])
    return (state.step - start_step) / (time.perf_counter() - start_time)


def measure_baselines(module_name, case):
    model = getattr(importlib.import_module(module_name), case.algorithm)(
        "MlpPolicy",
        case.environment_id,
        policy_kwargs={"net_arch": [case.width, case.width]},
        buffer_size=BUFFER_SIZE,
        learning_starts=WARMUP_STEPS,
        batch_size=case.batch_size,
        train_freq=1,
    )
    model.learn(WARMUP_STEPS + 200)
    step_count, start_time = 2000 if case.width == 64 else 500, time.perf_counter()
    model.learn(step_count, reset_num_timesteps=False)
    return step_count / (time.perf_counter() - start_time)


def measure_rejax(case):
    """The difference between a long and a short run excludes the warm-up."""
    import jax
    import rejax

    settings = {
        "buffer_size": BUFFER_SIZE,
        "fill_buffer": WARMUP_STEPS,
        "batch_size": case.batch_size,
        "num_envs": 1,
    }
    if case.algorithm == "DQN":  # Its width is fixed at 64.
        settings["agent_kwargs"] = {"activation": "relu"}
    else:
        settings["hidden_layer_sizes"] = (case.width, case.width)
    durations, key = [], jax.random.PRNGKey(0)
    for step_count in 2000, 6000:
        agent = getattr(rejax, case.algorithm).create(
            env=case.environment_id, total_timesteps=step_count, eval_freq=step_count, **settings
        )
        train = jax.jit(agent.replace(eval_callback=lambda *_: 0).train).lower(key).compile()
        start_time = time.perf_counter()
        jax.block_until_ready(train(key))
        durations.append(time.perf_counter() - start_time)
    return 4000 / (durations[1] - durations[0])


library = sys.argv[1]
for name in sys.argv[2:] or CASES:
    case = CASES[name]
    if library == "policyiter":
        rate = measure_policyiter(case)
    elif case.is_wrapped or (library == "rejax" and name in ("ddpg", "dqn-256")):
        continue
    elif library == "rejax":
        rate = measure_rejax(case)
    else:
        rate = measure_baselines(BASELINES_MODULES[library], case)
    flops = rate * PRODUCTS_PER_UPDATE[case.algorithm] * 2 * case.batch_size * case.width**2
    metrics = {"steps_a_second": rate, "share_of_peak": flops / measure_peak_flops()}
    record_result("agents_speed", library=library, case=name, **metrics)
