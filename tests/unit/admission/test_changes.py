"""The patches for a head pod and for a Ray object."""

import copy

import jsonpatch
import pytest

from scalegate.contract import names
from scalegate.contract.fields import FieldError, annotations
from scalegate.contract.injection import INJECTED_CONFIG_MAP
from scalegate.kube.kinds import RAY_CLUSTER, RAY_JOB, RAY_SERVICE
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping.command import SCRIPT, START_VARIABLE
from scalegate.operator.admission.changes import extension_patch, priorities_patch
from scalegate.sandbox.builders import Group, merged, ray_object
from tests.support.webhook import START, head_pod

OWN_SCRIPT = f"ulimit -n 65536; ${START_VARIABLE}"
KINDS = pytest.mark.parametrize("kind", [RAY_CLUSTER, RAY_JOB, RAY_SERVICE], ids=lambda kind: kind.name)


def patched(obj, make_patch):
    before = copy.deepcopy(obj)
    result = jsonpatch.apply_patch(obj, make_patch(obj))
    assert obj == before
    return result


def ray(kind=RAY_CLUSTER, saved=None, **options):
    groups = Group("reserved", priority=10), Group("spot", priority=1)
    return ray_object(kind, "ray", groups, "ray:2.61.0", annotations={names.PRIORITIES: saved}, **options)


@pytest.mark.parametrize("own", [{}, {"args": [OWN_SCRIPT]}, {"command": ["sh", "-c", OWN_SCRIPT]}])
def test_a_head_pod_gets_what_enable_gives_a_spec_and_nothing_else(own):
    options = enable(ray(cluster={"autoscalerOptions": own}))["spec"]["autoscalerOptions"]
    wanted = head_pod(**own)
    autoscaler = wanted["spec"]["containers"][1]
    autoscaler |= {key: options[key] for key in ("command", "args") if key in options}
    autoscaler["volumeMounts"] = [
        *autoscaler["volumeMounts"],
        options["volumeMounts"][0] | {"name": INJECTED_CONFIG_MAP},
    ]
    wanted["spec"]["volumes"].append(
        {"name": INJECTED_CONFIG_MAP, "configMap": {"name": INJECTED_CONFIG_MAP, "optional": True}}
    )
    assert patched(head_pod(**own), extension_patch) == wanted


@pytest.mark.parametrize(
    ("own", "command"),
    [
        ({"env": []}, START),
        ({"args": ["ray kuberay-autoscaler --cluster-name=a"]}, "ray kuberay-autoscaler --cluster-name=a"),
    ],
    ids=["a KubeRay without the variable", "the command written out"],
)
def test_a_plain_command_moves_into_the_variable(own, command):
    autoscaler = patched(head_pod(**own), extension_patch)["spec"]["containers"][1]
    assert autoscaler["args"] == [SCRIPT]
    assert [each["value"] for each in autoscaler["env"] if each["name"] == START_VARIABLE] == [command]


def test_a_head_with_no_autoscaler_or_with_the_extension_is_left_alone():
    fixed = head_pod()
    del fixed["spec"]["containers"][1]
    for pod in fixed, head_pod(args=[SCRIPT]), patched(head_pod(), extension_patch):
        assert extension_patch(pod) == []


def test_a_sidecar_that_only_shares_the_name_keeps_its_images_command():
    pod = head_pod()
    pod["spec"]["containers"][1] = {"name": "autoscaler", "image": "mine"}
    assert extension_patch(pod) == []


@pytest.mark.parametrize(
    "command",
    [["bash", "-c", "setup; exec $@", "--"], ["bash", "/entry.sh", "--verbose"], ["/bin/zsh", "-c", "--"]],
    ids=["a wrapper", "a script's flag", "a shell that splits no variable"],
)
def test_a_command_that_could_not_run_our_script_keeps_rays_argument(command):
    with pytest.raises(FieldError, match="a command of your own"):
        extension_patch(head_pod(command=command))


@pytest.mark.parametrize(
    "command", [["bash", "-lc", "--"], ["sh", "-c"], ["tini", "--", "/bin/bash", "-euo", "pipefail", "-c"]]
)
def test_a_bare_shell_gets_the_script(command):
    (script,) = patched(head_pod(command=command), extension_patch)["spec"]["containers"][1]["args"]
    assert names.EXTENSION_PATH in script


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"command": ["sh", "-c", "python mine.py"]}, "autoscalerOptions.args: .* a command of your own"),
        ({"command": ["python", "mine.py"]}, "autoscalerOptions.args: .* a command of your own"),
        ({"args": [f"{START}; sleep 5"]}, "autoscalerOptions.args: .* a command of your own"),
        (
            {"volumeMounts": [{"name": "ray-logs", "mountPath": "/opt/scalegate/"}]},
            "volumeMounts: 'ray-logs' is mounted",
        ),
    ],
)
def test_a_head_that_leaves_no_way_in_says_why(own, message):
    with pytest.raises(FieldError, match=message):
        extension_patch(head_pod(**own))


@KINDS
@pytest.mark.parametrize("mode", ["elastic", None], ids=["other annotations", "no annotations"])
def test_a_ray_object_gains_only_its_priorities(kind, mode):
    obj = ray(kind, mode=mode)
    assert patched(obj, priorities_patch) == merged(
        obj, {"metadata": {"annotations": {names.PRIORITIES: "reserved=10,spot=1"}}}
    )


@KINDS
def test_a_ray_object_with_nothing_to_save_is_left_alone(kind):
    fixed = ray(kind, cluster={"enableInTreeAutoscaling": None})
    for obj in enable(ray(kind)), ray(kind, "spot = 1, reserved=10"), fixed, ray(kind) | {"spec": {}}:
        assert priorities_patch(obj) == []


def test_the_fields_win_over_the_annotation_as_everywhere():
    saved = annotations(patched(ray(saved="reserved=3,cpu=2"), priorities_patch))[names.PRIORITIES]
    assert saved == "reserved=10,cpu=2,spot=1"


def test_an_object_whose_annotations_are_full_is_not_pushed_over_the_limit():
    assert (
        priorities_patch(merged(ray(mode=None), {"metadata": {"annotations": {"a": "x" * (256 * 1024 - 5)}}}))
        == []
    )
