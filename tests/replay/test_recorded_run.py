"""Ten minutes on a live cluster are recorded and replayed. `make test-replay` runs this."""

import collections
import itertools
import json
import os
import shlex
import sys
import time

import pytest
from kubernetes.utils.quantity import parse_quantity

from scalegate.demo.narrator import Narrator
from scalegate.demo.stage import Stage
from scalegate.kube.kinds import RAY_JOB
from scalegate.sandbox.history import History
from scalegate.sandbox.reader import is_true
from scalegate.traces.rows import Kind
from tests.support.install import run
from tests.support.recorded_load import RecordedLoad
from tests.support.recorder import Recorder

pytestmark = [pytest.mark.live_ray, pytest.mark.sandbox_only, pytest.mark.timeout(1200)]

GIB = 2**30
SECONDS = 610
SEED = int(os.environ.get("SCALEGATE_TEST_SEED", "1"))


def held_by(version):
    """By flavor and resource. It shares no code with the recorder, nor with the simulator."""
    workload, held = version.obj, collections.Counter()
    admission = workload.get("status", {}).get("admission")
    if admission and not version.deleted and not is_true(workload, "Finished"):
        done = {each["name"]: each["count"] for each in workload["status"].get("reclaimablePods", [])}
        left = {
            each["name"]: each["count"] - done.get(each["name"], 0) for each in workload["spec"]["podSets"]
        }
        for each in admission["podSetAssignments"]:
            # When a cluster shrinks, Kueue lowers the count in the spec and leaves the admission as it was.
            share = each["count"] and min(1, left[each["name"]] / each["count"])
            for resource, total in each.get("resourceUsage", {}).items():
                amount = float(parse_quantity(total)) / (GIB if resource == "memory" else 1)
                held[each["flavors"][resource], resource] += share * amount
    return held


def admitted_hours(versions, begin, end):
    hours, until = collections.defaultdict(collections.Counter), {}
    for version in reversed(versions):
        seconds = min(until.get(version.name, end), end) - max(version.at, begin)
        until[version.name] = version.at
        for (flavor, resource), amount in held_by(version).items():
            hours[flavor][resource] += amount * max(0, seconds) / 3600
    return hours


def test_a_replay_agrees_with_the_live_run_within_two_percent(scene, controller, tmp_path, capsys):
    with (
        Stage(scene.backend, scene, Narrator()) as stage,
        History(scene.client, RAY_JOB, scene.namespace) as jobs,
        RecordedLoad(stage, SEED) as load,
        Recorder(scene, tmp_path) as recorder,
    ):
        load.set_up()
        recorder.start()
        begin = json.loads((recorder.folder / "state.json").read_text())["state"]["started"]
        load.at(0.4 * SECONDS, recorder.kill)
        load.at(0.4 * SECONDS + 1, recorder.start, wait=False)
        load.play(SECONDS)
        end = time.time()
        recorder.stop()

    live = admitted_hours(stage.workloads.versions(), begin, end)
    # For whoever has to find out why the figures differ.
    watched = [
        vars(each) for kind in (jobs, stage.clusters, stage.pods, stage.workloads) for each in kind.versions()
    ]
    (tmp_path / "live.json").write_text(
        json.dumps({"begin": begin, "end": end, "hours": live, "events": watched})
    )

    replay = shlex.split(recorder.log.splitlines()[-1])[1:]
    (variant,) = json.loads(run(sys.executable, "-m", "scalegate.cli", *replay, "-o", "json"))["variants"]
    errors = []
    for pool, resource in itertools.product(("reserved", "spot", "system"), ("cpu", "memory")):
        real, replayed = (each[scene.unique(pool)][resource] for each in (live, variant["resourceHours"]))
        errors.append(replayed / real - 1)
        with capsys.disabled():
            print(f"\n{pool} {resource}: {real:.4f} live, {replayed:.4f} replayed, {errors[-1]:+.2%}", end="")
    assert scene.events("Returned"), "no worker moved back"
    assert len(recorder.rows(Kind.GAP)) == 1
    assert max(map(abs, errors)) <= 0.02
