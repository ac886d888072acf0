"""The webhook behind a real API server, with real KubeRay and Kueue, and pods that are only marked."""

import json
import re
import subprocess
import time

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations, dig
from scalegate.contract.injection import INJECTED_CONFIG_MAP, NOT_INJECTED
from scalegate.kube.kinds import (
    CONFIG_MAP,
    NAMESPACE,
    POD,
    RAY_CLUSTER,
    RAY_SERVICE,
    RESOURCE_QUOTA,
    SECRET,
    WEBHOOK_CONFIGURATION,
)
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping.bundle import config_map
from scalegate.sandbox import names as sandbox
from scalegate.sandbox.builders import merged
from scalegate.sandbox.history import History
from scalegate.sandbox.programs import tool
from tests.support.explain import data
from tests.support.install import kubectl
from tests.support.scene import LiveScene
from tests.support.webhook import External, head_pod, is_injected, label_namespace

pytestmark = pytest.mark.sandbox_only

UNSAVED = {names.PRIORITIES: None}  # the scene's manifests would carry the annotation
WORKER = {"metadata": {"labels": {"ray.io/node-type": "worker"}}}
PLAIN = {"metadata": {"labels": None}}


@pytest.fixture(scope="module")
def scenes(backend):
    """A labelled namespace and one without the label. The controller watches both."""
    with LiveScene(backend, False) as team, LiveScene(backend, False) as other:
        for each in team, other:
            each.client.patch(
                NAMESPACE, None, each.namespace, {"metadata": {"labels": {sandbox.PODS: sandbox.MARK}}}
            )
        yield team, other


@pytest.fixture(scope="module")
def webhook(scenes, tmp_path_factory):
    with External(tmp_path_factory.mktemp("webhook"), *scenes) as webhook:
        yield webhook


@pytest.fixture
def team(scenes, webhook):
    return scenes[0]


def create(scene, obj):
    kind = POD if obj["kind"] == "Pod" else RAY_CLUSTER
    return scene.client.request("POST", kind.path(scene.namespace), obj)


def head_of(scene, cluster):
    return scene.wait_for(lambda: scene.pods(cluster, role="head"), f"the head of {cluster}")[0]


def doctor(scene):
    """The webhook's state, and the mend of each finding about it or the extension, by object."""
    report = data("doctor", "-n", scene.namespace, "--kubeconfig", scene.backend.kubeconfig)
    ours = (each for each in report["findings"] if each["check"].startswith(("webhook", "extension-missing")))
    return report["installation"]["webhook"], {
        each["object"].rpartition("/")[2]: each["mend"] for each in ours
    }


def parked(scene, name, **options):
    """A cluster for which KubeRay makes no pod."""
    return scene.ray_cluster(name=name, mode=None, spec={"suspend": True}, annotations=UNSAVED, **options)


def from_kuberay_chart(image):
    """The shape that KubeRay's ray-cluster chart renders: no autoscalerOptions, and its own log volume."""

    def template(name):
        mounts = [{"mountPath": "/tmp/ray", "name": "log-volume"}]
        size = {"cpu": "1", "memory": "1Gi"}
        container = {"name": name, "image": image, "volumeMounts": mounts, "resources": {"limits": size}}
        pod = {"containers": [container], "volumes": [{"name": "log-volume", "emptyDir": {}}]}
        return {"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}, "spec": pod}

    counts = {"replicas": 1, "minReplicas": 1, "maxReplicas": 5, "numOfHosts": 1}
    spec = {
        "enableInTreeAutoscaling": True,
        "headGroupSpec": {"serviceType": "ClusterIP", "template": template("ray-head")},
        "workerGroupSpecs": [{"groupName": "workergroup", **counts, "template": template("ray-worker")}],
    }
    return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "chart"}, "spec": spec}


