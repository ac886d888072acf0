"""The body of the monitor's loop, on a made-up GCS."""

from scalegate.autoscaler.api import Api
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.extension import Extension
from scalegate.contract.fields import Json
from scalegate.experiment.standin_autoscaler import build_autoscaler
from scalegate.experiment.standin_gcs import Gcs


class Loop:
    def __init__(
        self,
        name: str,
        namespace: str,
        api: Api,
        gcs: Gcs,
        clock: Clock,
        extension: bool = True,
        allocate_timeout: float | None = None,
    ) -> None:
        self.autoscaler = build_autoscaler(name, namespace, api, gcs, allocate_timeout)
        self.cluster: Json | None = None  # what the extension last handed to its status reporter
        self.fallback = ""
        self._gcs = gcs
        self._update, self.wait = self.autoscaler.update_autoscaling_state, clock.sleep
        if extension:
            extended = Extension(self.autoscaler, name, api, self._reported, clock)
            self._update, self.wait = extended.update, extended.wait

    def update(self) -> bool:
        """False if Ray's update failed, which it has then logged."""
        state = self._update()
        if state is not None:
            self._gcs.report(state)
        return state is not None

    def _reported(self, cluster: Json | None, fallback: str, state: object) -> None:
        self.cluster, self.fallback = cluster, fallback
