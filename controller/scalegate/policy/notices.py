"""What a decision has to say. Each notice becomes an Event on the RayCluster, and its reason is API."""

from dataclasses import dataclass

GATED = "GroupGated"
ALLOWANCE_CHANGED = "AllowanceChanged"
GATE_CLEARED = "GateCleared"
GATE_LIFTED = "GateLifted"
CLUSTER_REFUSED = "ClusterRefused"
PREEMPTING = "PreemptionUnderWay"
CHECK_PENDING = "AdmissionCheckPending"
HELD = "WorkloadHeld"
QUEUE_UNAVAILABLE = "QueueUnavailable"
NO_ELIGIBLE_FLAVOR = "NoEligibleFlavor"
MISCONFIGURED = "Misconfigured"
INVALID_VALUE = "InvalidValue"
IDLE_EXPIRED = "IdleExpired"
IDLE_KEPT = "IdleMarkIgnored"
IDLE_DELETED = "IdleDeleted"
IDLE_SUSPENDED = "IdleSuspended"
IDLE_FORBIDDEN = "IdleActionForbidden"

_NORMAL = {ALLOWANCE_CHANGED, GATE_CLEARED, GATE_LIFTED, PREEMPTING, CHECK_PENDING, HELD}


@dataclass(frozen=True, slots=True)
class Notice:
    reason: str
    note: str

    @property
    def type(self) -> str:
        return "Normal" if self.reason in _NORMAL else "Warning"
