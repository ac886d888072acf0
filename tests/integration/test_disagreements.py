"""Topology and fair sharing, which the arithmetic cannot see, on a Kueue that has them turned on."""

import pytest

from scalegate.contract.gates import KUEUE_DISAGREES
from scalegate.kube import kinds
from scalegate.sandbox.builders import manifest
from tests.support.scene import Group

pytestmark = [pytest.mark.sandbox_only, pytest.mark.disruptive]

TOPOLOGY = kinds.Kind(kinds.WORKLOAD.api_version, "Topology", "topologies", namespaced=False)
ANYWHERE = {
    "template": {"metadata": {"annotations": {"kueue.x-k8s.io/podset-unconstrained-topology": "true"}}}
}
CONFIG = {
    "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]},
    "featureGates": {"ElasticJobsViaWorkloadSlicesWithTAS": True},
}


@pytest.fixture(scope="module", autouse=True)
def configured_kueue(backend):
    before = backend.settings.kueue_config
    backend.restart("kueue", kueue_config=before | CONFIG)
    yield
    backend.restart("kueue", kueue_config=before)


def the_part_that_fits_is_admitted(scene, asked, fits):
    scene.scale({"reserved": asked})
    gate = scene.wait_for(scene.gates, "the gate", timeout=12)["reserved"]
    assert (gate.reason, gate.allow) == (KUEUE_DISAGREES, fits)
    scene.scale({"reserved": fits})
    scene.wait_for(lambda: scene.reservation().get("reserved") == fits, "the part that fits")
    assert scene.allowances() == {"reserved": fits}


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_under_topology(scene, stopped_controller, mode):
    stopped_controller.start("--disagree-after=10m")
    scene.nodes("reserved", 3)
    scene.queue({"reserved": 8})
    scene.apply(
        manifest(TOPOLOGY, scene.unique("hosts"), {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]})
    )
    scene.patch(kinds.FLAVOR, "reserved", {"spec": {"topologyName": scene.unique("hosts")}})
    scene.start(scene.ray_cluster(Group("reserved", replicas=1, spec=ANYWHERE), mode=mode))
    the_part_that_fits_is_admitted(scene, asked=8, fits=3)
    # For a replacing slice Kueue 0.19 lets only its first batch of pods go, which may hold withdrawn ones.
    if mode == "pod":
        scene.wait_for(lambda: scene.ready() == {"reserved": 3}, "its pods")


def test_under_fair_sharing(scene, stopped_controller):
    """By priority the neighbour could be preempted. By its share it cannot."""
    stopped_controller.start("--disagree-after=2s")
    preemption = {"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}
    scene.cohort("all", {"reserved": 6})
    scene.queue({"reserved": 1}, cohort="all", preemption=preemption)
    scene.queue({"reserved": 1}, name="other", cohort="all")
    scene.neighbour("reserved", 3, queue="other", priority=-5)
    scene.start(scene.ray_cluster(Group("reserved")))
    the_part_that_fits_is_admitted(scene, asked=8, fits=5)
    scene.wait_for(lambda: scene.ready() == {"reserved": 5}, "its pods")
    assert scene.get(kinds.POD, "neighbour")
