"""Every reader of the contract: good values, and bad ones with the field that the error names."""

import json

import pytest

from scalegate.contract import fields, names
from scalegate.contract.fields import FieldError
from scalegate.contract.gates import Gate, format_gates, gate_names, parse_gates
from scalegate.contract.idle import SECONDS_FIELD, IdleSetting, idle_setting
from scalegate.contract.priorities import field_priorities, format_priorities, parse_priorities
from scalegate.contract.status import AutoscalerStatus, format_status, parse_status
from scalegate.contract.times import format_duration, format_time, parse_duration, parse_time

T0, T0_TEXT = 1_800_000_000, "2027-01-15T08:00:00Z"
HUGE = "x" * (fields.MAX_ANNOTATION_BYTES + 1)


def table(argnames, cases):
    return pytest.mark.parametrize(argnames, cases.values(), ids=list(cases))


def refusal(read, value, field):
    with pytest.raises(FieldError) as caught:
        read(value)
    message = str(caught.value)
    assert caught.value.field == field
    assert message.startswith(f"{field}: ")
    assert "\n" not in message
    assert len(message) < 300
    return message


def cluster(seconds=None, action=None, groups=(), spec=None, **options):
    notes = {names.IDLE_SECONDS: seconds, names.IDLE_ACTION: action}
    return {
        "metadata": {"annotations": {key: text for key, text in notes.items() if text is not None}},
        "spec": {"autoscalerOptions": options, "workerGroupSpecs": list(groups), **(spec or {})},
    }


@pytest.mark.parametrize("obj", [{}, {"metadata": None, "spec": None}, {"metadata": {}, "spec": {}}])
def test_a_bare_cluster_reads_as_empty(obj):
    assert (fields.annotations(obj), fields.worker_groups(obj), field_priorities(obj)) == ({}, [], {})
    assert (fields.is_ignored(obj), fields.runs_extension(obj), idle_setting(obj)) == (False, False, None)


@pytest.mark.parametrize(("obj", "want"), [({"a": {"b": 0}}, 0), ({"a": None}, None), ({"a": ["b"]}, None)])
def test_dig(obj, want):
    assert fields.dig(obj, "a", "b") == want


@pytest.mark.parametrize(("text", "want"), [("true", True), (" True ", True), ("false", False), ("", False)])
def test_is_ignored(text, want):
    assert fields.is_ignored({"metadata": {"annotations": {names.IGNORE: text}}}) is want


@table(
    ("options", "want"),
    {
        "in the command": ({"command": ["python", names.EXTENSION_PATH]}, True),
        "inside a shell line": ({"command": ["sh"], "args": [f"exec python {names.EXTENSION_PATH} x"]}, True),
        "another command": ({"command": ["ray"], "args": None}, False),
    },
)
def test_runs_extension(options, want):
    assert fields.runs_extension(cluster(**options)) is want


@table(
    "text",
    {
        "empty": "",
        "not JSON": "{\n",
        "a list": "[]",
        "too long": f'{{"a":"{HUGE}"}}',
        "too deep": "[" * 60_000,
    },
)
@table(("read", "field"), {"gates": (parse_gates, names.GATES), "status": (parse_status, names.AUTOSCALER)})
def test_records_must_be_json_objects(read, field, text):
    assert "remove the annotation" in refusal(read, text, field)


@table(
    ("given", "want"),
    {
        "annotation": (cluster("1800"), IdleSetting(1800, "delete")),
        "field": (cluster(idleTerminationSeconds=61), IdleSetting(61, "delete")),
        "the field wins": (cluster("junk", idleTerminationSeconds=90), IdleSetting(90, "delete")),
        "suspend": (cluster("90", "suspend"), IdleSetting(90, "suspend")),
        "fraction over a zero timeout": (cluster("0.5", idleTimeoutSeconds=0), IdleSetting(0.5, "delete")),
        "an action alone": (cluster(action="junk"), None),
    },
)
def test_idle_setting(given, want):
    assert idle_setting(given) == want


@pytest.mark.parametrize(
    "text", ["", "30m", "-1", "nan", "inf", "1e999", "true", "9" * 10_000], ids=lambda t: t[:9]
)
def test_idle_seconds_must_be_a_finite_number(text):
    assert "not a number of seconds" in refusal(idle_setting, cluster(text), names.IDLE_SECONDS)


@table(
    ("given", "field", "words"),
    {
        "zero in the field": (cluster(idleTerminationSeconds=0), SECONDS_FIELD, "(60 by default)"),
        "at the default timeout": (cluster("60"), names.IDLE_SECONDS, "(60 by default)"),
        "at the timeout": (cluster("90", idleTimeoutSeconds=90), names.IDLE_SECONDS, "(90)"),
        "under a group's timeout": (
            cluster("90", groups=[{"groupName": "gpu", "idleTimeoutSeconds": 600}]),
            names.IDLE_SECONDS,
            "(600 in group gpu)",
        ),
        "Ray 2.56's own mechanism": (
            cluster("90", noDriverTimeoutSeconds=0),
            names.IDLE_SECONDS,
            "noDriverTimeoutSeconds",
        ),
        "Ray 2.61's own mechanism": (
            cluster("90", spec={"idleTerminationOptions": {}}),
            names.IDLE_SECONDS,
            "idleTerminationOptions",
        ),
        "unknown action": (cluster("90", "Suspend"), names.IDLE_ACTION, "use delete or suspend"),
        "empty action": (cluster("90", ""), names.IDLE_ACTION, "use delete or suspend"),
    },
)
def test_bad_idle_setting(given, field, words):
    assert words in refusal(idle_setting, given, field)