def test_it_is_called_only_for_heads_and_ray_objects_in_labelled_namespaces(scenes, webhook):
    team, other = scenes
    before = webhook.served()
    for obj in merged(head_pod(), WORKER), merged(head_pod(), PLAIN):
        assert not is_injected(create(team, obj))
    assert not is_injected(create(other, head_pod()))
    assert annotations(create(other, parked(other, "unlabelled"))) == {}
    assert webhook.served() == before

    pod = create(team, head_pod())
    assert is_injected(pod)
    assert annotations(create(team, parked(team, "labelled"))) == {names.PRIORITIES: "reserved=10,spot=1"}
    for kind, name in (POD, pod["metadata"]["name"]), (RAY_CLUSTER, "labelled"):
        team.patch(kind, name, {"metadata": {"labels": {"edited": "yes"}}})
    assert webhook.served() - before == {"injected": 1, "annotated": 1}
    assert team.get(CONFIG_MAP, INJECTED_CONFIG_MAP)["binaryData"] == config_map()["binaryData"]
    assert other.get(CONFIG_MAP, INJECTED_CONFIG_MAP) is None


def test_unedited_manifests_get_the_extension_and_show_no_drift(scenes, team):
    def run(verb, scene=team):
        command = [tool("kubectl"), f"--kubeconfig={scene.backend.kubeconfig}", f"-n={scene.namespace}", verb]
        manifests = json.dumps({"apiVersion": "v1", "kind": "List", "items": files})
        done = subprocess.run([*command, "-f-"], input=manifests, capture_output=True, text=True)
        assert done.stderr == ""
        return done.stdout

    def drift(scene):
        return re.findall(r"(?m)^[-+] .*", run("diff", scene))

    recreate = {"upgradeStrategy": {"type": "Recreate"}}
    files = [
        from_kuberay_chart(team.ray_image),
        team.ray_cluster(name="ranked", mode=None, annotations=UNSAVED, cluster=recreate),
        team.ray_service(mode=None, annotations=UNSAVED),
    ]
    with History(team.client, POD, team.namespace, "ray.io/node-type=head") as heads:
        started = time.time()
        for scene in scenes:
            run("apply", scene)
        child = team.wait_for(
            lambda: heads.first(lambda each: each.name.startswith("service-")), "the service's head"
        )
        child = child.obj["metadata"]["labels"]["ray.io/cluster"]
        for cluster in "chart", "ranked", child:
            assert is_injected(head_of(team, cluster))
            assert names.EXTENSION_PATH not in json.dumps(team.cluster(cluster))
        for cluster in "ranked", child:
            assert annotations(team.cluster(cluster))[names.PRIORITIES] == "reserved=10,spot=1"

        # The CRDs' defaults and KubeRay's own updates show with us or without.
        team.wait_for(lambda: dig(scenes[1].get(RAY_SERVICE, "service"), "status"), "the other service")
        assert drift(team) == drift(scenes[1])
        assert run("apply") == run("apply", scenes[1])
        team.patch(RAY_SERVICE, "service", {"metadata": {"labels": {"edited": "yes"}}})
        team.holds(lambda: len({each.name for each in heads.versions(since=started)}) == 3, 3, "three heads")
        assert not heads.first(lambda each: each.deleted)


def test_priorities_outlive_kueues_admission_of_a_job(team):
    team.queue()
    cluster = team.start(team.ray_job(annotations=UNSAVED))
    assert annotations(team.cluster(cluster))[names.PRIORITIES] == "reserved=10,spot=1"
    assert is_injected(head_of(team, cluster))


def test_what_enable_has_prepared_is_left_alone(team):
    manifest = enable(team.ray_cluster(name="enabled", mode=None, annotations=UNSAVED))
    assert annotations(team.apply(manifest)) == annotations(manifest)
    mounted = [dig(each, "configMap", "name") for each in head_of(team, "enabled")["spec"]["volumes"]]
    assert list(filter(None, mounted)) == [names.EXTENSION_CONFIG_MAP]


def test_an_ignored_cluster_is_left_alone_unless_the_namespace_enforces(team):
    def ignored(name):
        return team.ray_cluster(name=name, mode=None, annotations=UNSAVED | {names.IGNORE: "true"})

    def saves_priorities():
        path, query = RAY_CLUSTER.path(team.namespace), {"dryRun": "All"}
        return names.PRIORITIES in annotations(
            team.client.request("POST", path, ignored("trial"), query=query)
        )

    assert names.PRIORITIES not in annotations(team.apply(ignored("ignored")))
    assert not is_injected(head_of(team, "ignored"))
    label_namespace(team, {names.ENFORCE: "true"})
    try:
        team.wait_for(saves_priorities, "the webhook to see the Namespace")
        team.apply(ignored("enforced"))
        assert is_injected(head_of(team, "enforced"))
    finally:
        label_namespace(team, {names.ENFORCE: None})


