"""What one team writes on its own cluster must not hurt the team beside it."""

import json
import time

import pytest

from scalegate.contract import names
from scalegate.contract.times import format_time
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.policy import notices

pytestmark = pytest.mark.sandbox_only


def test_a_hostile_record_costs_only_its_own_cluster(scene, controller):
    def annotate(text):
        scene.patch(RAY_CLUSTER, "noisy", {"metadata": {"annotations": {names.GATES: text}}})

    # Behind the head of a StrictFIFO queue Kueue gives no verdict, so the record's cost is what counts.
    scene.queue({"reserved": 2, "spot": 2}, queueingStrategy="StrictFIFO")
    for name in "first", "noisy", "quiet":
        scene.start(scene.ray_cluster(name=name))
    for name in "first", "noisy":
        scene.scale({"reserved": 4}, name)
        scene.wait_for(lambda name=name: scene.gates(name), f"the gate of {name}")

    gate = {"allow": 0, "since": format_time(time.time()), "retryAt": format_time(time.time() + 600)}
    annotate(json.dumps({"reserved": gate | {"podCost": {"cpu": 1000, "memory": int("9" * 4300)}}}))
    (event,) = scene.wait_for(lambda: scene.events(notices.INVALID_VALUE, "noisy"), "the Event")
    assert names.GATES in event["note"]
    scene.wait_for(lambda: "9999" not in str(scene.cluster("noisy")["metadata"]), "the record to be mended")

    # Made-up groups: first 780 at once, then one after another.
    began = time.monotonic()
    for made_up in [range(780), *([f"group-{number}"] for number in range(29))]:
        annotate(json.dumps(dict.fromkeys(made_up, gate), separators=(",", ":")))
        scene.wait_for(lambda: set(scene.gates("noisy")) <= {"reserved"}, "the record to be mended")
    scene.scale({"spot": 3}, "quiet")
    scene.wait_for(lambda: scene.events(notices.GATED, "quiet"), "the neighbour's gate and its Event")
    cleared = len(scene.events(notices.GATE_CLEARED, "noisy"))
    assert cleared + controller.metric("scalegate_events_dropped_total", why="rate_limit") >= 30
    assert cleared <= 21 + (time.monotonic() - began) / 10
    assert "Traceback" not in controller.log
