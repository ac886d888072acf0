"""The body of the monitor's loop, on a made-up GCS."""

from dataclasses import replace

from scalegate import __version__
from scalegate.autoscaler.api import MERGE_PATCH, Api
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.extension import Extension
from scalegate.contract import names
from scalegate.contract.fields import Json, annotations
from scalegate.contract.status import AutoscalerStatus, format_status, parse_status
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
        self.returns = AutoscalerStatus()
        self._gcs = gcs
        self._api, self._path = api, f"rayclusters/{name}"
        self._update, self.wait = self.autoscaler.update_autoscaling_state, clock.sleep
        if extension:
            self._extension = Extension(self.autoscaler, name, api, self._reported, clock, gcs)
            self._update, self.wait = self._extension.update, self._extension.wait

    def update(self) -> bool:
        """False if Ray's update failed, which it has then logged."""
        state = self._update()
        if state is not None:
            self._gcs.report(state)
        return state is not None

    def _reported(self, cluster: Json | None, fallback: str, state: object) -> None:
        self.cluster, self.fallback = cluster, fallback
        self.returns = self._extension.returns
        if cluster is None:
            return
        # A move goes through the status record. The rest of that is the caller's to write, if it needs one.
        record = parse_status(annotations(cluster).get(names.AUTOSCALER, "{}"))
        ours = replace(record, wants=self.returns.wants, returns=self.returns.returns)
        if format_status(ours) != format_status(record):
            text = format_status(replace(ours, version=__version__, uid=cluster["metadata"]["uid"]))
            self._api.patch(self._path, {"metadata": {"annotations": {names.AUTOSCALER: text}}}, MERGE_PATCH)
