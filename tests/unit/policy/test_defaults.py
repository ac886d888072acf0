"""Defaults on the Namespace: what counts for a cluster, and what the controller hands to its extension."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalegate.contract import names
from scalegate.contract.settings import NAMESPACE_SETTINGS, Source, format_defaults, priorities_of, setting
from scalegate.model.clusters import parse_cluster
from scalegate.model.parents import stand_in_uid
from scalegate.policy.defaults import handover, is_handed_over
from scalegate.sandbox import builders
from tests.support.defaults import handed, namespace
from tests.support.objects import cluster, group, obj, queue, view_of

ENFORCE = {names.ENFORCE: "true"}
SECONDS = names.IDLE_SECONDS


def parsed(own, defaults, *groups, **more):
    return parse_cluster(handed(cluster(*groups, annotations=own, **more), namespace(defaults))[0])


SOURCES = {
    "neither": ({}, {}, None),
    "its own": ({SECONDS: "100"}, {}, ("100", Source.CLUSTER)),
    "the default": ({}, {SECONDS: "200"}, ("200", Source.NAMESPACE)),
    "its own wins": ({SECONDS: "100"}, {SECONDS: "200"}, ("100", Source.CLUSTER)),
    "enforced": ({SECONDS: "100"}, {SECONDS: "200"} | ENFORCE, ("200", Source.ENFORCED)),
    "enforce leaves what the Namespace does not set": ({SECONDS: "100"}, ENFORCE, ("100", Source.CLUSTER)),
    "a cluster cannot switch enforce off": (
        {SECONDS: "100", names.ENFORCE: "false"},
        {SECONDS: "200"} | ENFORCE,
        ("200", Source.ENFORCED),
    ),
}


@pytest.mark.parametrize(("own", "defaults", "want"), SOURCES.values(), ids=list(SOURCES))
def test_where_a_setting_comes_from(own, defaults, want):
    found = setting(handed(cluster(annotations=own), namespace(defaults))[0], SECONDS)
    assert (found and (found.value, found.source)) == want


def test_the_field_is_the_clusters_own_value():
    field = {"autoscalerOptions": {"idleTerminationSeconds": 100}}
    assert parsed({}, {SECONDS: "200"}, spec=field).idle.seconds == 100
    assert parsed({}, {SECONDS: "200"} | ENFORCE, spec=field).idle.seconds == 200


@pytest.mark.parametrize(
    ("own", "defaults", "ignored", "carries_defaults"),
    [
        ("true", {SECONDS: "200"}, True, False),
        ("true", ENFORCE, False, True),
        (None, {names.IGNORE: "true"}, True, True),
        ("false", {names.IGNORE: "true"}, False, True),
        ("false", {names.IGNORE: "true"} | ENFORCE, True, True),
    ],
)
def test_ignore(own, defaults, ignored, carries_defaults):
    made = parsed({names.IGNORE: own}, defaults)
    assert (made.ignored, made.mark(names.DEFAULTS) is not None) == (ignored, carries_defaults)


def test_a_default_threshold_passes_over_the_clusters_of_jobs_and_services():
    made = parsed({}, {SECONDS: "30"}, owner=("RayJob", "job"))
    assert (made.idle, made.problems) == (None, ())


def test_moving_back_and_borrowing_last_can_be_defaults():
    made = parsed({}, {names.RETURN_AFTER: "600", names.BORROWING: "last"})
    assert (made.return_after, made.borrows_last, made.uses_room) == (600, True, True)


A_FIRST = {names.PRIORITIES: "a=2,b=1"}
BY_FLAVOR = {names.RANK_BY: "flavor-order"}
PRIORITIES = {
    "the default": ({}, A_FIRST, 0, {"a": 2, "b": 1}),
    "its own annotation, as a whole": ({names.PRIORITIES: "b=1"}, A_FIRST, 0, {"b": 1}),
    "its own field": ({}, A_FIRST, 1, {"b": 1}),
    "enforced over the field": ({}, A_FIRST | ENFORCE, 7, {"a": 2, "b": 1}),
    "by flavor": ({}, BY_FLAVOR, 0, {"a": 1, "b": 2}),
    "by flavor, on the cluster": (BY_FLAVOR, {}, 0, {"a": 1, "b": 2}),
    "priorities beat flavors": ({names.PRIORITIES: "a=5"}, BY_FLAVOR | ENFORCE, 0, {"a": 5}),
    "defaults for other groups do not": ({}, BY_FLAVOR | {names.PRIORITIES: "x=1"}, 0, {"a": 1, "b": 2}),
    "opted out of flavors": ({names.RANK_BY: "none"}, BY_FLAVOR, 0, {}),
}


@pytest.mark.parametrize(("own", "defaults", "field", "want"), PRIORITIES.values(), ids=list(PRIORITIES))
def test_both_halves_see_the_same_priorities(own, defaults, field, want):
    groups = group("a", 0), group("b", 0, priority=field)
    made = cluster(*groups, annotations=own, labels={builders.QUEUE_LABEL: "main"})
    raw = handed(made, namespace(defaults), queue(b=1, a=1))[0]
    assert priorities_of(raw, pytest.fail) == want
    assert {each.name: each.priority for each in parse_cluster(raw).groups if each.priority} == want
    # Only what the user wrote is saved for them.
    assert parse_cluster(raw).unsaved_priorities == (f"b={field}" if field else "")


def test_ranks_in_pod_mode_with_ties_and_a_group_that_no_flavor_takes():
    pools = {"late": "spot", "first": "reserved", "twin": "reserved", "lost": "nowhere"}
    groups = [group(name, 0, pool=pool, queue="main") for name, pool in pools.items()]
    raw = handed(cluster(*groups, annotations=BY_FLAVOR), queue(reserved=None, spot=1))[0]
    assert priorities_of(raw, pytest.fail) == {}  # one ranked group is no order

    quotas = builders.resource_group({"reserved": 1, "spot": 1})
    both = [*queue(spot=1, spec={"resourceGroups": [quotas]}), builders.flavor("reserved", "reserved")]
    raw = handed(cluster(*groups, annotations=BY_FLAVOR), both)[0]
    assert priorities_of(raw, pytest.fail) == {"first": 2, "twin": 2, "late": 1}


def test_a_job_that_has_no_cluster_yet_follows_its_namespace():
    spec = {"rayClusterSpec": {"workerGroupSpecs": [group("a", 1), group("b", 0)]}}
    view = view_of(obj("RayJob", "job", spec), namespace(A_FIRST | {names.ON_REFUSAL: "fall-back"}))
    stand_in = view.clusters.get(stand_in_uid("job"))
    assert [each.priority for each in stand_in.groups] == [2, 1]
    assert stand_in.settings.get(names.ON_REFUSAL).value == "fall-back"
    view.add(namespace())
    assert view.clusters.get(stand_in_uid("job")).settings.get(names.ON_REFUSAL) is None


TAMPERED = {
    "edited": format_defaults("ray", {names.IGNORE: "true"}, {}),
    "copied": format_defaults("another", {SECONDS: "200"} | ENFORCE, {}),
    "removed": None,
    "damaged": "{",
    "wrong types": '{"uid": "ray", "namespace": [1], "ranks": {"a": "x"}}',
    "oversized": "x" * 100_000,
}


@pytest.mark.parametrize("text", TAMPERED.values(), ids=list(TAMPERED))
def test_whatever_a_tenant_writes_is_written_over(text):
    defaults = {SECONDS: "200"} | ENFORCE
    view = view_of(cluster(annotations={names.DEFAULTS: text}), namespace(defaults))
    assert not is_handed_over(view, view.clusters.get("ray"))
    assert handover(view, view.clusters.get("ray")) == format_defaults("ray", defaults, {})


def test_a_copy_from_another_cluster_says_nothing_to_the_extension():
    assert setting(cluster(annotations={names.DEFAULTS: TAMPERED["copied"]}), SECONDS) is None


@pytest.mark.parametrize(("own", "stays"), [({}, False), ({SECONDS: "100"}, True)])
def test_without_the_right_the_copy_goes_unless_it_spares_the_cluster(own, stays):
    defaults = {SECONDS: "200", names.IDLE_ACTION: "suspend"}
    view = view_of(handed(cluster(annotations=own), namespace(defaults))[0])
    assert (handover(view, view.clusters.get("ray")) is not None) == stays


BAD = {
    SECONDS: ("30m", "'30m' is not a number of seconds"),
    names.IDLE_ACTION: ("stop", "'stop' is not an action"),
    names.PRIORITIES: ("a", "'a' is not GROUP=INTEGER"),
    names.RANK_BY: ("flavor", "use flavor-order or none"),
    names.IGNORE: ("yes", "use true or false"),
    names.ENFORCE: ("1", "use true or false"),
    names.KEEP_UNTIL: ("Monday", "so the cluster is kept"),
    names.MAX_KEEP: ("-1", "is not a number of seconds"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_default_is_named_with_its_place(name):
    value, words = BAD[name]
    (problem,) = parsed({}, {SECONDS: "200", name: value}).problems
    assert problem.startswith(f"{name} on the Namespace: ")
    assert words in problem


def test_an_oversized_default_is_refused_and_spoils_no_other():
    defaults = {names.PRIORITIES: "a=1," * 60_000, SECONDS: "200"}
    made = parsed({}, defaults, group("a", 0))
    assert made.problems == (
        f"{names.PRIORITIES} on the Namespace: is longer than 512 characters; shorten it",
    )
    assert (made.idle.seconds, made.groups[0].priority) == (200, 0)
    assert len(made.mark(names.DEFAULTS)) < 1000


def test_the_longest_defaults_still_fit_in_the_annotation():
    made = parsed({}, dict.fromkeys(NAMESPACE_SETTINGS, "\N{ROCKET}" * 1000))
    assert made.settings.defaults.keys() == set(NAMESPACE_SETTINGS)


VALUES = st.sampled_from(["true", "false", "200", "a=1", "flavor-order", "2030-01-01T00:00:00Z"]) | st.text()
WRITTEN = st.dictionaries(st.sampled_from(NAMESPACE_SETTINGS), VALUES)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(own=WRITTEN, defaults=WRITTEN, before=WRITTEN)
def test_one_write_always_settles_it(own, defaults, before):
    marks = own | {names.DEFAULTS: format_defaults("ray", before, {})}
    made = cluster(group("a", 0, queue="main"), group("b", 0, queue="main"), annotations=marks)
    view = view_of(handed(made, namespace(defaults), queue(a=1, b=1)))
    assert is_handed_over(view, view.clusters.get("ray"))
