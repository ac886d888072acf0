"""Keeping the extension's two annotations on the RayCluster as they should be."""

import math
from collections.abc import Callable
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import Json, annotations
from scalegate.contract.status import AutoscalerStatus, format_status

Patch = Callable[[dict[str, Any]], object]


class Marks:
    def __init__(self, uid: str, patch: Patch) -> None:
        self.uid = uid
        self._patch = patch
        self._record: str | None = None
        self._flag: str | None = None
        self._written_at = -math.inf
        self._urgent: object = (), ()  # of the record, as last written

    @property
    def flagged(self) -> bool:
        return self._flag is not None

    def see(self, cluster: Json) -> None:
        self._record = annotations(cluster).get(names.AUTOSCALER)
        self._flag = annotations(cluster).get(names.IDLE_EXPIRED)

    def write(self, status: AutoscalerStatus | None, now: float, pace: float) -> None:
        """None takes both marks off. Expiry and moves are written at once, the rest once a `pace`."""
        record = format_status(status) if status else None
        flag = "true" if status and status.expired_at is not None else None
        if (record, flag) == (self._record, self._flag):
            return
        urgent = (status.wants, status.returns.moves) if status else ((), ())
        if status and not (flag or self.flagged) and urgent == self._urgent and now - self._written_at < pace:
            return
        changes = {names.AUTOSCALER: record}
        # A confirmation leaves the flag alone, so it cannot bring back one that was removed a moment ago.
        if flag is None or flag != self._flag:
            changes[names.IDLE_EXPIRED] = flag
        self._written_at = now
        self._flag = flag or self._flag  # a patch that fails may have landed all the same
        # The API server refuses a patch that would change the UID, which protects a namesake.
        self._patch({"metadata": {"uid": self.uid, "annotations": changes}})
        self._record, self._flag, self._urgent = record, flag, urgent
