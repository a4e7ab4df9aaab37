"""Time Howard against QuantEcon and mdpsolver, and ReliablePI: python benchmarks/mdp.py [PART ...]

mdpsolver can take many minutes, so it runs separately: python benchmarks/mdp.py mdpsolver MODEL
"""

import functools
import sys
import tracemalloc

import numpy as np
from common import time_solve
from measure import measure_min_time, record_result

import policyiter as pit

MDP_FACTORIES = {
    "forest": pit.problems.forest,
    "inventory": pit.problems.inventory,
    "garnet": lambda: pit.problems.garnet(200_000, 10, 10, 0.99, seed=41),
    "gridworld": lambda: pit.problems.gridworld(310, slip=0.3, discount=0.999),
}


def compute_values(mdp, tolerance=None):
    return pit.solve(mdp, tolerance=tolerance).value(mdp.states)


def create_quantecon_solvers(mdp, absolute_tolerance):
    """Functions that return the optimal values, by label."""
    import quantecon

    states, actions = np.divmod(np.arange(mdp.rewards.size), mdp.n_actions)
    model = quantecon.markov.DiscreteDP(
        mdp.rewards.ravel(), mdp.transitions, mdp.discount, states, actions
    )

    def solve_model(method, **options):
        return model.solve(method, epsilon=absolute_tolerance, max_iter=10**5, **options).v

    solvers = {
        f"QuantEcon mpi k={sweep_count}": functools.partial(
            solve_model, "mpi", k=sweep_count, v_init=np.zeros(mdp.n_states)
        )
        for sweep_count in (5, 20, 100)
    }
    if mdp.n_states < 1000:
        solvers["QuantEcon pi"] = functools.partial(solve_model, "pi")
    return solvers


def benchmark_mdpsolver(name):
    """The time excludes loading the model from lists."""
    import mdpsolver
    import scipy.sparse

    mdp = MDP_FACTORIES[name]()
    expected = compute_values(mdp, tolerance=1e-10)
    norm = abs(expected).max()
    matrix = scipy.sparse.csr_array(mdp.transitions.copy()).tolil()
    model = mdpsolver.model()
    model.mdp(
        discount=mdp.discount,
        rewards=mdp.rewards.tolist(),
        tranMatProbs=matrix.data.reshape(mdp.rewards.shape).tolist(),
        tranMatColumns=matrix.rows.reshape(mdp.rewards.shape).tolist(),
    )
    seconds, _ = measure_min_time(lambda: model.solve(algorithm="mpi", tolerance=1e-8 * norm), 1)
    error = abs(np.array(model.getValueVector()) - expected).max() / norm
    record_result("mdp", model=name, solver="mdpsolver mpi", seconds=seconds, error=error)


def benchmark_quantecon():
    for name, create_mdp in MDP_FACTORIES.items():
        mdp = create_mdp()
        repeat_count = 2 if mdp.n_states > 1000 else 200
        expected = compute_values(mdp, tolerance=1e-10)
        norm = abs(expected).max()
        timings = {"Howard": measure_min_time(functools.partial(compute_values, mdp), repeat_count)}
        for label, solver in create_quantecon_solvers(mdp, 1e-8 * norm).items():
            timings[label] = measure_min_time(solver, repeat_count)
        for label, (seconds, values) in timings.items():
            error = abs(values - expected).max() / norm
            record_result("mdp", model=name, solver=label, seconds=seconds, error=error)


def benchmark_million_states():
    mdp = pit.problems.garnet(10**6, 10, 10, 0.99)
    arrays = mdp.transitions.data, mdp.transitions.indices, mdp.transitions.indptr, mdp.rewards
    model_bytes = sum(array.nbytes for array in arrays)
    pit.solve(pit.problems.garnet(1000))  # loads the compiled kernels
    tracemalloc.start()
    _, seconds = time_solve(mdp)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    record_result(
        "mdp",
        model="garnet 1,000,000",
        seconds=seconds,
        model_bytes=model_bytes,
        memory_ratio=1 + peak_bytes / model_bytes,
    )


def benchmark_inventory():
    method_factories = {
        "default": pit.ReliablePI,
        "published": functools.partial(pit.ReliablePI, grow=False),
        "conservative": functools.partial(pit.ReliablePI, grow=False, conservative=True),
        "least squares": pit.ApproximatePI,
    }
    for name, create_method in method_factories.items():
        results = []
        for seed in range(5 if name == "conservative" else 20):
            features = np.random.default_rng(seed).uniform(1, 5, (2500, 75))
            solution, seconds = time_solve(pit.problems.inventory(), create_method(features))
            history = solution.history
            results.append((history["true_value"][-1], history["estimate"][-1], seconds))
        true_values, estimates, durations = np.transpose(results)
        record_result(
            "mdp",
            method=name,
            true=true_values.mean(),
            spread=true_values.std(),
            estimate=estimates.mean(),
            seconds=durations.mean(),
        )


def benchmark_large_features():
    mdp = pit.problems.garnet(10_000, 10, 5)
    features = np.random.default_rng(0).uniform(1, 5, (100_000, 100))
    for grow in True, False:
        solution, seconds = time_solve(mdp, pit.ReliablePI(features, grow=grow))
        report = solution.report
        record_result(
            "mdp", grow=grow, seconds=seconds, iterations=report.iterations, gap=report.policy_gap
        )


PARTS = {
    "peers": benchmark_quantecon,
    "million": benchmark_million_states,
    "inventory": benchmark_inventory,
    "features": benchmark_large_features,
}
if sys.argv[1:2] == ["mdpsolver"]:
    benchmark_mdpsolver(sys.argv[2])
else:
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
