import copy

import pytest

from scalegate.contract import names
from scalegate.contract.fields import FieldError, annotations, runs_extension
from scalegate.contract.idle import IdleSetting, idle_setting
from scalegate.manifests.enabling.objects import Unsuitable, disable, enable
from scalegate.manifests.ray_objects import as_cluster, head_container
from scalegate.manifests.shipping.command import SCRIPT, START_VARIABLE
from tests.support.manifests import as_json, ray_object

START = f"${START_VARIABLE}"


def with_options(**options):
    return ray_object(autoscalerOptions={"version": "v2", **options})


def with_priorities(reserved, spot, annotation=None):
    obj = ray_object(annotations=annotation and {names.PRIORITIES: annotation})
    for group, priority in zip(obj["spec"]["workerGroupSpecs"], (reserved, spot), strict=True):
        group["priority"] = priority
    return obj


def volumes(obj):
    return as_cluster(obj)["spec"]["headGroupSpec"]["template"]["spec"]["volumes"]


SUITABLE = {
    "RayCluster": ray_object(),
    "RayJob": ray_object("RayJob"),
    "RayService": ray_object("RayService"),
    "no options": ray_object(autoscalerOptions=None),
    "own env and mounts": with_options(env=[{"name": "A"}], volumeMounts=[{"name": "a", "mountPath": "/a"}]),
    "own script": with_options(args=[f"ulimit -n 65536; {START}"]),
    "own shell": with_options(command=["/bin/sh", "-c", f"exec {START}"]),
    "the volume's name is taken": ray_object(volumes=[{"name": names.EXTENSION_CONFIG_MAP, "emptyDir": {}}]),
    "own priorities": with_priorities(10, 1, "reserved=10, spot=1"),
    "some priorities": with_priorities(10, 0, "spot=1"),
    "a placeholder of Flux": with_options(resources={"limits": {"cpu": "${CPU}"}}),
    "own idle setting": ray_object(annotations={names.IDLE_SECONDS: "600"}),
}


@pytest.mark.parametrize("obj", SUITABLE.values(), ids=list(SUITABLE))
def test_enable_repeats_and_reverses(obj):
    before = copy.deepcopy(obj)
    on = enable(obj)
    assert obj == before
    assert runs_extension(as_cluster(on))
    mount = as_cluster(on)["spec"]["autoscalerOptions"]["volumeMounts"][-1]
    assert mount == {"name": mount["name"], "mountPath": names.EXTENSION_MOUNT, "readOnly": True}
    assert [each for each in volumes(on) if each["name"] == mount["name"]] == [
        {"name": mount["name"], "configMap": {"name": names.EXTENSION_CONFIG_MAP, "optional": True}}
    ]
    assert enable(on) == on
    assert disable(on) == obj
    assert disable(obj) == obj


def test_a_template_shared_with_workers_changes_for_the_head_only():
    obj = ray_object()
    obj["spec"]["workerGroupSpecs"][0]["template"] = obj["spec"]["headGroupSpec"]["template"]
    assert enable(obj)["spec"]["workerGroupSpecs"] == obj["spec"]["workerGroupSpecs"]


def test_an_older_script_is_replaced():
    old = with_options(
        args=[f"# scalegate begin\nold {names.EXTENSION_PATH}\n# scalegate end\nexec {START}\n"]
    )
    assert enable(old)["spec"]["autoscalerOptions"]["args"] == [SCRIPT]
    assert disable(old) == ray_object()


@pytest.mark.parametrize(
    ("obj", "saved"),
    [
        (with_priorities(10, -1), "reserved=10,spot=-1"),
        (with_priorities(5, 0, "reserved=10,spot=1"), "reserved=5,spot=1"),
        (with_priorities(0, 0, "reserved=10"), "reserved=10"),
        (with_priorities(0, 0), None),
    ],
)
def test_a_non_zero_priority_wins(obj, saved):
    assert annotations(enable(obj)).get(names.PRIORITIES) == saved


@pytest.mark.parametrize(
    ("applied", "saved"), [(as_json(ray_object()), "reserved=10,spot=1"), ("[]", None), ("{", None)]
)
def test_erased_priorities_come_from_the_last_apply(applied, saved):
    live = with_priorities(0, 0)
    live["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": applied}
    assert annotations(enable(live)).get(names.PRIORITIES) == saved


def test_disable_keeps_the_only_copy_of_a_priority():
    live = enable(ray_object())
    live["spec"]["workerGroupSpecs"][0]["priority"] = 0
    assert annotations(disable(live)) == {names.PRIORITIES: "reserved=10"}


def test_idle_flags():
    on = enable(ray_object(), idle_seconds=30 * 86400.0, idle_action="suspend")
    assert annotations(on)[names.IDLE_SECONDS] == "2592000"
    assert idle_setting(enable(enable(on), idle_seconds=90.5)) == IdleSetting(90.5, "suspend")
    assert disable(on) == ray_object()


