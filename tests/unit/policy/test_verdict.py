"""What each QuotaReserved=False of Kueue 0.17 and 0.19 means, with and without detailed reasons."""

import pytest

from scalegate.model.workloads import parse_workload
from scalegate.policy.verdict import Verdict, read_verdict
from tests.support.objects import workload

SHORT = "couldn't assign flavors to pod set a: insufficient unused quota for cpu in flavor x, 1 more needed"

# The plain reason, the detailed one, and the message.
ANSWERS = {
    Verdict.REFUSED: [
        ("Pending", "WaitingForQuota", SHORT),
        ("Pending", "ExceedsMaxQuota", "current podset request (9) > maximum capacity (4)"),
        ("Pending", "NoMatchingFlavor", "flavor x doesn't match node affinity"),
        ("Pending", "TopologyPlacementFailed", 'topology "racks" allows to fit only 1 out of 2 pod(s)'),
        ("Pending", "WaitingForQuota", "Workload no longer fits after processing another workload"),
        ("Pending", "WaitingForQuota", "Workload has overlapping preemption targets with another workload"),
    ],
    Verdict.PREEMPTING: [
        ("Pending", "WaitingForPreemptedWorkloads", message)
        for message in (
            f"{SHORT}. Pending the preemption of 1 workload(s)",
            f"{SHORT}. Preempting 1 workload(s) failed, will retry.",
            ". Pending the migration of 1 workload(s)",
            "but will fit after these preemptions complete",
        )
    ],
    Verdict.HELD: [
        ("Pending", "PendingEvaluation", "The workload has failed admission checks"),
        ("Pending", "AdmissionGated", "Workload requires preemption, but it's gated"),
        ("AdmissionGated", "AdmissionGated", "Admission is gated by: example.com/budget"),
        ("Waiting", "WaitingForPodsReady", "waiting for all admitted workloads to be in PodsReady condition"),
        ("OnHold", "OnHold", "Job is on hold"),
    ],
    Verdict.MISCONFIGURED: [
        ("Pending", "Misconfigured", "workload namespace doesn't match ClusterQueue selector"),
        ("Pending", "Misconfigured", "Workload namespace doesn't match ClusterQueue selector"),
        ("Pending", "Misconfigured", "resources validation failed: requests must not exceed its limits"),
        ("Pending", "Misconfigured", "resources didn't satisfy LimitRange constraints: cpu"),
        ("Pending", "NoMatchingFlavor", "resource nvidia.com/gpu unavailable in ClusterQueue"),
    ],
    Verdict.UNDECIDED: [
        ("Pending", "PendingEvaluation", "AdmissionGatedBy cleared, waiting for quota reservation"),
        ("Pending", "Deactivated", "The workload is deactivated"),
        ("Pending", "Suspended", "ClusterQueue q is inactive"),
        ("Pending", "Misconfigured", "ClusterQueue q not found"),
        ("Inadmissible", "Suspended", "LocalQueue q is stopped"),
        ("Inadmissible", "Misconfigured", "LocalQueue q doesn't exist"),
        ("Inadmissible", "Misconfigured", "ClusterQueue q is terminating or missing"),
    ],
}


def read(reason, message, *more_conditions):
    obj = workload("w", {"a": 1}, verdict=(reason, message))
    obj["status"]["conditions"] += more_conditions
    return read_verdict(parse_workload(obj))


@pytest.mark.parametrize(
    ("want", "plain", "detailed", "message"), [(want, *row) for want, rows in ANSWERS.items() for row in rows]
)
def test_both_kinds_of_reason_mean_the_same(want, plain, detailed, message):
    assert (read(plain, message), read(detailed, message)) == (want, want)


NOT_REQUEUED = {
    "a backoff": ("Pending", "PendingEvaluation", "Exceeded the PodsReady timeout team/w", Verdict.HELD),
    "DRA": (
        "Inadmissible",
        "Misconfigured",
        "does not support use of resource claims",
        Verdict.MISCONFIGURED,
    ),
}


@pytest.mark.parametrize(
    ("plain", "detailed", "message", "want"), NOT_REQUEUED.values(), ids=list(NOT_REQUEUED)
)
def test_a_workload_that_kueue_keeps_out_of_its_queue(plain, detailed, message, want):
    out = {"type": "Requeued", "status": "False"}
    assert (read(plain, message, out), read(detailed, message, out)) == (want, want)
