"""What a decision has to say. Each notice becomes an Event on the RayCluster, and its reason is API."""

from dataclasses import dataclass, field

GATED = "GroupGated"
ALLOWANCE_CHANGED = "AllowanceChanged"
GATE_CLEARED = "GateCleared"
GATE_LIFTED = "GateLifted"
GATE_PROBING = "GateProbing"
DECISION_FAILED = "DecisionFailed"
CLUSTER_REFUSED = "ClusterRefused"
CLUSTER_PREEMPTED = "ClusterPreempted"
FELL_BACK = "FellBack"
RETURN_STARTED = "ReturnStarted"
RETURNED = "Returned"
RETURN_GIVEN_UP = "ReturnGivenUp"
RETURN_STUCK = "ReturnStuck"
REARRANGED = "ReplicasRearranged"
REARRANGING_UNDONE = "RearrangingUndone"
REARRANGING_FORBIDDEN = "RearrangingForbidden"
WITHOUT_QUOTA = "PodsWithoutQuota"
STRANDED = "PodsStranded"
PREEMPTING = "PreemptionUnderWay"
CHECK_PENDING = "AdmissionCheckPending"
HELD = "WorkloadHeld"
QUEUE_UNAVAILABLE = "QueueUnavailable"
NO_ELIGIBLE_FLAVOR = "NoEligibleFlavor"
MISCONFIGURED = "Misconfigured"
INVALID_VALUE = "InvalidValue"
IDLE_SOON = "IdleSoon"
IDLE_EXPIRED = "IdleExpired"
IDLE_KEPT = "IdleMarkIgnored"
IDLE_DELETED = "IdleDeleted"
IDLE_SUSPENDED = "IdleSuspended"
IDLE_FORBIDDEN = "IdleActionForbidden"
RESUMED = "Resumed"
RESUME_REFUSED = "ResumeRefused"

OF_THE_SET_UP = (QUEUE_UNAVAILABLE, NO_ELIGIBLE_FLAVOR, MISCONFIGURED)

_NORMAL = {
    RESUMED,
    ALLOWANCE_CHANGED,
    GATE_CLEARED,
    GATE_LIFTED,
    GATE_PROBING,
    FELL_BACK,
    RETURN_STARTED,
    RETURNED,
    RETURN_GIVEN_UP,
    REARRANGED,
    PREEMPTING,
    CHECK_PENDING,
    HELD,
}


@dataclass(frozen=True, slots=True)
class Notice:
    reason: str
    note: str
    about: str = field(default="", repr=False)  # tells apart conditions of one reason that stand together

    @property
    def type(self) -> str:
        return "Normal" if self.reason in _NORMAL else "Warning"
