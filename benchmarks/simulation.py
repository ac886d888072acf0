"""How fast `scalegate simulate` replays a generated month of a fleet. It needs no server.

Each replay has a process of its own, and is timed from reading the files until the answer is JSON.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.generated_fleet import write_month
from scalegate.simulation.answer.answering import answer
from scalegate.simulation.question.asking import ask
from scalegate.simulation.question.variants import Changes

ROWS, CLUSTERS, QUEUES, DAYS = 20_000, 300, 40, 30


def _replay(manifests, trace):
    started, reports = time.process_time(), []
    question = ask([manifests], trace=trace, scenario=None, changes=Changes())
    found = answer(question, lambda *_: reports.append(time.process_time()))
    json.dumps(found.result.to_json())
    ended, [history] = time.process_time(), found.histories
    return {
        "cpu_s": ended - started,
        "replay_cpu_s": reports[-1] - reports[0],
        "rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "never_ran": len(history.never_ran),
        "events": {
            "gates": sum(history.gates_raised.values()),
            "fallback_runs": sum(run.fallback for run in history.runs),
            "preemptions": len(history.preemptions),
            "returns": len(history.returns),
            "idle_endings": len(history.idle_endings),
        },
    }


def _in_a_process(manifests, trace):
    return json.loads(subprocess.check_output([sys.executable, "-m", __name__, manifests, trace]))


def measure(run):
    days = run.scaled(DAYS)
    rows = ROWS * days // DAYS
    with tempfile.TemporaryDirectory() as directory:
        manifests, trace = write_month(Path(directory), rows, CLUSTERS, QUEUES, days)
        # The same month's first rows, so that the load is as dense.
        beginning = Path(directory, "beginning.csv")
        beginning.write_text("".join(trace.read_text().splitlines(keepends=True)[: 1 + rows // 10]))
        tenth, whole = _in_a_process(manifests, beginning), _in_a_process(manifests, trace)
    assert all(whole["events"].values()), f"the month is too easy: {whole['events']}"
    assert not whole["never_ran"], "some work never ran, and so was not replayed"
    return {
        "simulated_per_real": days * 86400 / whole["cpu_s"],
        "simulation_cpu_s": whole["cpu_s"],
        "simulation_rss_mib": whole["rss_mib"],
        "simulation_growth_10x": whole["cpu_s"] / tenth["cpu_s"],
        # Without reading the 300 manifests, which costs both the same.
        "simulation_replay_growth_10x": whole["replay_cpu_s"] / tenth["replay_cpu_s"],
        **{f"simulation_{name}": count for name, count in whole["events"].items()},
    }


if __name__ == "__main__":
    print(json.dumps(_replay(*sys.argv[1:])))
