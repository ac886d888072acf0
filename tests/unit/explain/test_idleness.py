"""What `status`, `why` and `doctor` say of idleness and of settings, and what `keep` takes."""

import json
import time

import pytest

from scalegate.contract import names
from scalegate.contract.injection import ENABLED
from scalegate.contract.settings import format_defaults
from scalegate.contract.times import format_time, parse_time
from scalegate.errors import UserError
from scalegate.explain.status.idleness import idle_cell, idle_json, idle_sentence, idle_state
from scalegate.model.endings import Ended
from scalegate.operator.keeping import keep
from scalegate.sandbox.builders import Group, merged
from tests.support.explain import data, queue, ray, run, stored
from tests.support.objects import T0, cluster, view_of

SECONDS = {names.IDLE_SECONDS: "1800"}
EXPIRED = {names.IDLE_EXPIRED: "true"}
ENFORCE = {names.ENFORCE: "true"}
ENDED = Ended(
    uid="ray", action="suspend", time=T0 - 7200, idle_since=T0 - 9030, threshold=1800, workers={"a": 2}
)


def record(**fields):
    return {names.AUTOSCALER: json.dumps({"uid": "ray", **fields})}


def idle_for(seconds, **more):
    return SECONDS | record(idleSince=format_time(T0 - seconds), **more)


def kept(seconds):
    return {names.KEEP_UNTIL: format_time(T0 + seconds)}


def defaults(values):
    return {names.DEFAULTS: format_defaults("ray", values, {})}


# T0 is 2027-01-15T08:00:00Z.
WORDS = {
    "idle": (
        idle_for(600),
        {},
        "idle 10m of 30m, expires 08:20Z",
        "keep it past 2027-01-15T08:20:00Z: scalegate keep",
    ),
    "kept": (
        idle_for(600) | kept(86400),
        {},
        "idle 10m, kept until 2027-01-16T08:00Z",
        "idle in 1d, it will be deleted",
    ),
    "kept, under an old extension's mark": (
        idle_for(3600, expiredAt=format_time(T0)) | EXPIRED | kept(3600),
        {},
        "idle 1h, kept until 09:00Z",
        "is kept until 2027-01-15T09:00:00Z.",
    ),
    "kept, under another's mark": (
        SECONDS | EXPIRED | kept(60),
        {},
        "idle, kept until 08:01Z",
        "It is marked idle, and",
    ),
    "kept up to the limit": (
        idle_for(600) | kept(86400) | defaults({names.MAX_KEEP: "7200"}),
        {},
        "idle 10m, kept until 09:50Z",
        "as long as its Namespace allows",
    ),
    "overdue": (idle_for(3600), {}, "unknown", "should have marked it at 2027-01-15T07:30:00Z"),
    "no keep would hold": (
        idle_for(600) | defaults({names.MAX_KEEP: "0"}),
        {},
        "idle 10m of 30m, expires 08:20Z",
        "Its Namespace lets nobody keep it past 2027-01-15T08:20:00Z.",
    ),
    "marked by an extension that is gone": (
        idle_for(3600, expiredAt=format_time(T0 - 1800), confirmedAt=format_time(T0 - 1790)) | EXPIRED,
        {},
        "unknown",
        "stopped confirming",
    ),
    "kept for good": (idle_for(600) | {names.KEEP_UNTIL: "x"}, {}, "idle 10m, kept", "keeps it for good"),
    "busy and kept": (
        SECONDS | record(busy="x") | kept(60),
        {},
        "busy",
        "but not before 2027-01-15T08:01:00Z.",
    ),
    "an old extension": (
        defaults(SECONDS) | record(version="0.1.0"),
        {},
        "unknown",
        "too old to read the Namespace's",
    ),
    "ignored by the Namespace": (
        defaults({names.IGNORE: "true"}),
        {},
        "off",
        "ignore is set on the Namespace",
    ),
    "an unreadable ignore": (
        SECONDS | {names.IGNORE: "yes"},
        {},
        "off",
        "'yes' is not valid; use true or false",
    ),
    "suspended by us": (
        {names.SUSPENDED: ENDED.as_text()},
        {"suspend": True},
        "suspended 2h ago",
        "It was suspended for being idle at 2027-01-15T06:00:00Z, 2h ago. It had been idle for 30m30s, and "
        "its own threshold was 30m. It had a head and 2 replicas of a. "
        "To bring it back: scalegate resume ray -n team",
    ),
    "a damaged record": (
        {names.SUSPENDED: '{"time": 1}'},
        {"suspend": True},
        "suspended",
        "no idle timer runs",
    ),
    "suspended by Ray": (
        {},
        {"idleSuspend": True},
        "suspended",
        "Ray's own idle policy has suspended it. To bring",
    ),
}


