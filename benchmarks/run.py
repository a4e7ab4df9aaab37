"""Run each speed benchmark in its own process: make bench, or run.py [SCRIPT ...]

The compilation cache starts empty, so each first solve compiles. Rows go to results/*.jsonl.
"""

import os
import subprocess
import sys
import tempfile

from measure import ROOT, measure_peak_flops, record_result

OWN_PYTHON = sys.executable
PEERS_PYTHON, REJAX_PYTHON = (ROOT / f".venv-{name}/bin/python" for name in ("peers", "rejax"))
TIMEOUTS = {"mdpsolver": 60}  # seconds
CONTROL_CASES = "pendulum-grid", "pendulum-reliable", "wells50", "wells100"
COMMANDS = [
    (OWN_PYTHON, "control", "5", "pendulum"),
    (OWN_PYTHON, "control", "1", *CONTROL_CASES),
    (OWN_PYTHON, "plants", "0"),
    (PEERS_PYTHON, "hjb", "deepxde"),
    (OWN_PYTHON, "hjb", "policyiter"),
    (PEERS_PYTHON, "hjb", "torch"),
    (OWN_PYTHON, "agents_speed", "policyiter"),
    (PEERS_PYTHON, "agents_speed", "sb3"),
    (PEERS_PYTHON, "agents_speed", "sbx"),
    (REJAX_PYTHON, "agents_speed", "rejax"),
    *((OWN_PYTHON, "mdp", part) for part in ("peers", "million", "features")),
    *(
        (OWN_PYTHON, "mdp", "mdpsolver", model)
        for model in ("forest", "inventory", "garnet", "gridworld")
    ),
    *((OWN_PYTHON, "features", part) for part in ("paths", "table", "agent", "commands", "study")),
    (OWN_PYTHON, "deploy", "latency"),
]

record_result("machine", cores=os.cpu_count(), gigaflops=measure_peak_flops() / 1e9)
failed_commands = []
with tempfile.TemporaryDirectory() as cache_directory:
    for python, script, *arguments in COMMANDS:
        if script not in (sys.argv[1:] or [script]):
            continue
        print(f"\n{script}", *arguments, flush=True)
        try:
            subprocess.run(
                [python, ROOT / "benchmarks" / f"{script}.py", *arguments],
                env=os.environ | {"XDG_CACHE_HOME": cache_directory},
                cwd=cache_directory,
                timeout=TIMEOUTS.get(arguments[0]),
                check=True,
            )
        except subprocess.TimeoutExpired as error:
            record_result(script, stopped=" ".join(arguments), seconds=error.timeout)
        except subprocess.CalledProcessError:
            failed_commands.append(" ".join([script, *arguments]))
if failed_commands:
    sys.exit(f"Failed: {', '.join(failed_commands)}")
