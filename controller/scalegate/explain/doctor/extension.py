"""Checks of what is installed for one cluster: the extension's ConfigMap, its version, and a controller."""

import base64
import io
import zipfile
from collections.abc import Iterator
from functools import cache

from scalegate import __version__
from scalegate.contract import names
from scalegate.contract.fields import dig, shown
from scalegate.contract.times import format_duration
from scalegate.explain.doctor.findings import Finding, error, warning
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.manifests.shipping.bundle import build_zip
from scalegate.model.clusters import Cluster
from scalegate.model.extension import has_extension
from scalegate.model.parsing import Meta, parse
from scalegate.model.view import View
from scalegate.policy.problems.autoscaler import autoscaler_log
from scalegate.policy.problems.extension import NEW_HEAD, how_to_enable

_TIME_TO_REPORT = 120.0  # from the head pod's start until its extension has surely written a record


def installed_for(snapshot: Snapshot, view: View, cluster: Cluster, now: float) -> Iterator[Finding]:
    if snapshot.live and (stale := [gate.retry_at for gate in cluster.gates.values() if gate.is_stale(now)]):
        yield error(
            "gate-stale",
            f"A gate's retry was due {format_duration(now - min(stale))} ago, so no controller seems to "
            "watch the cluster",
            "start the controller or widen its scope, or remove the gates with scalegate release",
        )
    if has_extension(view, cluster) and cluster.autoscaler_spec.enabled:
        if cluster.autoscaler_spec.extension_volume == names.EXTENSION_CONFIG_MAP:
            yield from _config_map(snapshot, cluster)
        yield from _record(snapshot, cluster, now)


def _config_map(snapshot: Snapshot, cluster: Cluster) -> Iterator[Finding]:
    found = snapshot.get("ConfigMap", cluster.namespace, names.EXTENSION_CONFIG_MAP)
    what = f"ConfigMap {names.EXTENSION_CONFIG_MAP}"
    renew = f"upgrade the chart if it owns the ConfigMap, or else {how_to_enable(cluster)}"
    if found is None:
        if snapshot.live and "ConfigMap" not in snapshot.hidden:  # with files, the chart may bring it
            yield error("extension-missing", f"{what} is missing, so Ray's stock autoscaler starts", renew)
    elif (files := _zipped(str(dig(found.obj, "binaryData", names.EXTENSION_ZIP)))) is None:
        yield error("extension-missing", f"{what} holds no readable {names.EXTENSION_ZIP}", renew)
    elif files != _our_files():
        yield warning("extension-outdated", f"{what} differs from the one of scalegate {__version__}", renew)


def _zipped(encoded: str) -> dict[str, int] | None:
    """Checksums by file, since the compressed bytes depend on the zlib that made them."""
    try:
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(encoded))) as archive:
            return {each.filename: each.CRC for each in archive.infolist()}
    except (ValueError, zipfile.BadZipFile, NotImplementedError):
        return None


@cache
def _our_files() -> dict[str, int] | None:
    return _zipped(base64.b64encode(build_zip()).decode())


def _record(snapshot: Snapshot, cluster: Cluster, now: float) -> Iterator[Finding]:
    record = cluster.autoscaler
    if record is None:
        heads = [pod for pod in snapshot.pods_of(cluster, "") if dig(pod.obj, "status", "phase") == "Running"]
        if snapshot.live and any(now - parse(Meta, pod.obj).created > _TIME_TO_REPORT for pod in heads):
            problem = "The head pod runs, but the extension has not reported from it"
            yield warning("extension-inactive", problem, f"read {autoscaler_log(cluster)}; {NEW_HEAD}")
    elif record.version != __version__:
        problem = f"The head pod runs extension {shown(record.version)}, and this is scalegate {__version__}"
        source = "update the ConfigMap" if cluster.runs_extension else "upgrade the controller"
        yield warning("extension-outdated", problem, f"{source}; {NEW_HEAD}")
