"""How the controller and `doctor` tell an injected cluster, and what they say of one that was missed."""

import re

import jsonpatch
import pytest

from scalegate.contract import names
from scalegate.contract.fields import FieldError
from scalegate.contract.injection import ENABLED, NOT_INJECTED
from scalegate.explain.doctor.webhook import Injection
from scalegate.model.start_command import START_VARIABLE, is_own_command
from scalegate.operator.admission.changes import extension_patch
from scalegate.operator.admission.configuration import webhooks
from scalegate.policy.idle import decide_idle
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.problems.extension import missing_extension
from scalegate.sandbox.builders import merged
from tests.support.defaults import namespace
from tests.support.objects import T0, cluster, view_of
from tests.support.webhook import START, head_pod

LABELLED = namespace(labels={ENABLED: "true"})
STOCK = merged(head_pod(uid="ray"), {"metadata": {"name": "head", "namespace": "team"}})
INJECTED = jsonpatch.apply_patch(STOCK, extension_patch(STOCK))
DECLINED = merged(STOCK, {"metadata": {"annotations": {NOT_INJECTED: "the quota is full"}}})
RECORD = {names.AUTOSCALER: '{"uid": "ray", "fallback": "active"}'}
OWN = {"autoscalerOptions": {"args": ["python mine.py"]}}
DELETE = "run kubectl delete pod -n team -l ray.io/cluster=ray,ray.io/node-type=head"


def assert_says(found, pattern):
    assert len(found) == bool(pattern), found
    assert all(re.search(pattern, each) for each in found), found


@pytest.mark.parametrize(
    ("head", "ended"),
    [(STOCK, True), (INJECTED, False), (LABELLED, False)],
    ids=["stock", "injected", "before its first head"],
)
def test_a_mark_that_the_injected_extension_has_not_confirmed_ends_nothing(head, ended):
    view, memory = (
        view_of(cluster(annotations={names.IDLE_SECONDS: "120", names.IDLE_EXPIRED: "true"}), head),
        Memory(),
    )
    decisions = [decide_idle(view, view.clusters.get("ray"), memory, T0 + at, Timers()) for at in (0, 100)]
    assert bool(decisions[-1].ending) is ended


MISSING = {
    "injected": ([cluster(), INJECTED], None),
    "injected, and its pods may not be listed": ([cluster(annotations=RECORD)], None),
    "no head yet": ([cluster(), LABELLED], None),
    "no label": ([cluster(), STOCK, namespace()], f"scalegate enable .*; or .* label {ENABLED}=true"),
    "missed": ([cluster(), STOCK, LABELLED], f"did not answer.*{DELETE}"),
    "a record from the head before": ([cluster(annotations=RECORD), STOCK, LABELLED], DELETE),
    "declined": ([cluster(), DECLINED, LABELLED], f"the quota is full.*mend that; then {DELETE}"),
    "a new head alone would not help": (
        [cluster(spec=OWN), STOCK, LABELLED],
        f"{START_VARIABLE}; then {DELETE}",
    ),
    "the first head will be declined": ([cluster(spec=OWN), LABELLED], "your own.*the next head pod"),
    "a job would fail": ([cluster(owner=("RayJob", "job")), STOCK, LABELLED], "let the job finish"),
}


@pytest.mark.parametrize(("objects", "said"), MISSING.values(), ids=list(MISSING))
def test_a_cluster_without_the_extension_is_told_what_would_give_it(objects, said):
    view = view_of(objects)
    found = [str(each) for each in missing_extension(view, view.clusters.get("ray"))]
    assert_says(found, said)


@pytest.mark.parametrize(
    "command", [None, ["bash", "-lc"], ["python"], ["sh", "-c", "mine"], ["sh", "-c", f"${START_VARIABLE}"]]
)
@pytest.mark.parametrize("args", [None, [START], [f"a; ${{{START_VARIABLE}}}"], ["mine.py"], [START, "more"]])
def test_doctor_foresees_which_commands_the_webhook_declines(command, args):
    try:
        declined = not extension_patch(
            head_pod(**{k: v for k, v in {"command": command, "args": args}.items() if v})
        )
    except FieldError:
        declined = True
    assert is_own_command(command or [], args or []) is declined


def configuration(*scope, **reach):
    return {"metadata": {"name": "scalegate"}, "webhooks": webhooks(reach, scope)}


SILENT = {"namespaces": [LABELLED], "answers": {"team": False}}
INSTALLATIONS = {
    "off": (Injection(namespaces=[namespace()], whole=True), None),
    "works": (
        Injection(configurations=[configuration()], namespaces=[LABELLED], answers={"team": True}),
        None,
    ),
    "not to be seen": (Injection(configurations=None, namespaces=[LABELLED]), None),
    "a label alone": (Injection(namespaces=[LABELLED]), "webhook-missing.*injection.enabled"),
    "out of scope": (
        Injection(configurations=[configuration("a")], namespaces=[LABELLED]),
        "webhook-missing.*scope",
    ),
    "unused": (
        Injection(configurations=[configuration()], namespaces=[namespace()], whole=True),
        "webhook-unused",
    ),
    "True": (Injection(namespaces=[namespace(labels={ENABLED: "True"})]), "webhook-label.*'True'"),
    "annotated": (Injection(namespaces=[namespace({ENABLED: "true"})]), "webhook-label.*annotation"),
    "no certificate": (
        Injection(configurations=[configuration(service={})], **SILENT),
        "answering.*no certificate",
    ),
    "down": (Injection(configurations=[configuration(caBundle="a")], **SILENT), "answering.*port 9443"),
    "left behind": (
        Injection(configurations=[configuration(url="https://a")], **SILENT),
        "answering.*kubectl delete",
    ),
    "down, to a tenant": (Injection(configurations=None, **SILENT), "answering.*ask whoever"),
}


@pytest.mark.parametrize(("injection", "said"), INSTALLATIONS.values(), ids=list(INSTALLATIONS))
def test_doctor_checks_the_installation(injection, said):
    found = [f"{each.check} {each.problem} {each.mend}" for each in injection.findings()]
    assert_says(found, said)
