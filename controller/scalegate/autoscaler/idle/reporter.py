"""Once a loop: judge the cluster, run the timer, and write the result on the RayCluster."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from scalegate import __version__
from scalegate.autoscaler.idle.looks import Looks
from scalegate.autoscaler.idle.marks import Marks, Patch
from scalegate.autoscaler.idle.outside import Outside
from scalegate.autoscaler.idle.predicate import Busy, Quiet, judge
from scalegate.autoscaler.idle.timer import Timer, timed
from scalegate.autoscaler.seams.gcs import Gcs
from scalegate.contract.fields import FieldError, Json, dig
from scalegate.contract.idle import IdleSetting, idle_setting
from scalegate.contract.settings import is_ignored
from scalegate.contract.status import AutoscalerStatus

logger = logging.getLogger(__name__)

# The least time between two writes that do not concern expiry, and two looks at work that is already known.
_PACE = 15.0
# A loop that comes this much later than Ray's interval is a gap. Short thresholds tolerate less.
_LATE = 10.0
_V1 = "idle termination needs autoscaler v2, and this cluster runs v1"


class Reporter:
    """Owns `scalegate.dev/autoscaler` and `ray.io/idle-ttl-expired`. `patch` sends a merge patch."""

    def __init__(
        self,
        gcs_address: str,
        patch: Patch,
        *,
        v2: bool = True,
        connect: Callable[[str], Gcs] = Gcs,
        monotonic: Callable[[], float] = time.monotonic,
        wall: Callable[[], float] = time.time,
        in_head_pod: bool = False,
    ) -> None:
        """`in_head_pod` also looks for notebooks and terminals. An experiment would find its user's."""
        self._gcs = connect(gcs_address)
        self._patch = patch
        self._v2 = v2
        self._monotonic = monotonic
        self._wall = wall
        self._looks = Looks(self._gcs.tables)
        self._outside = Outside() if in_head_pod else None
        self._timer = Timer()
        self._marks: Marks | None = None
        self._cluster: Json = {}  # as last read
        self._status = AutoscalerStatus()  # as last decided
        self._warnings: dict[str, str] = {}

    def report(
        self, cluster: Json | None, fallback: str, state: Any = None, returns: AutoscalerStatus | None = None
    ) -> None:
        """Never raises. `cluster` and `state` are what Ray read in this loop; no cluster means it failed.

        `returns` is the part of the record that is about workers on their way back.
        """
        try:
            self._report(cluster, fallback, state, returns or AutoscalerStatus())
        except Exception as error:
            # Without confirmations the controller does nothing, so it is enough to start over.
            self._start_over()
            self._warn("report", f"Cannot write the status on the RayCluster: {_one_line(error)}")
        else:
            self._warnings.pop("report", None)

    def _report(self, cluster: Json | None, fallback: str, state: Any, returns: AutoscalerStatus) -> None:
        if cluster is not None:
            uid = cluster["metadata"]["uid"]
            self._marks = self._marks or Marks(uid, self._patch)
            if uid != self._marks.uid:
                # Ray reads the cluster by name, and this pod can outlive its own by a grace period.
                self._warn("uid", "The RayCluster was replaced by another of its name; leaving that alone.")
                return
            self._cluster = cluster
            self._marks.see(cluster)
        if self._marks is None:
            return
        if is_ignored(self._cluster) or _is_stopping(self._cluster):
            self._start_over()
            self._marks.write(None, self._monotonic(), _PACE)
            return
        if self._status.expired_at is not None and not self._marks.flagged:
            self._start_over()  # whoever took the flag off gets a whole threshold

        setting = self._setting()
        status = AutoscalerStatus(__version__, self._gcs.ray_version(), self._marks.uid, fallback)
        status = replace(status, wants=returns.wants, returns=returns.returns)
        if setting is None:
            self._start_over()
        elif cluster is None:
            status = self._timed(status, Busy("unknown: the autoscaler's update failed"), setting)
        else:
            status = self._timed(status, self._judge(cluster, state, setting), setting)
        if (status.expired_at is None) != (self._status.expired_at is None):
            logger.info("The cluster's idle time has %s.", "run out" if status.expired_at else "started over")
        self._status = status
        self._marks.write(status, self._monotonic(), _pace(setting))

    def _start_over(self) -> None:
        self._timer.restart()
        self._status = AutoscalerStatus()

    def _setting(self) -> IdleSetting | None:
        try:
            return idle_setting(self._cluster)
        except FieldError as error:
            self._warn("setting", f"Idle termination is off: {error}")
            return None

    def _judge(self, cluster: Json, state: Any, setting: IdleSetting) -> Busy | Quiet:
        if not self._v2:
            self._warn("v1", f"Ignoring the setting: {_V1}.")
            return Busy(f"unknown: {_V1}")
        try:
            load = self._gcs.load(state)
            verdict = judge(cluster, load, self._looks.tables(load, self._monotonic(), _pace(setting)))
        except Exception as error:
            self._warn("gcs", f"Cannot read Ray's state, so the cluster counts as busy: {_one_line(error)}")
            return Busy(f"unknown: cannot read Ray's state ({_one_line(error)})")
        self._warnings.pop("gcs", None)
        if isinstance(verdict, Busy) or self._outside is None:
            return verdict
        try:
            return self._outside.judge(cluster, verdict)
        except Exception as error:
            return Busy(f"unknown: cannot look for notebooks and terminals ({_one_line(error)})")

    def _timed(
        self, status: AutoscalerStatus, verdict: Busy | Quiet, setting: IdleSetting
    ) -> AutoscalerStatus:
        # The wall clock first: if the process stalls from here on, it confirms a time that is long past.
        wall = self._wall()
        longest_gap = self._gcs.loop_interval() + min(_LATE, max(setting.seconds, 2))
        idle_for = self._timer.observe(verdict, self._monotonic(), longest_gap)
        return timed(status, self._status, verdict, idle_for, setting, wall)

    def _warn(self, topic: str, message: str) -> None:
        if self._warnings.get(topic) != message:
            self._warnings[topic] = message
            logger.warning("%s", message)


def _pace(setting: IdleSetting | None) -> float:
    return min(_PACE, setting.seconds / 10) if setting else _PACE


def _is_stopping(cluster: Json) -> bool:
    """The head pod runs on for a moment, and must leave no marks for a resumed cluster to find."""
    paths = ("metadata", "deletionTimestamp"), ("spec", "suspend"), ("spec", "idleSuspend")
    return any(dig(cluster, *path) for path in paths)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
