"""What is installed: Kueue's and KubeRay's APIs, and the shape of `scaleGate`, which can change."""

import asyncio
import logging
import time
from collections.abc import Callable

from scalegate.errors import UserError
from scalegate.kube.client import METADATA_ONLY, ApiError, Client
from scalegate.kube.crd import GateShape, gate_shape
from scalegate.kube.kinds import CRD, RAY_CLUSTER, RAY_CLUSTER_CRD, RAY_JOB, WORKLOAD
from scalegate.model.versions import OBJECT_GATES, version_of
from scalegate.model.view import View
from scalegate.operator.forbidden import PASSING_REFUSALS
from scalegate.operator.watches import WATCHED

log = logging.getLogger(__name__)

_PAUSE = 2.0
_PROJECTS = {WORKLOAD.api_version: "Kueue 0.17", RAY_CLUSTER.api_version: "KubeRay 1.7"}


def require_apis(client: Client) -> None:
    """kopf would never watch a kind that is missing at its start."""
    missing = []
    for api_version, project in _PROJECTS.items():
        served = client.served(api_version)
        absent = [
            kind.name
            for kind in (*WATCHED, RAY_JOB)
            if kind.api_version == api_version and kind.name not in served
        ]
        if absent:
            missing.append(f"no {absent[0]} in {api_version}: install {project} or later, with its CRDs")
    if missing:
        raise UserError(f"the cluster has {'; and '.join(missing)}")


class Installation:
    """Its look at the CRD is also the heartbeat that shows that the API server answers."""

    def __init__(self, client: Client, view: View) -> None:
        self.confirmed_at = time.monotonic()
        self._client = client
        self._view = view
        self._shape = GateShape.NONE
        self._version: object = None
        self._refusals = 0

    @property
    def shape(self) -> GateShape:
        # Helm never upgrades CRDs, so KubeRay 1.8 can run on a patched 1.7's, where one string stops it.
        running = filter(None, map(version_of, self._view.heads_by_kuberay))
        if self._shape is GateShape.STRINGS and any(each >= OBJECT_GATES for each in running):
            return GateShape.NONE
        return self._shape

    def look(self) -> None:
        path = CRD.path(None, RAY_CLUSTER_CRD)
        try:
            # The whole CRD is a megabyte, so it is read only after a change.
            meta = self._client.request("GET", path, accept=METADATA_ONLY.replace("List", ""))["metadata"]
            version: object = meta["uid"], meta["generation"]
            shape = self._shape if version == self._version else gate_shape(self._client.request("GET", path))
            self._refusals = 0
        except ApiError as error:
            if error.status != 403:
                raise
            self._refusals += 1
            if self._version is not None and self._refusals <= PASSING_REFUSALS:
                return
            version, shape = "forbidden", GateShape.NONE
            if version != self._version:
                log.warning("may not get CRD %s, so gates go into the annotation only", RAY_CLUSTER_CRD)
        if shape is not self._shape or self._version is None:
            log.info("the shape of scaleGate is: %s", shape.value)
        self._shape, self._version, self.confirmed_at = shape, version, time.monotonic()

    async def look_forever(self, on_change: Callable[[], None], on_silence: Callable[[], None]) -> None:
        known = self.shape
        while True:
            await asyncio.sleep(_PAUSE)
            try:
                await asyncio.to_thread(self.look)
            except ApiError:
                on_silence()
            if self.shape is not known:
                known = self.shape
                if known is not self._shape:
                    log.error(
                        "KubeRay 1.8 runs on a CRD with string gates; run: scalegate crds remove scale-gate"
                    )
                on_change()
