"""One loop of Ray's autoscaler with the extension in it, and the wait for the next."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from scalegate.autoscaler.api import Api
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.faults import Warnings, describe
from scalegate.autoscaler.gate_poller import GatePoller
from scalegate.autoscaler.returns.pace import Pace
from scalegate.autoscaler.returns.records import KnownNodes
from scalegate.autoscaler.seams import loop
from scalegate.contract.fallback import OLDEST_RAY
from scalegate.contract.fields import Json
from scalegate.contract.status import AutoscalerStatus

if TYPE_CHECKING:
    from scalegate.autoscaler.seams.fallback import FallbackHooks

Report = Callable[[Json | None, str, Any], None]

_OLDEST = ".".join(map(str, OLDEST_RAY))


class Extension:
    """`api` serves the extension's own requests, and should give up quickly.

    `report` gets each loop's RayCluster, or None if the loop failed, the state of fallback, and Ray's
    resource state. `nodes` stands in for Ray's own, when a return asks about them or drains one.
    """

    def __init__(
        self,
        autoscaler: Any,
        name: str,
        api: Api,
        report: Report,
        clock: Clock = time,
        nodes: KnownNodes | None = None,
    ) -> None:
        self._autoscaler = autoscaler
        self._update = autoscaler.update_autoscaling_state
        self._tap = loop.StateTap(autoscaler)
        self._name = name
        self._api = api
        self._report = report
        self._clock = clock
        self._warnings = Warnings()
        self._poller = GatePoller(api, name, clock)
        self._pace = Pace(api, name, clock)
        self._fallback: FallbackHooks | None = None
        self._why_not = ""
        version = loop.ray_version()
        try:
            if tuple(map(int, version.split(".")[:2])) < OLDEST_RAY:
                self._turn_off(f"Ray {version} is not supported (fallback needs {_OLDEST} or later)")
                return
            # Imported here, since a Ray that lacks one of its names must leave idle reporting alone.
            from scalegate.autoscaler.seams import fallback

            self._fallback = fallback.FallbackHooks(
                autoscaler, name, self._tap, self._poller, clock, self._warnings, self._pace, nodes
            )
        except Exception as error:
            self._turn_off(f"Ray {version} is not supported ({describe(error)})")

    def _turn_off(self, reason: str) -> None:
        self._why_not = f"off: {reason}"
        self._warnings.once("seams", f"fallback is {self._why_not}; use Ray {_OLDEST} to 2.61")

    @property
    def returns(self) -> AutoscalerStatus:
        """The part of the status record that is about workers on their way back."""
        return self._fallback.returns.status if self._fallback else AutoscalerStatus()

    def update(self) -> Any:
        """Stands in for `Autoscaler.update_autoscaling_state`, and raises only what that raises."""
        state = None
        try:
            state = self._update()
        finally:
            if state is None:
                self._poller.stop_polling()
            if self._fallback:
                with self._warnings.contained("withdrawing pods"):
                    self._fallback.end_loop()
            with self._warnings.contained("reporting the cluster's status"):
                cluster = None if state is None else self._cluster()
                fallback = self._fallback.state if self._fallback else self._why_not
                self._report(cluster, fallback, self._tap.take())
        return state

    def wait(self, seconds: float) -> None:
        """Stands in for the monitor's sleep."""
        with self._warnings.contained("looking for a gate"):
            self._poller.wait(self._pace.wait(seconds))
            return
        self._clock.sleep(seconds)

    def _cluster(self) -> Json:
        return loop.cluster_just_read(self._autoscaler) or self._api.get(f"rayclusters/{self._name}")
