"""A pod's status, as a kubelet reports it."""

import time
from collections.abc import Sequence

from scalegate.contract.times import format_time
from scalegate.sandbox.inside.api import Object


def now() -> str:
    return format_time(int(time.time()))


def waiting(reason: str, message: str = "") -> Object:
    return {"waiting": {"reason": reason, "message": message}}


def running() -> Object:
    return {"running": {"startedAt": now()}}


def terminated(code: int) -> Object:
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": now()}}


def of_container(container: Object, state: Object, ready: bool = False) -> Object:
    named = {"name": container["name"], "image": container["image"], "imageID": ""}
    return named | {"state": state, "ready": ready, "restartCount": 0}


def of_pod(containers: Sequence[Object], address: str, started: str) -> Object:
    """For a strategic merge patch, which keeps the scheduler's condition."""
    ended = [each["state"].get("terminated") for each in containers]
    if all(ended):
        phase = "Failed" if any(each["exitCode"] for each in ended) else "Succeeded"
    elif any("waiting" in each["state"] and not each.get("lastState") for each in containers):
        phase = "Pending"
    else:
        phase = "Running"
    ready = all(each["ready"] for each in containers)
    conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        **({"podIP": address, "podIPs": [{"ip": address}]} if address else {}),
        "startTime": started,
        "containerStatuses": list(containers),
        "conditions": [
            {"type": name, "status": str(value), "lastTransitionTime": now()}
            for name, value in conditions.items()
        ],
    }