OWNED = ray_object() | {"metadata": {"name": "c", "ownerReferences": [{"kind": "RayJob", "name": "j"}]}}
REFUSED = {
    "fixed size": (ray_object(enableInTreeAutoscaling=None), {}, Unsuitable, "enableInTreeAutoscaling"),
    "selector": (
        ray_object("RayJob") | {"spec": {"clusterSelector": {"a": "b"}}},
        {},
        Unsuitable,
        "existing",
    ),
    "a job's cluster": (OWNED, {}, Unsuitable, "RayJob 'j' writes"),
    "old API": (ray_object() | {"apiVersion": "ray.io/v1alpha1"}, {}, Unsuitable, "use ray.io/v1"),
    "own program": (with_options(command=["python", "mine.py"]), {}, Unsuitable, "command of your own"),
    "own arguments": (with_options(args=["sleep 1"]), {}, Unsuitable, START_VARIABLE),
    "path taken": (
        with_options(volumeMounts=[{"name": "a", "mountPath": "/opt/scalegate/"}]),
        {},
        FieldError,
        "'a'",
    ),
    "no head": (
        ray_object("RayService", headGroupSpec=None),
        {},
        FieldError,
        "rayClusterConfig.headGroupSpec",
    ),
    "priority as text": (with_priorities(1, "high"), {}, FieldError, r"workerGroupSpecs\[1\].priority"),
    "groups as a mapping": (ray_object(workerGroupSpecs={"a": 1}), {}, FieldError, "not a list"),
    "nameless group": (ray_object(workerGroupSpecs=[{"priority": 1}]), {}, FieldError, "groupName"),
    "bad annotation": (with_priorities(1, 1, "reserved:1"), {}, FieldError, "GROUP=INTEGER"),
    "unquoted annotation": (ray_object(annotations={names.IDLE_SECONDS: 600}), {}, FieldError, "quote it"),
    "idle too short": (ray_object(), {"idle_seconds": 60}, FieldError, "not greater than idleTimeoutSeconds"),
    "idle zero": (ray_object(), {"idle_seconds": 0}, FieldError, "not greater"),
    "action alone": (ray_object(), {"idle_action": "delete"}, FieldError, "add --idle-termination"),
    "on refusal": (ray_object(), {"on_refusal": "fallback"}, FieldError, "use wait or fall-back"),
    "idle field": (with_options(idleTerminationSeconds=600), {"idle_seconds": 900}, FieldError, "wins over"),
}


@pytest.mark.parametrize(("obj", "flags", "kind", "message"), REFUSED.values(), ids=list(REFUSED))
def test_refusals(obj, flags, kind, message):
    with pytest.raises(FieldError, match=message) as error:
        enable(obj, **flags)
    assert error.type is kind


def by_variable(**entry):
    head = {"template": {"spec": {"containers": [{"env": [{"name": "RAY_enable_autoscaler_v2", **entry}]}]}}}
    return ray_object(headGroupSpec=head, autoscalerOptions=None)


def on_ray(version, obj=None, image=None):
    obj = obj or ray_object()
    obj["spec"]["rayVersion"] = version
    head_container(obj)["image"] = image or f"rayproject/ray:{version}"
    return obj


V1, NO_PRIORITY = "selects autoscaler v1", "KubeRay accepts priority only"
WARNED = {
    "all is well": (ray_object(), []),
    "v1": (with_options(version="v1"), [V1, NO_PRIORITY]),
    "v1 by variable": (by_variable(value="0"), [V1, NO_PRIORITY]),
    "a word that Ray takes for false": (by_variable(value="yes"), [V1, NO_PRIORITY]),
    "an empty variable": (by_variable(), [V1, NO_PRIORITY]),
    "v2 by variable": (by_variable(value="1"), []),
    "true to Ray alone": (by_variable(value="True"), [NO_PRIORITY]),
    "a variable set elsewhere": (by_variable(valueFrom={"configMapKeyRef": {}}), [NO_PRIORITY]),
    "priority without a version": (ray_object(autoscalerOptions=None), [NO_PRIORITY]),
    "priority without rayVersion": (ray_object(rayVersion=None), [NO_PRIORITY]),
    "priority with an old rayVersion": (ray_object(rayVersion="2.9.0"), [NO_PRIORITY]),
    "priority on 2.55": (
        on_ray("2.55.1"),
        ["keep the annotation scalegate.dev/priorities: reserved=10,spot=1"],
    ),
    "2.54 with the annotation": (on_ray("2.54.0", with_priorities(0, 0, "reserved=10")), []),
    "2.54 without it": (on_ray("2.54.0", with_priorities(0, 0)), ["add the annotation"]),
    "an older Ray": (on_ray("2.53.0"), ["on Ray 2.53 fallback is off", NO_PRIORITY]),
    "an older image": (on_ray("2.61.0", image="mirror/rayproject/ray-ml:2.9.3-gpu"), ["on Ray 2.9 fallback"]),
    "an image of one's own": (on_ray("2.61.0", image="team/ray:1.0"), []),
    "priority on a nightly": (ray_object(rayVersion="nightly"), [NO_PRIORITY]),
    "priority on a later Ray": (ray_object(rayVersion="3.0.0.dev0"), []),
    "no priorities": (with_priorities(0, 0), ["none is preferred"]),
    "unknown group": (with_priorities(1, 2, "spto=1"), ["'spto', which is no worker group"]),
    "idle job": (ray_object("RayJob", annotations={names.IDLE_SECONDS: "600"}), ["never ended"]),
    "bad idle setting": (ray_object(annotations={names.IDLE_SECONDS: "soon"}), ["idle termination is off"]),
}


@pytest.mark.parametrize(("obj", "messages"), WARNED.values(), ids=list(WARNED))
def test_warnings(obj, messages):
    warnings = []
    enable(obj, warn=warnings.append)
    for warning, message in zip(warnings, messages, strict=True):
        assert message in warning
