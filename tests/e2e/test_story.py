"""The demo's first two chapters on real Ray, in both Kueue modes, with every version of every object kept."""

import itertools

import pytest

from scalegate.contract import names
from scalegate.contract.fields import worker_groups
from scalegate.contract.gates import gate_names
from scalegate.demo.narrator import Narrator
from scalegate.demo.stage import Stage
from scalegate.demo.story import CONTROLLER_FLAGS, TRAIN, Story, gates_of
from scalegate.kube.crd import GateShape, gate_shape
from scalegate.kube.kinds import CRD, RAY_CLUSTER_CRD
from scalegate.policy import notices
from scalegate.sandbox.reader import is_true


def gate_states(stage):
    """The record and the field, as often as either changed."""

    def state(version):
        fields = {group["groupName"]: gate_names(group) for group in worker_groups(version.obj)}
        return gates_of(version), {group: entries for group, entries in fields.items() if entries}

    return [each for each, _ in itertools.groupby(map(state, stage.clusters.versions(TRAIN)))]


@pytest.mark.live_ray
@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_work_falls_back_and_returns(scene, stopped_controller, mode):
    controller = stopped_controller.start(*CONTROLLER_FLAGS)
    with Stage(scene.backend, scene, Narrator()) as stage:
        story = Story(stage, mode)
        story.set_up()
        (head,) = scene.pods(role="head")
        assert head["spec"]["serviceAccountName"] == TRAIN, "not the account that KubeRay made"

        story.fall_back()
        gate = scene.gates()["reserved"]
        has_field = gate_shape(scene.client.get(CRD, None, RAY_CLUSTER_CRD)) is not GateShape.NONE
        held = {"reserved": gate}, {"reserved": (names.QUOTA_GATE,)} if has_field else {}
        assert (scene.gated(), scene.refused()) == ({}, []), "only the lack of room may hold the gate now"

        controller.restart()
        scene.holds(lambda: scene.gates() == {"reserved": gate}, 3, "the gate, after the restart,")
        assert gate_states(stage) == [({}, {}), held]

        story.raise_quota()
        assert gate_states(stage) == [({}, {}), held, ({}, {})]

    assert stage.clusters.first(lambda each: not gates_of(each), since=gate.since + 1).at < gate.retry_at
    assert scene.wait_for(lambda: scene.events(notices.GATE_CLEARED), "the Event")
    assert not scene.events(notices.GATE_LIFTED)
    ever_ready = {pod.name for pod in stage.pods.versions() if is_true(pod.obj, "Ready")}
    assert len(ever_ready) >= 5
    assert ever_ready <= {pod["metadata"]["name"] for pod in [head, *scene.pods()]}, "a worker was lost"
    assert scene.admitted() == {"reserved": 3, "spot": 2}
