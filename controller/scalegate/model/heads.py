"""The parts of a Ray cluster other than its workers: the head, the autoscaler and a RayJob's submitter."""

from dataclasses import dataclass

from scalegate.contract import names
from scalegate.model.parsing import QUEUE_LABEL, shared
from scalegate.model.pods import Container, PodShape
from scalegate.model.ray_spec import ClusterSpec, JobSpec
from scalegate.model.start_command import is_own_command
from scalegate.model.versions import Version


@dataclass(frozen=True, slots=True, kw_only=True)
class Head:
    shape: PodShape = PodShape()  # as written, without the containers that KubeRay adds
    local_queue: str = ""  # on its template, in pod mode
    fault_tolerant: bool = False
    ray_version: Version | None = None  # a guess, from the image or `rayVersion`


@dataclass(frozen=True, slots=True, kw_only=True)
class Autoscaler:
    enabled: bool = False
    v1_by_field: bool = False
    v1_by_variable: bool = False
    container: Container | None = None  # None for KubeRay's default size
    extension_volume: str | None = None  # the ConfigMap that is mounted; empty for another kind of volume
    own_command: bool = False  # one that the extension cannot be put into

    @property
    def v1(self) -> bool:
        return self.v1_by_field or self.v1_by_variable


@dataclass(frozen=True, slots=True, kw_only=True)
class Submitter:
    mode: str = "K8sJobMode"
    shape: PodShape | None = None  # None for KubeRay's default pod


def head_of(spec: ClusterSpec) -> Head:
    head = Head(
        shape=spec.head.shape,
        local_queue=spec.head.labels.get(QUEUE_LABEL, ""),
        fault_tolerant=spec.fault_tolerant,
        ray_version=spec.likely_ray,
    )
    return shared(head)


def autoscaler_of(spec: ClusterSpec) -> Autoscaler:
    options = spec.autoscaler
    mounted = {each.name for each in options.mounts if each.path.rstrip("/") == names.EXTENSION_MOUNT}
    autoscaler = Autoscaler(
        enabled=spec.autoscales,
        v1_by_field=options.version == "v1",
        v1_by_variable=spec.variable_selects_v1,
        container=None if options.resources is None else spec.autoscaler_size,
        extension_volume=next((each.config_map for each in spec.head.volumes if each.name in mounted), None),
        own_command=is_own_command(options.command, options.args),
    )
    return shared(autoscaler)


def submitter_of(job: JobSpec, spec: ClusterSpec) -> Submitter | None:
    """None once KubeRay has put it into the head's own template, so that it is not counted twice."""
    if job.mode == "SidecarMode" and any(each.name == "ray-job-submitter" for each in spec.head.containers):
        return None
    return shared(Submitter(mode=job.mode, shape=job.submitter))
