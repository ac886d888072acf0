"""Checks of one Ray object: the extension, priorities and idle termination."""

import base64
import io
import zipfile
from collections.abc import Iterator
from functools import cache

from scalegate import __version__
from scalegate.contract import names
from scalegate.contract.fields import FieldError, dig, shown, worker_groups
from scalegate.contract.idle import DELETE
from scalegate.contract.priorities import field_priorities, format_priorities, parse_priorities
from scalegate.contract.status import ACTIVE
from scalegate.contract.times import format_duration
from scalegate.explain.findings import Finding, error, warning
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.subjects import Mode, Subject
from scalegate.explain.wording import listed
from scalegate.manifests.autoscaler_version import (
    V2_VARIABLE,
    kuberay_sees_v2,
    ray_has_priorities,
    variable_selects_v1,
)
from scalegate.manifests.ray_objects import field_name, head_container
from scalegate.manifests.shipping.bundle import build_zip
from scalegate.model.parsing import Meta, parse
from scalegate.model.versions import image_tag, version_of

OLDEST_RAY, NEWEST_RAY = (2, 56), (2, 61)

_RAYS = "Ray {}.{} to {}.{}".format(*OLDEST_RAY, *NEWEST_RAY)
_GITOPS = {"argocd.argoproj.io": "Argo CD", "toolkit.fluxcd.io": "Flux", "fleet.cattle.io": "Fleet"}
_TIME_TO_REPORT = 120.0  # from the head pod's start until its extension has surely written a record
_NEW_HEAD = "it takes effect with a new head pod, which ends the work on the cluster"


def check_cluster(snapshot: Snapshot, subject: Subject, now: float) -> Iterator[Finding]:
    yield from _values(subject)
    yield from _priorities(subject)
    yield from _idle(subject)
    yield from stuck_service(subject)
    yield from _gates(snapshot, subject, now)
    if not subject.head.autoscales:
        counts_on_it = subject.cluster.runs_extension or subject.cluster.idle
        yield (error if counts_on_it else warning)(
            "autoscaling-off",
            "Autoscaling is off, so there is no fallback and no idle termination",
            f"set {_field(subject, 'enableInTreeAutoscaling')} to true, or annotate it {names.IGNORE}=true",
        )
        return
    yield from _autoscaler(subject)
    if subject.cluster.runs_extension:
        yield from _delivery(snapshot, subject)
        yield from _record(snapshot, subject, now)
    else:
        yield (warning if subject.mode is Mode.NONE and not subject.cluster.idle else error)(
            "extension-missing",
            "It runs Ray's stock autoscaler, which neither falls back nor reports that it is idle",
            _enabling(subject),
        )


def _enabling(subject: Subject) -> str:
    """Kueue's webhook refuses the original file once a cluster is admitted."""
    entry = subject.entry
    if not subject.meta.given_uid:
        return "apply the output of scalegate enable -f FILE"
    fetch = f"kubectl get {entry.kind.lower()} {entry.name} -n {entry.namespace} -o yaml"
    return f"run {fetch} | scalegate enable -f - | kubectl apply -f - ({_NEW_HEAD})"


def _field(subject: Subject, path: str) -> str:
    return field_name(subject.entry.obj, path)


def _values(subject: Subject) -> Iterator[Finding]:
    for text in subject.cluster.problems:
        problem, _, mend = text.rpartition("; ")
        if "Ray's own" in problem:
            yield error("two-idle-mechanisms", f"{problem}, so scalegate's idle termination is off", mend)
        else:
            yield error("invalid-value", problem, mend)


def _priorities(subject: Subject) -> Iterator[Finding]:
    cluster, saved = subject.cluster, subject.cluster.mark(names.PRIORITIES)
    if field_priorities(subject.raw):
        needs = (
            [] if kuberay_sees_v2(subject.raw) else [f"{_field(subject, 'autoscalerOptions.version')}: v2"]
        )
        if not ray_has_priorities(subject.raw):
            needs.append(f"{_field(subject, 'rayVersion')} 2.56 or later")
        if needs:
            yield error(
                "priority-refused",
                f"KubeRay's validation refuses a group's priority without {' and '.join(needs)}",
                f"set that, or move the priorities to the annotation {names.PRIORITIES}",
            )
    if subject.local_queue and cluster.unsaved_priorities:
        yield warning(
            "priorities-erased",
            "Kueue erases the priority field when it admits the cluster, and no annotation has a copy",
            f"annotate it {names.PRIORITIES}: {cluster.unsaved_priorities}, as scalegate enable does",
        )
    elif subject.local_queue and subject.meta.given_uid and saved is None and len(cluster.groups) > 1:
        example = format_priorities({g.name: len(cluster.groups) - i for i, g in enumerate(cluster.groups)})
        yield warning(
            "priorities-erased",
            "No group has a priority, so none is preferred. Kueue erases that field when it admits a cluster",
            f"annotate the RayCluster, as in {names.PRIORITIES}: {example}; the higher is preferred",
        )
    try:
        unknown = parse_priorities(saved).keys() - {group.name for group in cluster.groups}
    except FieldError:
        return  # reported as an invalid value
    if unknown:
        problem = f"{names.PRIORITIES} names {listed(sorted(unknown))}, which is no worker group"
        yield warning("invalid-value", problem, "correct or remove the entry")


def _idle(subject: Subject) -> Iterator[Finding]:
    setting, parent = subject.cluster.idle, subject.cluster.parent
    if setting and parent:
        problem = f"Idle termination is set, but a {parent.kind}'s cluster is never ended for being idle"
        yield warning("idle-ignored", problem, "remove the setting")
    elif setting and setting.action == DELETE:
        keys = [*(subject.meta.labels or ()), *(subject.meta.annotations or ())]
        domains = {key.partition("/")[0] for key in keys}
        for tool in {name for end, name in _GITOPS.items() if any(each.endswith(end) for each in domains)}:
            yield warning(
                "idle-delete-under-gitops",
                f"{tool} manages it, and would make it again each time it is deleted for being idle",
                f"annotate it {names.IDLE_ACTION}: suspend",
            )