def gate_text(**changes):
    return json.dumps({"gpu": {"allow": 2, "since": T0_TEXT, "retryAt": T0_TEXT} | changes})


def test_gates_round_trip():
    gates = {"gpu": Gate(0, "KueueDisagrees", T0, T0 + 60), 'odd "name"': Gate(3, "QuotaExceeded", T0, T0)}
    assert parse_gates(format_gates(gates)) == gates
    assert (format_gates({}), parse_gates(None)) == (None, {})


def test_gate_needs_no_reason_and_may_have_newer_keys():
    assert parse_gates(gate_text(newer=1)) == {"gpu": Gate(2, "QuotaExceeded", T0, T0)}


@table(
    "text",
    {
        "negative allow": gate_text(allow=-1),
        "allow as text": gate_text(allow="2"),
        "allow as a flag": gate_text(allow=True),
        "allow past int32": gate_text(allow=2**31),
        "no retryAt": gate_text(retryAt=None),
        "bad since": gate_text(since="today"),
        "not a record": '{"gpu": 2}',
    },
)
def test_bad_gate_names_its_group(text):
    assert "group 'gpu'" in refusal(parse_gates, text, names.GATES)


def test_gate_is_stale_thirty_seconds_after_its_retry():
    gate = Gate(0, "QuotaExceeded", T0, T0)
    assert (gate.is_stale(T0 + 30), gate.is_stale(T0 + 31)) == (False, True)


@table(
    ("strategy", "want"),
    {
        "none": (None, ()),
        "null": ({"scaleGate": None}, ()),
        "strings": ({"scaleGate": ["b", "a"]}, ("b", "a")),
        "objects": ({"scaleGate": [{"type": "b"}, {"type": "a"}]}, ("b", "a")),
    },
)
def test_gate_names(strategy, want):
    assert gate_names({"scaleStrategy": strategy}) == want


@pytest.mark.parametrize(
    ("text", "want"),
    [(None, {}), ("", {}), ("reserved=10,spot=1", {"reserved": 10, "spot": 1}), (" a = -1 ,, ", {"a": -1})],
)
def test_priorities(text, want):
    assert parse_priorities(text) == want
    assert parse_priorities(format_priorities(want)) == want


@pytest.mark.parametrize(
    "text", ["a", "a=", "=1", "a=1.5", "a=1 b=2", "a=1,a=2", "a=2147483648", HUGE], ids=lambda text: text[:14]
)
def test_bad_priorities(text):
    refusal(parse_priorities, text, names.PRIORITIES)


def test_only_non_zero_priority_fields_count():
    groups = [{"groupName": "a", "priority": -2}, {"groupName": "b", "priority": 0}, {"groupName": "c"}]
    assert field_priorities(cluster(groups=groups)) == {"a": -2}


@table(
    "status",
    {
        "empty": AutoscalerStatus(),
        "busy": AutoscalerStatus("0.1.0", "2.61.0", "uid", "active", 'actor `a"b`'),
        "expired": AutoscalerStatus(uid="uid", idle_since=T0, expired_at=T0 + 1, confirmed_at=T0 + 2),
    },
)
def test_status_round_trip(status):
    assert parse_status(format_status(status)) == status


def test_status_keys_are_the_documented_ones():
    times = dict.fromkeys(["idleSince", "expiredAt", "confirmedAt"], T0_TEXT)
    record = {"version": "1", "rayVersion": "2", "uid": "3", "fallback": "4", "busy": "5"} | times
    status = parse_status(json.dumps(record | {"newer": []}))
    assert status == AutoscalerStatus("1", "2", "3", "4", "5", T0, T0, T0)
    assert json.loads(format_status(status)) == record


@pytest.mark.parametrize("value", ["", "soon", T0, {}])
def test_status_with_a_bad_time(value):
    refusal(parse_status, json.dumps({"confirmedAt": value}), names.AUTOSCALER)


@pytest.mark.parametrize(
    ("text", "want"),
    [
        (T0_TEXT, T0),
        ("2027-01-15t08:00:00z", T0),
        ("2027-01-15T09:30:00+01:30", T0),
        ("2027-01-15T08:00:00.250000000Z", T0 + 0.25),
    ],
)
def test_time(text, want):
    assert parse_time(text) == want
    assert format_time(want) == T0_TEXT


@pytest.mark.parametrize(
    "text", [None, 5, "2027-01-15", "2027-01-15T08:00:00", "2027-13-15T08:00:00Z", "0001-01-01T00:00:00Z"]
)
def test_bad_time(text):
    with pytest.raises(ValueError, match=r"RFC 3339|range|month"):
        parse_time(text)


@pytest.mark.parametrize(
    ("text", "want"), [("90", 90), (" 1.5s ", 1.5), ("250ms", 0.25), ("1h30m", 5400), ("2d", 172_800)]
)
def test_duration(text, want):
    assert parse_duration(text) == want


@pytest.mark.parametrize(
    "text", ["", "m", "-5s", "1h30", "1w", "1e3", "nan", "1s" * 1000], ids=lambda t: t[:9]
)
def test_bad_duration(text):
    with pytest.raises(ValueError, match="write it like 90s"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "want"),
    [(-1, "0s"), (0.4, "0s"), (45, "45s"), (125, "2m5s"), (10_805, "3h"), (90_061, "1d1h")],
)
def test_format_duration(seconds, want):
    assert format_duration(seconds) == want
