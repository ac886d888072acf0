"""The extension's status record, `scalegate.dev/autoscaler`."""

from dataclasses import dataclass, field

from scalegate.contract import names
from scalegate.contract.fields import MAX_INT32, FieldError, compact_json, json_object
from scalegate.contract.returns import Returns, format_returns, parse_returns
from scalegate.contract.times import format_time, parse_time

ACTIVE = "active"

_TEXTS = {
    "version": "version",
    "rayVersion": "ray_version",
    "uid": "uid",
    "fallback": "fallback",
    "busy": "busy",
}
_TIMES = {
    "idleSince": "idle_since",
    "expiresAt": "expires_at",
    "expiredAt": "expired_at",
    "confirmedAt": "confirmed_at",
}
_MEND = "remove the annotation; a running extension writes it again"


@dataclass(frozen=True, slots=True)
class AutoscalerStatus:
    version: str = ""
    ray_version: str = ""
    uid: str = ""  # of the RayCluster, so that a copied manifest proves nothing
    fallback: str = ""  # ACTIVE, or why not
    busy: str = ""  # what keeps the cluster from being idle
    idle_since: float | None = None
    expired_at: float | None = None
    confirmed_at: float | None = None
    expires_at: float | None = None  # if nothing happens until then; the first release leaves it out
    # By group, the replicas in all that it would have once the workers that are ready to move back have.
    wants: tuple[tuple[str, int], ...] = ()
    returns: Returns = field(default_factory=Returns)


def parse_status(text: str) -> AutoscalerStatus:
    record = json_object(names.AUTOSCALER, text, _MEND)
    try:
        times = {name: parse_time(record[key]) for key, name in _TIMES.items() if record.get(key) is not None}
    except ValueError as error:
        raise FieldError(names.AUTOSCALER, str(error), _MEND) from None
    texts = {name: str(record.get(key) or "") for key, name in _TEXTS.items()}
    wants = record.get("wants")
    pairs = sorted(wants.items()) if isinstance(wants, dict) else []
    counts = tuple((group, n) for group, n in pairs if type(n) is int and 0 <= n <= MAX_INT32)
    returns = parse_returns(record.get("returns"))
    return AutoscalerStatus(**texts, **times, wants=counts, returns=returns)  # type: ignore[arg-type]


def format_status(status: AutoscalerStatus) -> str:
    texts = {key: getattr(status, name) for key, name in _TEXTS.items()}
    times = {key: getattr(status, name) for key, name in _TIMES.items()}
    return compact_json(
        {key: text for key, text in texts.items() if text}
        | {key: format_time(time) for key, time in times.items() if time is not None}
        | ({"wants": dict(status.wants)} if status.wants else {})
        | ({"returns": returns} if (returns := format_returns(status.returns)) else {})
    )