def stuck_service(subject: Subject) -> Iterator[Finding]:
    cluster = subject.cluster
    admitted = dig(subject.entry.obj, "spec", "rayClusterConfig", "suspend") is False
    if subject.exists and subject.local_queue and admitted and cluster.suspended:
        yield error(
            "service-suspended",
            f"Kueue admitted the service, but KubeRay left RayCluster {cluster.name} suspended",
            f"kubectl patch raycluster {cluster.name} -n {cluster.namespace} --type merge "
            """-p '{"spec":{"suspend":false}}'""",
        )


def _gates(snapshot: Snapshot, subject: Subject, now: float) -> Iterator[Finding]:
    if snapshot.live:
        stale = [gate.retry_at for gate in subject.cluster.gates.values() if gate.is_stale(now)]
        if stale:
            yield error(
                "gate-stale",
                f"A gate's retry was due {format_duration(now - min(stale))} ago: no controller tends it",
                "start the controller or widen its scope; scalegate release takes the gates off for good",
            )
        return
    for group in worker_groups(subject.raw):
        if any(isinstance(each, str) for each in dig(group, "scaleStrategy", "scaleGate") or ()):
            yield warning(
                "string-gate",
                f"Group {group['groupName']} has a string in scaleGate, which KubeRay 1.8 cannot read",
                "remove scaleGate from the manifest; the controller writes it in the right shape",
            )


def _autoscaler(subject: Subject) -> Iterator[Finding]:
    off = "selects autoscaler v1, so there is no fallback and no idle termination"
    if subject.head.autoscaler.get("version") == "v1":
        yield error("autoscaler-v1", f"{_field(subject, 'autoscalerOptions.version')} {off}", "set it to v2")
    elif variable_selects_v1(subject.raw):
        yield error("autoscaler-v1", f"The head's {V2_VARIABLE} {off}", "remove the variable")
    if subject.cluster.autoscaler:
        return  # the extension itself says whether it works
    image = subject.head.autoscaler.get("image") or head_container(subject.raw).get("image")
    tag = image_tag(image) if "rayproject/" in str(image) else ""  # others number their images as they like
    version = version_of(tag) or version_of(dig(subject.raw, "spec", "rayVersion"))
    if version and not OLDEST_RAY <= version <= NEWEST_RAY:
        is_old = version < OLDEST_RAY
        yield (error if is_old else warning)(
            "extension-inactive",
            f"Fallback is {'not supported' if is_old else 'untested'} on Ray {version[0]}.{version[1]}",
            f"use {_RAYS}",
        )


def _delivery(snapshot: Snapshot, subject: Subject) -> Iterator[Finding]:
    volumes = dig(subject.raw, "spec", "headGroupSpec", "template", "spec", "volumes") or []
    mounts = subject.head.autoscaler.get("volumeMounts") or []
    mounted = {m.get("name") for m in mounts if str(m.get("mountPath")).rstrip("/") == names.EXTENSION_MOUNT}
    volume = next((each for each in volumes if each.get("name") in mounted), None)
    renew = f"upgrade the chart if it owns the ConfigMap, or else {_enabling(subject)}"
    if volume is None:
        problem = f"No volume is mounted at {names.EXTENSION_MOUNT}, so Ray's stock autoscaler starts"
        yield error("extension-missing", problem, _enabling(subject))
    elif dig(volume, "configMap", "name") == names.EXTENSION_CONFIG_MAP:
        found = snapshot.get("ConfigMap", subject.cluster.namespace, names.EXTENSION_CONFIG_MAP)
        what = f"ConfigMap {names.EXTENSION_CONFIG_MAP}"
        if found is None:
            if snapshot.live and "ConfigMap" not in snapshot.hidden:  # with files, the chart may bring it
                yield error(
                    "extension-missing", f"{what} is missing, so Ray's stock autoscaler starts", renew
                )
        elif (files := _zipped(str(dig(found.obj, "binaryData", names.EXTENSION_ZIP)))) is None:
            yield error("extension-missing", f"{what} holds no readable {names.EXTENSION_ZIP}", renew)
        elif files != _our_files():
            yield warning("extension-outdated", f"{what} differs from scalegate {__version__}'s", renew)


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


def _record(snapshot: Snapshot, subject: Subject, now: float) -> Iterator[Finding]:
    cluster, record = subject.cluster, subject.cluster.autoscaler
    log = "kubectl logs -n {} -l ray.io/cluster={},ray.io/node-type=head -c autoscaler"
    log = log.format(cluster.namespace, cluster.name)
    if record is None:
        heads = [pod for pod in snapshot.pods_of(cluster, "") if dig(pod.obj, "status", "phase") == "Running"]
        if snapshot.live and any(now - parse(Meta, pod.obj).created > _TIME_TO_REPORT for pod in heads):
            problem = "The head pod runs, but the extension has not reported from it"
            yield warning("extension-inactive", problem, f"read {log}; {_NEW_HEAD}")
        return
    if record.fallback != ACTIVE:
        problem = f"The extension reports on Ray {record.ray_version} that fallback is {record.fallback}"
        yield error("extension-inactive", problem, f"use autoscaler v2 on {_RAYS}, and read {log}")
    if record.version != __version__:
        problem = f"The head pod runs extension {shown(record.version)}, and this is scalegate {__version__}"
        yield warning("extension-outdated", problem, f"update the ConfigMap; {_NEW_HEAD}")
