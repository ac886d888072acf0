"""`enable` and then `disable` lose nothing of the user's."""

import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from scalegate.cli.main import build_app
from scalegate.contract import names
from scalegate.contract.fields import FieldError, annotations, runs_extension, worker_groups
from scalegate.errors import UserError
from scalegate.manifests.enabling.objects import disable, enable
from scalegate.manifests.enabling.record import ADDED, CHANGED
from scalegate.manifests.ray_objects import as_cluster
from scalegate.manifests.shipping import bundle
from scalegate.manifests.shipping.command import PLAIN_START, SCRIPT
from scalegate.manifests.text.syntax import dump_yaml
from tests.support.manifests import as_json, disabled, enabled, objects_in, ray_object

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def some_of(fields):
    """Each field is absent, or has one of its values."""
    return st.fixed_dictionaries({}, optional={key: st.sampled_from(each) for key, each in fields.items()})


@st.composite
def ray_objects(draw):
    obj = ray_object(draw(st.sampled_from(["RayCluster", "RayJob", "RayService"])), autoscalerOptions=None)
    spec = as_cluster(obj)["spec"]
    own = {
        names.PRIORITIES: [None, "", "reserved=5", " spot = 1, reserved=10", "spot=7,gone=2"],
        names.IDLE_SECONDS: ["600", "1.8e3"],
        names.IDLE_ACTION: ["delete", "suspend"],
        names.ON_REFUSAL: ["wait", "fall-back"],
        "note": ['Zoë: "#1"\n'],
    }
    options = {
        "version": ["v2"],
        "args": [
            None,
            [],
            [PLAIN_START],
            [f"{PLAIN_START}\n"],
            [f" {PLAIN_START}"],
            [f"id\n{PLAIN_START}\n"],
        ],
        "volumeMounts": [None, [], [{"name": "a", "mountPath": "/a"}]],
    }
    volumes = [None, [], [{"name": names.EXTENSION_CONFIG_MAP, "emptyDir": {}}]]
    obj["metadata"] |= draw(st.fixed_dictionaries({}, optional={"annotations": st.none() | some_of(own)}))
    spec |= draw(st.fixed_dictionaries({}, optional={"autoscalerOptions": st.none() | some_of(options)}))
    spec["headGroupSpec"]["template"]["spec"] |= draw(some_of({"volumes": volumes}))
    for group in spec["workerGroupSpecs"]:
        del group["priority"]
        group |= draw(some_of({"priority": [0, 10, -1], "replicas": [None, 0, 1, 4], "minReplicas": [1, 3]}))
    return obj


FLAGS = st.tuples(
    st.sampled_from([{}, {"idle_seconds": 600}, {"idle_seconds": 1800, "idle_action": "suspend"}]),
    some_of({"on_refusal": ["wait", "fall-back"]}),
).map(lambda parts: parts[0] | parts[1])


@settings(SEEDED, max_examples=300)
@given(ray_objects(), st.lists(FLAGS, min_size=1, max_size=3))
def test_after_any_runs_of_enable_disable_gives_the_object_back(obj, runs):
    on = obj
    for flags in runs:
        on = enable(on, **flags)
        assert enable(on, **flags) == enable(on) == on
    assert runs_extension(as_cluster(on))
    assert all((each.get("replicas") or 0) >= each["minReplicas"] for each in worker_groups(as_cluster(on)))
    assert disable(on) == obj


@settings(SEEDED, max_examples=100)
@given(ray_objects(), FLAGS, st.sampled_from([2, 4]))
def test_a_file_keeps_its_meaning_and_every_comment(obj, flags, every):
    lines, in_block = [], None  # a comment cannot stand inside a block of text
    for number, line in enumerate(dump_yaml(obj).splitlines()):
        indent = len(line) - len(line.lstrip())
        in_block = in_block if in_block is not None and indent > in_block else None
        lines.append(f"{line}  # note {number}" if in_block is None and number % every == 0 else line)
        in_block = indent if line.endswith("|") else in_block
    text = "\n".join([*lines, ""])
    assert objects_in(text) == [obj]
    on = enabled(text, **flags)
    back = disabled(on)
    assert objects_in(back) == [obj]
    assert sorted(re.findall("# note.*", back)) == sorted(re.findall("# note.*", text))


OWN = {names.PRIORITIES: "reserved=5", names.IDLE_SECONDS: "600", names.IDLE_ACTION: "delete"}


def test_the_users_own_settings_give_way_and_come_back():
    on = enable(ray_object(annotations=OWN), idle_seconds=900, idle_action="suspend")
    assert [annotations(on)[name] for name in OWN] == ["reserved=10,spot=1", "900", "suspend"]
    assert annotations(disable(on)) == OWN


def test_what_the_user_has_changed_since_stays():
    on = enable(ray_object(annotations=OWN), idle_seconds=900)
    on["metadata"]["annotations"][names.IDLE_SECONDS] = "7200"
    assert annotations(disable(on))[names.IDLE_SECONDS] == "7200"
    assert annotations(disable(enable(on, idle_seconds=100)))[names.IDLE_SECONDS] == "7200"


def test_a_priority_whose_field_kueue_has_erased_outlives_the_older_entry():
    live = enable(ray_object(annotations={names.PRIORITIES: "reserved=5,spot=3"}))
    del live["spec"]["workerGroupSpecs"][0]["priority"]
    assert annotations(disable(live)) == {names.PRIORITIES: "reserved=10,spot=3"}


