"""A RayCluster as it is written. Nothing keeps these records: `clusters.py` boils them down."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from scalegate.contract.fields import MAX_INT32
from scalegate.model.parsing import Condition, Count, Int32, Meta, Name, at
from scalegate.model.pods import Container, PodShape, SharedShape
from scalegate.model.versions import Version, image_tag, version_of

# Where each kind keeps the spec of its cluster.
SPEC_PATHS = {"RayCluster": "spec", "RayJob": "spec.rayClusterSpec", "RayService": "spec.rayClusterConfig"}
MAX_GROUPS = 128  # so that the gates of all of them fit into their annotation
V2_VARIABLE = "RAY_enable_autoscaler_v2"

_TRUE = ("1", "true")  # Ray reads these in any case, KubeRay only as written


@dataclass(frozen=True, slots=True, kw_only=True)
class Variable:
    name: str = ""
    value: Any = ""
    source: Annotated[Any, at("valueFrom")] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Mount:
    name: str = ""
    path: Annotated[str, at("mountPath")] = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Volume:
    name: str = ""
    config_map: Annotated[Name, at("configMap.name")] = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerSpec:
    name: str = ""
    image: str = ""
    env: tuple[Variable, ...] = ()

    def variable(self, name: str) -> Variable | None:
        return next((each for each in self.env if each.name == name), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class AutoscalerOptions(ContainerSpec):
    version: str = ""
    resources: Any = None
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    mounts: Annotated[tuple[Mount, ...], at("volumeMounts")] = ()
    idle_timeout: Annotated[Any, at("idleTimeoutSeconds")] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupSpec:
    """What the head and a worker group have in common."""

    start_params: Annotated[dict[str, Any] | None, at("rayStartParams")] = None
    ray_resources: Annotated[dict[str, Any], at("resources")] = field(default_factory=dict)
    ray_labels: Annotated[dict[str, Any], at("labels")] = field(default_factory=dict)
    shape: Annotated[SharedShape, at("template.spec")] = PodShape()
    containers: Annotated[tuple[ContainerSpec, ...], at("template.spec.containers")] = ()
    restart_policy: Annotated[str, at("template.spec.restartPolicy")] = ""
    labels: Annotated[dict[str, str], at("template.metadata.labels")] = field(default_factory=dict)
    annotations: Annotated[dict[str, Any], at("template.metadata.annotations")] = field(default_factory=dict)

    @property
    def ray_container(self) -> ContainerSpec:
        return self.containers[0] if self.containers else ContainerSpec()

    def param(self, name: str) -> Any:
        return (self.start_params or {}).get(name)


@dataclass(frozen=True, slots=True, kw_only=True)
class HeadSpec(GroupSpec):
    volumes: Annotated[tuple[Volume, ...], at("template.spec.volumes")] = ()
    service_name: Annotated[str, at("headService.metadata.name")] = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerSpec(GroupSpec):
    name: Annotated[Name, Field(max_length=253), at("groupName")]
    replicas: Count = 0
    min_replicas: Annotated[Count, at("minReplicas")] = 0
    max_replicas: Annotated[Count, at("maxReplicas")] = MAX_INT32
    hosts: Annotated[Count, at("numOfHosts")] = 1
    priority: Int32 = 0
    suspended: Annotated[bool, at("suspend")] = False
    idle_timeout: Annotated[Any, at("idleTimeoutSeconds")] = None
    scale_gate: Annotated[list[Any] | None, at("scaleStrategy.scaleGate")] = None


_Workers = Annotated[tuple[WorkerSpec, ...], Field(max_length=MAX_GROUPS)]


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterSpec(Meta):
    resource_version: Annotated[str, at("metadata.resourceVersion")] = ""
    suspended: Annotated[bool, at("spec.suspend")] = False
    idle_suspended: Annotated[bool, at("spec.idleSuspend")] = False
    managed_by: Annotated[str, at("spec.managedBy")] = ""
    ray_version: Annotated[Any, at("spec.rayVersion")] = ""
    head: Annotated[HeadSpec, at("spec.headGroupSpec")] = HeadSpec()
    groups: Annotated[_Workers | None, at("spec.workerGroupSpecs")] = None
    autoscales: Annotated[bool, at("spec.enableInTreeAutoscaling")] = False
    autoscaler: Annotated[AutoscalerOptions, at("spec.autoscalerOptions")] = AutoscalerOptions()
    autoscaler_size: Annotated[Container, at("spec.autoscalerOptions")] = field(default_factory=Container)
    fault_tolerance: Annotated[dict[str, Any] | None, at("spec.gcsFaultToleranceOptions")] = None
    auth: Annotated[dict[str, Any], at("spec.authOptions")] = field(default_factory=dict)
    idle_termination: Annotated[Any, at("spec.idleTerminationOptions")] = None
    upgrade_strategy: Annotated[str, at("spec.upgradeStrategy.type")] = ""
    conditions: Annotated[tuple[Condition, ...], at("status.conditions")] = ()

    def workers(self, path: str) -> list[tuple[str, WorkerSpec]]:
        """Each worker group with its field, under the `path` at which the user wrote this spec."""
        return [(f"{path}.workerGroupSpecs[{index}]", each) for index, each in enumerate(self.groups or ())]

    def all_groups(self, path: str) -> list[tuple[str, GroupSpec]]:
        return [(f"{path}.headGroupSpec", self.head), *self.workers(path)]

    @property
    def fault_tolerant(self) -> bool:
        annotated = (self.annotation("ray.io/ft-enabled") or "").lower() == "true"
        return annotated or self.fault_tolerance is not None

    def declares_ray(self, least: Version) -> bool:
        """KubeRay goes by `rayVersion`, whatever the image holds."""
        return (version_of(str(self.ray_version).lstrip()) or (0, 0)) >= least

    @property
    def likely_ray(self) -> Version | None:
        image = self.autoscaler.image or self.head.ray_container.image
        tag = image_tag(image) if "rayproject/" in image else ""  # others number their images as they like
        return version_of(tag) or version_of(self.ray_version)

    @property
    def v2_variable(self) -> Variable | None:
        return self.head.ray_container.variable(V2_VARIABLE)

    @property
    def variable_selects_v1(self) -> bool:
        """Under KubeRay, Ray runs v2 unless it is told otherwise."""
        found = self.v2_variable
        return found is not None and found.source is None and str(found.value).lower() not in _TRUE

    @property
    def kuberay_sees_v2(self) -> bool:
        found = self.v2_variable
        return self.autoscaler.version == "v2" or (found is not None and str(found.value) in _TRUE)


@dataclass(frozen=True, slots=True, kw_only=True)
class JobSpec:
    """What a RayJob says beside its cluster."""

    mode: Annotated[Name, at("spec.submissionMode")] = "K8sJobMode"
    submitter: Annotated[SharedShape | None, at("spec.submitterPodTemplate.spec")] = None
    submitter_config: Annotated[Any, at("spec.submitterConfig")] = None
    shuts_down: Annotated[bool, at("spec.shutdownAfterJobFinishes")] = False
    suspended: Annotated[bool, at("spec.suspend")] = False
    ttl: Annotated[int, at("spec.ttlSecondsAfterFinished")] = 0
    deadline: Annotated[int | None, at("spec.activeDeadlineSeconds")] = None
    retries: Annotated[int, at("spec.backoffLimit")] = 0
    deletion_rules: Annotated[Any, at("spec.deletionStrategy.deletionRules")] = None
