import difflib

import pytest
from typer.testing import CliRunner

from scalegate.cli.main import build_app
from scalegate.errors import UserError
from scalegate.manifests.enabling import objects
from scalegate.manifests.ray_objects import is_ray_object
from scalegate.manifests.shipping import bundle
from scalegate.manifests.text.syntax import dump_yaml
from tests.support.manifests import SAMPLE, as_json, disabled, enabled, objects_in, ray_object

PLAIN = dump_yaml(ray_object())
NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}}
SHARED = f"""\
kind: List
items:
- apiVersion: ray.io/v1
  kind: RayCluster
  metadata: &metadata
    name: a
  spec: &spec  # for all three
    {dump_yaml(ray_object()["spec"]).replace(chr(10), chr(10) + "    ").strip()}
- apiVersion: ray.io/v1
  kind: RayJob
  metadata:
    <<: *metadata
    name: b
  spec:
    rayClusterSpec: *spec
"""
REVERSIBLE = {
    "as people write": SAMPLE.read_text(),
    "plain": PLAIN,
    "leading separator": f"# head\n---\n{PLAIN}--- # two\n{dump_yaml(ray_object(name='d'))}---\n",
    "flow": dump_yaml(ray_object(), flow=True),
    "List": dump_yaml({"kind": "List", "items": [NAMESPACE, ray_object(namespace="a")]}),
    "typed list": dump_yaml({"apiVersion": "ray.io/v1", "kind": "RayClusterList", "items": [ray_object()]}),
    "a shared spec": SHARED,
}
REWRITTEN = {
    "JSON": as_json(NAMESPACE, ray_object()),
    "a spec shared with a fixed cluster": f"{SHARED}- apiVersion: ray.io/v1\n  kind: RayCluster\n"
    "  spec: {<<: *spec, enableInTreeAutoscaling: no}\n",
    "a spec shared with another kind": f"{SHARED}- {{apiVersion: v1, kind: X,\n"
    "   metadata: *metadata, spec: *spec}\n",
    "empty fields": PLAIN.replace("  name: c\n", "  name: c\n  annotations:\n"),
}


def expected(obj):
    try:
        return objects.enable(obj) if is_ray_object(obj) else obj
    except objects.Unsuitable:
        return obj


@pytest.mark.parametrize("text", (REVERSIBLE | REWRITTEN).values(), ids=list(REVERSIBLE | REWRITTEN))
def test_only_ray_objects_change_and_only_once(text):
    warnings = []
    on = enabled(text, warnings.append)
    assert [obj for obj in objects_in(on) if not bundle.is_config_map(obj)] == list(
        map(expected, objects_in(text))
    )
    assert enabled(on) == on
    assert not any("written anew" in each for each in warnings)


@pytest.mark.parametrize("text", REVERSIBLE.values(), ids=list(REVERSIBLE))
def test_disable_gives_the_same_bytes_back(text):
    assert disabled(enabled(text, idle_seconds=600)) == text
    assert disabled(text) == text


def test_lines_are_only_added():
    text = SAMPLE.read_text()
    assert {line[0] for line in difflib.ndiff(text.splitlines(), enabled(text).splitlines())} == {" ", "+"}


def test_a_layout_that_cannot_be_edited_is_written_anew():
    text, warnings = PLAIN.replace("metadata:\n  name: c", "metadata:\n  ? name\n  : c"), []
    assert objects_in(enabled(text, warnings.append))[1] == objects.enable(ray_object())
    assert "written anew" in warnings[0]


@pytest.mark.parametrize("pack", [list, lambda items: [{"kind": "List", "items": items}]])
def test_each_namespace_gets_one_config_map_before_its_clusters(pack):
    stale = bundle.config_map("b") | {"binaryData": {"scalegate.zip": "b2xk"}}
    a, b, bare = (ray_object(namespace=namespace) for namespace in ("a", "b", None))
    late = bundle.config_map("a")
    found = objects_in(enabled("---\n".join(map(dump_yaml, pack([NAMESPACE, stale, a, b, late, a, bare])))))
    assert [obj if bundle.is_config_map(obj) else obj["kind"] for obj in found] == [
        "Namespace",
        bundle.config_map("b"),
        bundle.config_map("a"),
        *["RayCluster"] * 3,
        bundle.config_map(),
        "RayCluster",
    ]


FIXED = ray_object(name="fixed", enableInTreeAutoscaling=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no RayCluster"),
        (as_json(NAMESPACE), "no RayCluster"),
        (as_json(FIXED), "in.yaml:1: RayCluster fixed: spec.enableInTreeAutoscaling"),
        (
            as_json(ray_object(), ray_object("RayJob", workerGroupSpecs=3)),
            "in.yaml:2: RayJob c: spec.rayClusterSpec",
        ),
    ],
)
def test_errors(text, message):
    with pytest.raises(UserError, match=message):
        enabled(text)


def test_the_command_keeps_warnings_out_of_its_output():
    text = as_json(FIXED, ray_object("RayService"), ray_object(upgradeStrategy={"type": "Recreate"}))
    flags = ["--idle-termination", "30m", "--idle-action", "suspend"]
    result = CliRunner().invoke(build_app("enable"), ["enable", "-f", "-", *flags], input=text)
    assert result.stdout == enabled(text, idle_seconds=1800, idle_action="suspend")
    for warning in (
        "left unchanged",
        "never ended",
        "rolls a running RayService",
        "recreates",
        "new head pod",
    ):
        assert warning in result.stderr


def test_a_service_that_never_upgrades_is_said_to_keep_its_cluster():
    service, warnings = ray_object("RayService"), []
    service["spec"]["upgradeStrategy"] = {"type": "None"}
    enabled(as_json(service), warnings.append)
    assert "keeps its cluster as it is" in warnings[0]
    assert not any("rolls" in each for each in warnings)


@pytest.mark.parametrize(
    "flag",
    ["--idle-termination=soon", "--idle-termination=-5m", "--idle-action=stop", "--on-refusal=fallback"],
)
def test_the_command_rejects_a_bad_flag(flag):
    result = CliRunner().invoke(build_app("enable"), ["enable", "-f", str(SAMPLE), flag])
    assert (result.exit_code, result.stdout) == (2, "")
    assert flag.partition("=")[0] in result.stderr