def test_what_release_0_1_enabled_is_left_as_it_is_and_disables_cleanly():
    volume = {"name": "scalegate-autoscaler", "configMap": {"name": "scalegate-autoscaler", "optional": True}}
    mount = {"name": "scalegate-autoscaler", "mountPath": "/opt/scalegate", "readOnly": True}
    old = ray_object(
        annotations={
            "scalegate.dev/priorities": "reserved=10,spot=1",
            "scalegate.dev/idle-termination-seconds": "1800",
            "scalegate.dev/idle-action": "suspend",
            "scalegate.dev/added-by-enable": "idle-termination-seconds,priorities",
        },
        volumes=[volume],
        autoscalerOptions={"version": "v2", "args": [SCRIPT], "volumeMounts": [mount]},
    )
    assert enable(old) == old
    assert disable(old) == ray_object(annotations={"scalegate.dev/idle-action": "suspend"})


@pytest.mark.parametrize("record", ["{", "[]", '{"a": 1}', '{"idle-action": {"from": 5, "to": "delete"}}'])
def test_a_damaged_record_is_named(record):
    with pytest.raises(FieldError, match=f"{CHANGED}: .*restore it"):
        disable(ray_object(annotations=OWN | {CHANGED: record}))


def test_a_later_releases_entries_are_passed_over():
    later = {CHANGED: json.dumps({"spec": {"from": 1, "to": 2}}), ADDED: "new-setting"}
    assert disable(ray_object(annotations=later)) == ray_object()


def with_group(**fields):
    return ray_object(workerGroupSpecs=[{"groupName": "own", "minReplicas": 3, **fields}])


@pytest.mark.parametrize(
    ("fields", "replicas", "said"),
    [
        ({"replicas": 1}, 3, "workerGroupSpecs[0].replicas was 1, and is now 3"),
        ({}, 3, "was not set"),
        ({"replicas": 4}, 4, None),
        ({"replicas": 1, "suspend": True}, 1, None),
        ({"replicas": 1, "maxReplicas": 2}, 1, None),
        ({"replicas": "1"}, "1", None),
    ],
)
def test_replicas_are_raised_to_the_minimum(fields, replicas, said):
    warnings = []
    assert worker_groups(enable(with_group(**fields), warn=warnings.append))[0]["replicas"] == replicas
    assert [said in each for each in warnings] == [True] * bool(said)


def test_disable_never_shrinks_a_live_cluster():
    live = enable(with_group(replicas=1))
    live["metadata"]["uid"] = "1"
    assert worker_groups(disable(live))[0]["replicas"] == 3


MERGED_LAST = """\
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: c
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    template:
      spec:
        containers: [{name: ray}]
  workerGroupSpecs:
  - &first
    groupName: reserved
    replicas: 0
    maxReplicas: 20
  - maxReplicas: 5
    <<: *first
    groupName: spot
"""


def test_a_key_above_a_merge_stays_as_written_with_a_warning():
    warnings = []
    on = enabled(MERGED_LAST, warnings.append)
    assert "  - maxReplicas: 5\n" in on
    assert any(each.startswith("in.yaml:16: 'maxReplicas' stands above a <<") for each in warnings)
    assert disabled(on) == MERGED_LAST


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  - maxReplicas: 5\n", "  - replicas: 3\n    minReplicas: 3\n"),
        ("        containers: [{name: ray}]\n", "        volumes: [{name: a}]\n        <<: {volumes: []}\n"),
    ],
)
def test_such_a_key_that_enable_would_change_is_an_error(old, new):
    with pytest.raises(UserError, match=r"in\.yaml:\d+: .* move the << to the top"):
        enabled(MERGED_LAST.replace(old, new))


def test_what_the_user_has_added_to_the_config_map_stays():
    adapted = bundle.config_map() | {
        "data": {"a": "b"},
        "binaryData": {"own": "AA==", "scalegate.zip": "b2xk"},
    }
    on = enabled(as_json(ray_object(), adapted))
    zipped = bundle.config_map()["binaryData"]
    assert objects_in(on)[1:] == [adapted | {"binaryData": {"own": "AA=="} | zipped}]
    assert objects_in(disabled(on)) == [ray_object(), adapted | {"binaryData": {"own": "AA=="}}]


def run(text, *arguments):
    return CliRunner().invoke(build_app(arguments[0]), [*arguments, "-f", "-"], input=text)


def test_a_generated_name_gets_a_warning_and_a_way_out():
    job = as_json(ray_object("RayJob") | {"metadata": {"generateName": "trial-"}})
    first, later = run(job, "enable"), run(job, "enable", "--no-config-map")
    assert "pass --no-config-map" in first.stderr
    assert "generateName" not in later.stderr
    assert objects_in(later.stdout) == objects_in(first.stdout)[1:]
    assert run(first.stdout, "enable", "--no-config-map").stdout == later.stdout


@pytest.mark.parametrize("choice", ["fall-back", "wait"])
def test_on_refusal_is_written_and_undone(choice):
    text = dump_yaml(ray_object("RayJob"))
    on = run(text, "enable", "--on-refusal", choice).stdout
    assert annotations(objects_in(on)[1])[names.ON_REFUSAL] == choice
    assert run(on, "disable").stdout == text
