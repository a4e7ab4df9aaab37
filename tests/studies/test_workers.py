import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import policyiter as pit

pytestmark = pytest.mark.integration

STUDY_SCRIPT = """
import time
import policyiter as pit

def delay_iteration(_):
    time.sleep(0.1)
    return {}

problems = {"forest": pit.problems.forest()}
pit.study(problems, {"Howard": None}, 8, "out", workers=1, watch=delay_iteration)
"""
CLUSTER_SCRIPT = """
from ray._private.node import Node
from ray.cluster_utils import Cluster

# That server queries cloud metadata addresses, even with the dashboard and statistics disabled.
Node.start_api_server = lambda *_, **__: None
cluster = Cluster()
cluster.add_node(num_cpus=2, node_ip_address="127.0.0.1", no_monitor=True)
print(cluster.address, flush=True)
input()
cluster.shutdown()
"""


def create_crashing_callback(marker_path, always=False):
    """A `watch` that kills its worker, by default only on the first call in any worker."""

    def kill_worker(_):
        if always or not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {}

    return kill_worker


def test_a_crashed_worker_is_replaced(tmp_path):
    problems = {fire: pit.problems.forest(fire=fire) for fire in (0.1, 0.5)}
    methods, marker_path = {"Howard": pit.Howard()}, tmp_path / "crashed"
    table = pit.study(problems, methods, 2, watch=create_crashing_callback(marker_path))
    assert set(table["status"]) == {"converged"}
    assert marker_path.exists()
    table = pit.study(problems, methods, 1, watch=create_crashing_callback(marker_path, True))
    assert all("crashed 3 times" in message for message in table["message"])


def test_a_killed_study_leaves_no_worker_and_resumes(tmp_path):
    def list_run_files():
        return list(tmp_path.glob("out/runs/[!.]*"))

    (tmp_path / "script.py").write_text(STUDY_SCRIPT)
    process = subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE)
    while len(list_run_files()) < 2 and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.communicate(timeout=60)  # The pipe closes only when the worker has exited too.
    cached = {path: path.read_bytes() for path in list_run_files()}
    assert 2 <= len(cached) < 8
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert len(list_run_files()) == 8
    assert all(path.read_bytes() == contents for path, contents in cached.items())


@pytest.fixture
def ray_address(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Everything stays on loopback.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER_SCRIPT], **pipes) as head:
        yield next(line.strip() for line in head.stdout if line.startswith("127.0.0.1:"))
        head.stdin.write("stop\n")


def test_ray_gives_the_local_results_despite_a_crashed_worker(ray_address, tmp_path):
    grid = {"cartpole": "CartPole-v1"}, {"DQN": pit.DQN(steps=400)}, 3
    watch = create_crashing_callback(tmp_path / "crashed")
    remote = pit.study(*grid, ray=ray_address, watch=watch)
    assert (tmp_path / "crashed").exists()
    local = pit.study(*grid, workers=1, watch=watch)
    assert set(remote["status"]) == {"finished"}
    assert len(set(remote["expected_return"])) == 3
    np.testing.assert_array_equal(remote["expected_return"], local["expected_return"])