def test_what_cannot_be_changed_is_created_with_the_reason(team):
    own = {"autoscalerOptions": {"args": ["python /opt/mine.py"]}}
    team.apply(team.ray_cluster(name="own", mode=None, cluster=own))
    assert "a command of your own; remove it" in annotations(head_of(team, "own"))[NOT_INJECTED]

    bad = merged(parked(team, "bad"), {"metadata": {"annotations": {names.PRIORITIES: "reserved:10"}}})
    with pytest.raises(
        AssertionError, match=r"Warning: scalegate: the priorities are not saved: .*GROUP=INTEGER"
    ):
        kubectl(
            team.backend.kubeconfig,
            "create",
            "--warnings-as-errors",
            "-n",
            team.namespace,
            "-f-",
            objects=[bad],
        )
    assert annotations(team.cluster("bad"))[names.PRIORITIES] == "reserved:10"


def test_an_old_zip_is_replaced_and_a_full_quota_stops_no_head(team):
    def zip_after_a_head():
        create(team, head_pod())
        return team.get(CONFIG_MAP, INJECTED_CONFIG_MAP)["binaryData"] == config_map()["binaryData"]

    team.wait_for(zip_after_a_head, "the zip")
    team.patch(CONFIG_MAP, INJECTED_CONFIG_MAP, {"binaryData": {names.EXTENSION_ZIP: "b2xk"}})
    team.wait_for(zip_after_a_head, "the new zip")

    team.resource_quota({"configmaps": 0})
    team.delete(CONFIG_MAP, INJECTED_CONFIG_MAP)
    try:
        pod = team.wait_for(lambda: not is_injected(pod := create(team, head_pod())) and pod, "a stock head")
        assert re.match("cannot store the ConfigMap .*exceeded quota", annotations(pod)[NOT_INJECTED])
    finally:
        team.client.request("DELETE", RESOURCE_QUOTA.path(team.namespace))


def test_all_is_created_while_it_hangs_or_is_down_doctor_says_so_and_a_stop_leaves_nothing(scene, tmp_path):
    def created_within_three_seconds(manifest):
        """The best of three, since a busy machine only adds time."""
        for attempt in range(3):
            started = time.monotonic()
            created = create(scene, manifest(f"at{time.time_ns()}-{attempt}"))
            if time.monotonic() - started < 3:
                return created
        pytest.fail("each creation took over 3 s")

    def all_are_created():
        assert not is_injected(created_within_three_seconds(head_pod))
        assert annotations(created_within_three_seconds(lambda name: parked(scene, name))) == {}
        created_within_three_seconds(lambda name: merged(head_pod(name), PLAIN))

    with External(tmp_path, scene) as webhook:
        scene.start(scene.ray_cluster(name="before", mode=None))
        state, mends = doctor(scene)
        assert (state.endswith(", answers"), mends) == (True, {})
        webhook.signal("STOP")
        all_are_created()
        webhook.signal("KILL")
        all_are_created()
        scene.start(scene.ray_cluster(name="missed", mode=None))
        mends = doctor(scene)[1]
        assert mends.keys() == {"Installation", "missed"}
        assert f"kubectl delete mutatingwebhookconfiguration {webhook.name}" in mends["Installation"]

        # A second start takes over the registration that the kill has left.
        with External(tmp_path, scene) as webhook:
            kubectl(
                scene.backend.kubeconfig, *re.search("kubectl ([^,]*,[^,]*),", mends["missed"])[1].split()
            )
            assert is_injected(head_of(scene, "missed"))
            assert doctor(scene)[1] == {}
            made = [(WEBHOOK_CONFIGURATION, None, webhook.name), (SECRET, "default", f"{webhook.name}-tls")]
            made.append((CONFIG_MAP, scene.namespace, INJECTED_CONFIG_MAP))
            assert all(scene.client.get(*each) for each in made)
            assert webhook.stop() == 0
            scene.wait_for(lambda: not any(scene.client.get(*each) for each in made), "all to go")
