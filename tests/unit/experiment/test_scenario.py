"""Reading a scenario, and checking it against its manifests."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from scalegate.cli.main import build_app
from scalegate.errors import UserError
from scalegate.experiment.describing import outline
from scalegate.experiment.timeline import load

EXAMPLES = Path(__file__).parents[3] / "examples"
ONE = EXAMPLES / "reserved-to-spot/manifests"
TWO = EXAMPLES / "two-teams/manifests"
CPU = {"queue": "research", "flavor": "reserved", "resource": "cpu"}
NODES = {"flavor": "reserved", "count": 2}
TAKES = {"flavor": "reserved", "requests": {"cpu": 4}}


def scenario(*steps, **more):
    head = {"apiVersion": "scalegate.dev/v1", "kind": "Scenario", "manifests": [str(ONE)]}
    return head | {"steps": list(steps or [{"demand": {"count": 1}}])} | more


@pytest.fixture
def read(tmp_path):
    def read(content, files=()):
        path = tmp_path / "s.yaml"
        path.write_bytes(content if isinstance(content, bytes) else yaml.safe_dump(content).encode())
        return load(str(path), files)

    return read


MISTAKES = {
    "a later version": (scenario(apiVersion="scalegate.dev/v2"), "apiVersion: 'scalegate.dev/v2' is unknown"),
    "not a scenario": ({"kind": "scenario"}, "kind: 'scenario' is not Scenario"),
    "an empty file": (b"", "holds no scenario"),
    "no steps": (scenario(steps=[]), "steps: is empty"),
    "an empty step": (scenario({"name": "x"}), "steps[0]: does nothing"),
    "a typo": (scenario({"demand": {"cuont": 1}}), "steps[0].demand.cuont: is no field; write count"),
    "a strange field": (
        scenario(timers={"x": 1}),
        "timers.x: is no field; the fields are autoscalerInterval",
    ),
    "an entry of a list": (scenario({"demand": [{"count": 1}, {}]}), "steps[0].demand[1].count: is missing"),
    "a bare number": (scenario({"demand": 4}), "steps[0].demand: reads as 4, which is not a mapping"),
    "a fraction": (scenario({"demand": {"count": 1.5}}), "count: reads as 1.5, which is not a whole number"),
    "true for a count": (
        scenario({"demand": {"count": True}}),
        "count: reads as True, which is not a whole number",
    ),
    "too much": (scenario({"demand": {"count": 1001}}), "count: 1001 is not valid; it should be less"),
    "Kubernetes' resource": (scenario({"demand": {"count": 1, "resources": {"cpu": 1}}}), "write CPU"),
    "a duration": (scenario({"hold": "soon"}), "steps[0].hold: 'soon' is not a duration; write it like"),
    "a long hold": (scenario({"hold": "2d"}), "steps[0].hold: '2d' is out of range"),
    "part of a second": (scenario(timers={"idleTimeout": 1.5}), "idleTimeout: Ray counts this in whole"),
    "many steps": (scenario(*[{"hold": 1}] * 101), "steps: has 101 entries; keep to 100"),
    "many changes": (scenario({"demand": [{"count": 1}] * 51}), "demand: has 51 entries; keep to 50"),
    "a name that YAML reads": (
        scenario(variants=[{"name": False}]),
        "name: reads as False, which is not text; quote it",
    ),
    "an escape in a name": (scenario(title="a\x1b[2J"), "title: 'a\\x1b[2J' holds a control character"),
    "one name twice": (scenario(variants=[{"name": "a"}] * 2), "variants[1].name: 'a' is taken"),
    "no manifests": (scenario(manifests=[]), "manifests: is missing"),
    "lost manifests": (scenario(manifests="gone"), "gone; give it relative to the scenario"),
    "which cluster": (scenario(manifests=str(TWO)), "cluster: is missing; choose from detect, transcribe"),
    "a wrong flavor": (
        scenario({"quota": CPU | {"flavor": "gold", "nominalQuota": 1}}),
        "steps[0].quota.flavor: 'gold' is no flavor of research; choose from system, reserved, spot",
    ),
    "a bad quantity": (scenario({"quota": CPU | {"nominalQuota": "4 GB"}}), "'4 GB' is not a quantity"),
    "a negative quota": (scenario({"quota": CPU | {"nominalQuota": -1}}), "nominalQuota: -1 is negative"),
    "no amount": (scenario(variants=[{"name": "a", "quota": CPU}]), "variants[0].quota: changes nothing"),
    "lending alone": (scenario({"quota": CPU | {"lendingLimit": 1}}), "research is in no cohort"),
    "a stranger leaves": (scenario({"neighbour": {"pods": 0}}), "neighbour.requests: is missing"),
    "a neighbour moves": (
        scenario({"neighbour": TAKES}, {"neighbour": {"flavor": "spot"}}),
        "steps[1].neighbour.flavor: differs from an earlier step",
    ),
    "nodes of no flavor": (
        scenario({"nodes": {"flavor": "gold", "count": 1}}),
        "steps[0].nodes.flavor: 'gold' is no ResourceFlavor of the manifests; choose from",
    ),
    "fewer than no nodes": (scenario({"nodes": NODES | {"count": -1}}), "nodes.count: -1 is not valid"),
    "a bare count of nodes": (scenario({"nodes": 2}), "steps[0].nodes: reads as 2, which is not a mapping"),
    "a typo in nodes": (scenario({"nodes": NODES | {"alocatable": {}}}), "is no field; write allocatable"),
    "Ray's resource on a node": (
        scenario(variants=[{"name": "a", "nodes": NODES | {"allocatable": {"GPU": 1}}}]),
        "variants[0].nodes.allocatable: 'GPU' would limit no pod; write it like",
    ),
    "a quota without limits": (scenario({"resourceQuota": {"hard": {}}}), "resourceQuota.hard: is empty"),
    "limits without hard": (scenario({"resourceQuota": {"pods": 2}}), "resourceQuota.pods: is no field"),
    "a device without requests": (
        scenario({"resourceQuota": {"hard": {"nvidia.com/gpu": 2}}}),
        "steps[0].resourceQuota.hard: 'nvidia.com/gpu' would limit no pod",
    ),
    "a device's limit": (scenario({"resourceQuota": {"hard": {"limits.nvidia.com/gpu": 2}}}), "limit no pod"),
    "half a pod": (scenario({"resourceQuota": {"hard": {"pods": 1.5}}}), "hard.pods: '1.5' is a fraction"),
    "a quota elsewhere": (
        scenario({"resourceQuota": {"namespace": "x", "hard": {"pods": 2}}}),
        "resourceQuota.namespace: 'x' is no namespace of a cluster; choose from research",
    ),
    "a quota's name": (scenario({"resourceQuota": {"name": "A/b", "hard": {"pods": 2}}}), "no object's name"),
    "no wait for nodes": (
        scenario(timers={"unschedulableAfter": 0}),
        "unschedulableAfter: 0 is out of range",
    ),
    "timers that clash": (
        scenario(manifests=str(EXAMPLES / "idle-notebook/manifests"), timers={"idleTermination": 5}),
        "timers: they turn idle termination off in notebook",
    ),
}


@pytest.mark.parametrize(("given", "words"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_gives_the_file_the_field_and_the_mend(read, tmp_path, given, words):
    with pytest.raises(UserError) as raised:
        read(given)
    message = str(raised.value)
    assert message.startswith(f"{tmp_path / 's.yaml'}: ")
    assert words in message
    assert "; " in message
    assert "\n" not in message


BROKEN = {
    "a missing queue": ("queue-name: main", "queue-name: x", "train: metadata.labels: LocalQueue 'x' of"),
    "a missing flavor": ("- name: spot", "- name: x", "research: spec.resourceGroups: ResourceFlavor 'x'"),
    "a real queue": ("clusterQueue: research", "clusterQueue: x", "spec.clusterQueue: ClusterQueue 'x'"),
    "a bad quota": ("nominalQuota: 16", "nominalQuota: lots", "nominalQuota: 'lots' is not a quantity"),
    "no autoscaler": ("Autoscaling: true", "Autoscaling: false", "autoscaling is off"),
    "a bad request": ("cpu: 4,", "cpu: four,", "'four' is not a quantity"),
    "a volume without its dash": (
        "        containers:\n        - name: ray-worker",
        "        volumes: {name: data}\n        containers:\n        - name: ray-worker",
        "spec.workerGroupSpecs[0].template.spec.volumes: reads as {'name': 'data'}, which is not a list",
    ),
    "a pod's annotations as a list": (
        "    template:\n",
        "    template:\n      metadata: {annotations: [a]}\n",
        "spec.headGroupSpec.template.metadata.annotations: reads as ['a'], which is not a mapping",
    ),
    "a class's labels as a list": (
        "apiVersion: v1\nkind: Namespace\nmetadata:",
        "apiVersion: scheduling.k8s.io/v1\nkind: PriorityClass\nmetadata:\n  labels: [a]",
        "PriorityClass research: metadata.labels: reads as ['a'], which is not a mapping",
    ),
    "no cluster": ("kind: RayCluster", "kind: Other", "hold no RayCluster"),
}


@pytest.mark.parametrize(("old", "new", "words"), BROKEN.values(), ids=list(BROKEN))
def test_a_mistake_in_a_manifest_is_found_before_the_run(read, tmp_path, old, new, words):
    text = "---\n".join(file.read_text() for file in sorted(ONE.iterdir()))
    (tmp_path / "m.yaml").write_text(text.replace(old, new))
    with pytest.raises(UserError) as raised:
        read(scenario(), [str(tmp_path / "m.yaml")])
    assert words in str(raised.value)


def test_nodes_and_resource_quotas_are_filled_in_and_told(read, tmp_path):
    sized = NODES | {"allocatable": {"cpu": "7500m", "nvidia.com/gpu": 1}}
    limit = {"resourceQuota": {"hard": {"requests.cpu": 0.5, "requests.nvidia.com/gpu": 2}}}
    given = scenario(
        {"nodes": sized}, limit, {"nodes": NODES | {"count": 0}}, variants=[{"name": "a", "nodes": NODES}]
    )
    experiment = read(given)
    assert [line.strip() for line in outline(experiment) if line.startswith(" ")] == [
        "nodes of reserved: 2 \u00d7 (one pod)",
        "nodes of reserved: 2 \u00d7 (cpu 7500m, nvidia.com/gpu 1)",
        "ResourceQuota research/scenario: requests.cpu 0.5, requests.nvidia.com/gpu 2",
        "nodes of reserved: none",
    ]
    assert experiment.inputs.notes == [
        "a step that runs out of nodes waits 2m; shorten timers.unschedulableAfter"
    ]

    own = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team", "namespace": "research"}}
    (tmp_path / "quota.json").write_text(json.dumps(own))
    (step,) = read(scenario(limit), [str(ONE), str(tmp_path / "quota.json")]).scenario.steps
    assert step.resource_quota[0].name == "team"


def test_settings_on_a_namespace_are_not_dropped_in_silence(read, tmp_path):
    metadata = {"name": "research", "annotations": {"scalegate.dev/causes": "QuotaExceeded"}}
    (tmp_path / "n.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    )
    (note,) = read(scenario(), [str(ONE), str(tmp_path / "n.json")]).inputs.notes
    assert "Namespace research: its scalegate.dev/ settings are left out" in note


def test_a_job_on_an_existing_cluster_is_left_out(read, tmp_path):
    spec = {"clusterSelector": {"ray.io/cluster": "train"}}
    job = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "etl"}, "spec": spec}
    (tmp_path / "job.json").write_text(json.dumps(job))
    inputs = read(scenario(), [str(ONE), str(tmp_path / "job.json")]).inputs
    assert list(inputs.clusters) == ["train"]
    assert inputs.notes == [f"{tmp_path}/job.json:1: RayJob etl is left out: it has no cluster of its own"]


def test_check_lists_the_steps_and_shows_names_as_text():
    text = "---\n".join(file.read_text() for file in sorted(ONE.iterdir()))
    argv = ["experiment", str(ONE.parent / "scenario.yaml"), "--check", "-f", "-"]
    result = CliRunner().invoke(build_app("experiment"), argv, text.replace("name: train", r'name: "a\e[2J"'))
    assert result.stdout.splitlines()[:8] == [
        "Reserved to spot",
        r"Clusters: a\x1b[2J",
        "Variant scalegate: with scalegate",
        "Variant stock Ray: without scalegate",
        "1. A neighbour takes half",
        "  neighbour asks for 1 \u00d7 (cpu 8) of research/reserved",
        "2. Work arrives",
        "  work on a\\x1b[2J needs 6 \u00d7 (CPU 4)",
    ]


def test_later_steps_inherit_what_they_leave_out(read):
    first = {"demand": {"count": 2, "resources": {"GPU": 1}, "placementGroup": "PACK"}, "neighbour": TAKES}
    second = {"demand": [{"count": 5}, {"name": "other", "count": 1}], "neighbour": {"pods": 3}}
    step = read(scenario(first, second)).scenario.steps[1]
    assert [(each.cluster, each.count, each.resources, each.placement_group) for each in step.demand] == [
        ("train", 5, {"GPU": 1}, "PACK"),
        ("train", 1, {"CPU": 1}, None),
    ]
    assert [(each.queue, each.flavor, each.pods) for each in step.neighbour] == [("research", "reserved", 3)]


CLEAN = scenario({"name": "Wörk", "demand": {"count": 2}}, {"neighbour": TAKES, "hold": "1m"})
TEXT = yaml.safe_dump(CLEAN, allow_unicode=True)
SAVED = {
    "JSON": json.dumps(CLEAN).encode(),
    "a BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "empty documents": f"---\n---\n{TEXT}---\n# end\n".encode(),
    "empty fields": f"{TEXT}variants:\ntimers:\n".encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=list(SAVED))
def test_a_file_as_people_save_it_reads_as_a_clean_one(read, content):
    assert outline(read(content)) == outline(read(CLEAN))


REFUSED = {
    "two places": (["--sandbox=x", "--context=y"], "pass one of them"),
    "an unnamed cluster": (["--kubeconfig=x"], "--context NAME"),
    "an empty name": (["--context="], "--context NAME"),
    "no Ray": ([], "scalegate[demo]"),
}


@pytest.mark.parametrize(("flags", "words"), REFUSED.values(), ids=list(REFUSED))
def test_the_command_refuses_before_it_starts_anything(monkeypatch, flags, words):
    monkeypatch.setitem(sys.modules, "ray", None)
    argv = ["experiment", str(ONE.parent / "scenario.yaml"), *flags]
    assert words in str(CliRunner().invoke(build_app("experiment"), argv).exception)