@pytest.mark.parametrize(("marks", "spec", "cell", "words"), WORDS.values(), ids=list(WORDS))
def test_idleness_in_words(marks, spec, cell, words):
    view = view_of(cluster(annotations=marks, spec=spec))
    (found,) = view.clusters
    idle = idle_state(view, found, T0)
    assert idle_cell(idle, found, T0) == cell
    assert words in idle_sentence(idle, found, T0)
    assert json.loads(json.dumps(idle_json(idle, found), allow_nan=False))["state"] == idle.state


def namespace(annotations=None, labels=None):
    metadata = {"name": "default", "annotations": annotations or {}, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def annotated(annotations, obj=None, key="annotations"):
    return merged(obj or ray(), {"metadata": {key: annotations}})


def test_each_setting_is_shown_with_where_it_came_from():
    own = annotated({names.IDLE_SECONDS: "600", names.IDLE_ACTION: "suspend", names.IGNORE: "true"})
    objects = [namespace(SECONDS | ENFORCE), *queue(), own]
    assert data("status", objects=objects)["items"][0]["settings"] == {
        names.ENFORCE: {"value": "true", "source": "enforced", "overrides": None},
        names.IDLE_SECONDS: {"value": "1800", "source": "enforced", "overrides": "600"},
        names.IDLE_ACTION: {"value": "suspend", "source": "cluster", "overrides": None},
        names.PRIORITIES: {"value": "reserved=10,spot=1", "source": "cluster", "overrides": None},
    }
    assert "idle-termination-seconds=1800 (enforced)" in run("status", "-o", "wide", objects=objects).stdout
    text = run("why", objects=objects).stdout
    assert "seconds is 1800, enforced by the Namespace, which overrides the cluster's own 600." in text
    assert "Its own ignore does nothing" in text


def test_files_are_ranked_by_flavor_as_the_controller_would():
    plain = annotated({names.PRIORITIES: None}, ray(Group("spot"), Group("reserved")))
    (status,) = data("status", objects=[namespace({names.RANK_BY: "flavor-order"}), *queue(), plain])["items"]
    assert {name: each["priority"] for name, each in status["groups"].items()} == {"reserved": 2, "spot": 1}


def on_head(annotations):
    return merged(
        ray(), {"spec": {"headGroupSpec": {"template": {"metadata": {"annotations": annotations}}}}}
    )


FINDINGS = {
    "a label": (
        [annotated({names.IGNORE: "true"}, key="labels")],
        "The label scalegate.dev/ignore does nothing",
    ),
    "a pod template": ([on_head(SECONDS)], "does nothing on the head's pod template"),
    "enforce on a cluster": ([annotated(ENFORCE)], "make it an annotation of the Namespace"),
    "enabled on a cluster": (
        [annotated({ENABLED: "true"}, key="labels")],
        "make it a label of the Namespace",
    ),
    "enabled as an annotation": ([namespace({ENABLED: "true"}), ray()], "make it a label of the Namespace"),
    "a default as a label": ([namespace(labels=SECONDS), ray()], "does nothing on a Namespace"),
    "a queue": ([annotated(SECONDS, queue()[-1]), ray()], "does nothing on a LocalQueue"),
    "a typo": ([annotated({"scalegate.dev/idle-acton": "suspend"})], "write scalegate.dev/idle-action"),
    "another domain": ([annotated({"scalegate.io/ignore": "true"})], "write scalegate.dev/ignore"),
    "an action alone": ([annotated({names.IDLE_ACTION: "suspend"})], "does nothing without a threshold"),
    "ranks beside priorities": ([annotated({names.RANK_BY: "flavor-order"})], "that has priorities"),
    "overridden": (
        [namespace(SECONDS | ENFORCE), annotated({names.IDLE_SECONDS: "99"})],
        "setting-overridden",
    ),
    "not handed over": ([namespace(SECONDS), stored(ray())], "defaults-not-applied"),
    "a bad default": (
        [namespace({names.IDLE_SECONDS: "1h"}), ray()],
        "on the Namespace: '1h' is not a number",
    ),
    "all in place": (
        [namespace(SECONDS, {ENABLED: "true"}), annotated({names.IDLE_ACTION: "suspend"})],
        None,
    ),
    "a later release's": ([annotated({"scalegate.dev/return-after-seconds": "60"})], None),
}


@pytest.mark.parametrize(("objects", "words"), FINDINGS.values(), ids=list(FINDINGS))
def test_a_setting_that_does_nothing_gets_a_finding(objects, words):
    found = [" ".join(each.values()) for each in data("doctor", objects=[*queue(), *objects])["findings"]]
    assert [words in each for each in found] == ([True] if words else []), found


class OneCluster:
    """The API server's part in `keep`."""

    def __init__(self, marks, **more):
        self.stored = cluster(annotations=marks, **more)

    def get(self, *_):
        return self.stored

    def patch(self, kind, namespace, name, patch):
        self.stored = merged(self.stored, patch)
        return self.stored


LIMIT = defaults({names.MAX_KEEP: "14400"})


@pytest.mark.parametrize(
    ("server", "ending"),
    [
        (OneCluster(idle_for(600)), "is kept until 2027-01-15T12:00:00Z"),
        (OneCluster(idle_for(600) | LIMIT), "limit on keeping counts from the last activity"),
        (OneCluster({}), "though idle termination is off for it anyway"),
        (OneCluster(SECONDS, spec={"suspend": True}), "scalegate resume ray -n team"),
    ],
)
def test_keep_says_what_it_comes_to(server, ending):
    assert keep(server, "team", "ray", T0 + 14400, T0).endswith(ending)
    assert parse_time(server.stored["metadata"]["annotations"][names.KEEP_UNTIL]) == T0 + 14400


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (OneCluster(SECONDS | LIMIT), "at most 4h"),
        (OneCluster(SECONDS | defaults(kept(60) | ENFORCE)), "its Namespace enforces"),
        (OneCluster(SECONDS, owner=("RayJob", "job")), "belongs to RayJob job"),
    ],
)
def test_keep_refuses_what_would_not_hold(server, words):
    with pytest.raises(UserError, match=words):
        keep(server, "team", "ray", T0 + 14460, T0)
    assert names.KEEP_UNTIL not in server.stored["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "exactly one of"),
        (["--for=1h", "--cancel"], "exactly one of"),
        (["--for=4 hours"], "is not a duration"),
        (["--for=0"], "is not in the future"),
        (["--for=99999999d"], "is too far away"),
        (["--until=Monday"], "is not a time"),
        ([f"--until={format_time(time.time() - 60)}"], "is not in the future"),
    ],
    ids=["none", "two", "words", "zero", "endless", "a day's name", "the past"],
)
def test_keep_checks_its_flags_before_it_connects(flags, words, tmp_path):
    result = run("keep", "ray", f"--kubeconfig={tmp_path / 'none'}", *flags)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
