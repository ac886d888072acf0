"""The scene's builders, on real Kueue and KubeRay."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from scalegate.kube.kinds import POD, RAY_CLUSTER
from scalegate.sandbox.waiting import Unmet
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only


@pytest.mark.parametrize(("mode", "admitted"), [("elastic", {}), ("pod", {"reserved": 2})])
def test_growth_past_the_quota_is_refused_and_trimming_admits_the_rest(scene, mode, admitted):
    scene.queue()
    scene.start(scene.ray_cluster(mode=mode))

    scene.scale({"reserved": 4})
    want = admitted, {"reserved": 4 - admitted.get("reserved", 0)}
    scene.wait_for(lambda: scene.refused() and (scene.admitted(), scene.gated()) == want, "the refusal")

    scene.scale({"reserved": 2, "spot": 1})
    scene.wait_for(lambda: scene.ready() == {"reserved": 2, "spot": 1} and not scene.gated(), "the workers")
    scene.wait_for(lambda: scene.reservation().items() >= {"reserved": 2, "spot": 1}.items(), "the quota")


def test_a_neighbour_in_the_cohort_holds_quota_until_it_goes(scene):
    scene.cohort("all", {"reserved": 1})
    scene.queue({"reserved": 1}, cohort="all", borrowing={"reserved": 5})
    scene.queue({"reserved": 0}, "other", cohort="all")
    scene.neighbour("reserved", 1, queue="other", priority=5)
    scene.start(scene.ray_cluster(Group("reserved", hosts=2)))

    scene.scale({"reserved": 1})
    scene.wait_for(scene.refused, "the refusal")
    scene.delete(POD, "neighbour")
    scene.wait_for(lambda: scene.admitted() == {"reserved": 2}, "both hosts")

    scene.scale({"reserved": 2})
    scene.wait_for(scene.refused, "the second refusal")
    scene.set_quota("reserved", 3)
    scene.wait_for(lambda: scene.admitted() == {"reserved": 4}, "the second replica")

    scene.scale({"reserved": 1})
    scene.wait_for(lambda: scene.admitted() == {"reserved": 2}, "the shrink")


@pytest.mark.parametrize("build", ["ray_job", "ray_service"])
def test_a_parent_gets_a_cluster(scene, build):
    scene.queue()
    name = scene.start(getattr(scene, build)(Group("reserved", replicas=1)))
    assert scene.get(RAY_CLUSTER, name)["metadata"]["ownerReferences"]
    assert scene.ready() == {"reserved": 1}


def test_a_service_that_is_admitted_after_its_cluster_was_made_ends_up_with_one_cluster(scene):
    with ThreadPoolExecutor() as pool:
        started = pool.submit(scene.start, scene.ray_service())
        scene.wait_for(scene.cluster, "the suspended cluster")
        scene.queue()
        name = started.result()
    assert [each["metadata"]["name"] for each in scene.client.list(RAY_CLUSTER, scene.namespace)] == [name]
    assert len(scene.pods(role="head")) == 1


def test_a_failed_wait_shows_the_state(scene):
    scene.apply(scene.ray_cluster(queue="missing"))
    scene.wait_for(scene.refused, "the verdict")
    with pytest.raises(Unmet, match=r"(?s)in vain for a head.*LocalQueue missing doesn't exist"):
        scene.wait_for(lambda: scene.pods(role="head"), "a head", timeout=0.1)
