import os

import psutil
import pytest


def pytest_configure():
    """Pin each pytest-xdist worker to one core, so that their thread pools do not compete."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and psutil.LINUX:
        cores = psutil.Process().cpu_affinity()
        psutil.Process().cpu_affinity([cores[int(worker.removeprefix("gw")) % len(cores)]])


@pytest.fixture(scope="session", autouse=True)
def isolate_compilation_cache(tmp_path_factory):
    """Compiled code is shared within one test run, but not written to the user's cache."""
    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str(base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
