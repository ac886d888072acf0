"""What KubeRay refuses in an object as a whole: its name, and the fields of a RayJob or RayService."""

import re
from collections.abc import Iterator

from scalegate.contract.fields import Json, dig, shown
from scalegate.model.problem import Blocks, Problem
from scalegate.model.ray_spec import SPEC_PATHS, ClusterSpec, JobSpec
from scalegate.model.validation.rules import Rule, broken

_NAME = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
_GENERATED = "abcde"  # as long as what the API server adds to a `generateName`


def object_problems(kind: str, written: Json, spec: ClusterSpec, job: JobSpec | None) -> Iterator[Problem]:
    """`written` is the RayCluster, or else the RayJob or RayService that holds `spec`."""
    path = SPEC_PATHS[kind]
    rules = [*_name(kind, written)]
    if kind != "RayCluster":
        rules += _embedded(kind, spec, path)
    if job:
        rules += _job(job, spec)
    return broken("KubeRay", rules)


def reported_problems(parent: Json) -> Iterator[Problem]:
    """KubeRay's own word on a RayJob or RayService. On a RayCluster it leaves only an Event."""
    states = [(dig(parent, "status", "jobDeploymentStatus"), dig(parent, "status", "message"))]
    conditions = dig(parent, "status", "conditions")
    states += (
        [(dig(each, "reason"), dig(each, "message")) for each in conditions]
        if isinstance(conditions, list)
        else []
    )
    for state, message in states:
        if state == "ValidationFailed":
            sentence = f"KubeRay says: {str(message)[:500]}"
            yield Problem("invalid-spec", "spec", sentence, "correct what it names", blocks=Blocks.CLUSTER)


def _name(kind: str, written: Json) -> Iterator[Rule]:
    name, prefix = str(dig(written, "metadata", "name")), dig(written, "metadata", "generateName")
    if prefix and not dig(written, "metadata", "uid") and name == str(prefix).rstrip("-"):
        name = f"{prefix}{_GENERATED}"
    most = 53 if kind == "RayCluster" else 47  # so that the names of its Services fit
    if len(name) > most:
        yield "metadata.name", f"with {len(name)} characters", f"keep to {most}"
    elif not _NAME.fullmatch(name):
        yield (
            "metadata.name",
            shown(name),
            "start with a letter, and use only lower-case letters, digits and dashes",
        )


def _embedded(kind: str, spec: ClusterSpec, path: str) -> Iterator[Rule]:
    only_for_clusters = {
        "idleTerminationOptions": spec.idle_termination is not None,
        "upgradeStrategy": spec.upgrade_strategy,
        "authOptions.enableK8sTokenAuth": spec.auth.get("enableK8sTokenAuth"),
        "headGroupSpec.headService.metadata.name": kind == "RayService" and spec.head.service_name,
    }
    for field in filter(only_for_clusters.get, only_for_clusters):
        yield f"{path}.{field}", f"in a {kind}", "remove it"


def _job(job: JobSpec, spec: ClusterSpec) -> Iterator[Rule]:
    needs_shutdown = {"ttlSecondsAfterFinished": job.ttl > 0, "suspend": job.suspended}
    for field in () if job.shuts_down else filter(needs_shutdown.get, needs_shutdown):
        yield f"spec.{field}", "without shutdownAfterJobFinishes", "set that to true"
    if job.shuts_down and job.deletion_rules:
        yield "spec.deletionStrategy.deletionRules", "together with shutdownAfterJobFinishes", "remove one"
    too_low = {
        "ttlSecondsAfterFinished": job.ttl < 0,
        "backoffLimit": job.retries < 0,
        "activeDeadlineSeconds": job.deadline is not None and job.deadline <= 0,
    }
    for field in filter(too_low.get, too_low):
        yield f"spec.{field}", "with so low a value", "raise it, or remove it"
    by_mode: dict[str, dict[str, object]] = {
        "InteractiveMode": {"backoffLimit": job.retries > 0},
        "SidecarMode": {
            "submitterPodTemplate": job.submitter,
            "submitterConfig": job.submitter_config is not None,
            "rayClusterSpec.headGroupSpec.template.spec.restartPolicy": spec.head.restart_policy
            not in ("", "Never"),
        },
    }
    refused = by_mode.get(job.mode, {})
    for field in filter(refused.get, refused):
        yield f"spec.{field}", f"in {job.mode}", "remove it, or use K8sJobMode"
