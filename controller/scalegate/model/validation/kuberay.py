"""What KubeRay's operator refuses. It then leaves the object alone, while Kueue may hold quota for it.

The rules of features that are off by default are left out, since nothing shows whether they are on.
"""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.fields import shown
from scalegate.model.problem import Blocks, Problem, warning
from scalegate.model.ray_spec import V2_VARIABLE, ClusterSpec, GroupSpec, WorkerSpec
from scalegate.model.validation.rules import Rule, broken, is_label

_RESOURCE_PARAMS = ("num-cpus", "num-gpus", "memory", "resources")
_FIRST_WITH_TOKEN = (2, 61)


def kuberay_problems(spec: ClusterSpec, path: str, in_file: bool) -> Iterator[Problem]:
    yield from broken("KubeRay", [*_autoscaling(spec, path), *_redis(spec, path), *_features(spec, path)])
    for field, group in spec.all_groups(path):
        yield from broken("KubeRay", _group(group, field))
    for field, group in spec.workers(path):
        yield from broken("KubeRay", _worker(spec, group, field, path))
        if in_file and str in map(type, group.scale_gate or ()):
            yield warning(
                "string-gate",
                f"{field}.scaleStrategy.scaleGate",
                f"Group {shown(group.name)} has a string in scaleGate, which KubeRay 1.8 cannot read",
                "remove scaleGate from the manifest; the controller writes it in the right shape",
            )
    if not spec.declares_ray((2, 56)):
        yield from broken("KubeRay", _restart_policies(spec, path))
    if any(group.priority for group in spec.groups or ()):
        needs = [] if spec.kuberay_sees_v2 else [f"{path}.autoscalerOptions.version: v2"]
        needs += [] if spec.declares_ray((2, 56)) else [f"{path}.rayVersion 2.56 or later"]
        if needs:
            sentence = f"KubeRay's validation refuses a group's priority without {' and '.join(needs)}"
            remedy = f"set that, or move the priorities to the annotation {names.PRIORITIES}"
            yield Problem(
                "priority-refused", f"{path}.workerGroupSpecs", sentence, remedy, blocks=Blocks.CLUSTER
            )


def kuberay_1_7_problems(spec: ClusterSpec, path: str) -> Iterator[Problem]:
    """What stops a cluster only before KubeRay 1.8."""
    if spec.declares_ray((2, 56)):
        yield from broken("KubeRay 1.7", _restart_policies(spec, path))
    ray = spec.likely_ray
    chosen = spec.auth.get("mode") == "token" or spec.head.ray_container.variable("RAY_AUTH_MODE")
    if ray and ray >= _FIRST_WITH_TOKEN and not chosen:
        yield Problem(
            "token-missing",
            f"{path}.authOptions",
            f"Ray {ray[0]}.{ray[1]} starts only with an authentication token, and KubeRay 1.7 gives none",
            f"set {path}.authOptions.mode to token, or upgrade KubeRay to 1.8",
            blocks=Blocks.CLUSTER,
        )


def _group(group: GroupSpec, field: str) -> Iterator[Rule]:
    if not group.containers:
        yield f"{field}.template.spec", "without a container", "add the one that runs Ray"
    if group.ray_resources and (both := [name for name in _RESOURCE_PARAMS if group.param(name)]):
        yield f"{field}.resources", f"together with rayStartParams.{both[0]}", "give all in resources"
    if group.param("labels") is not None:
        yield f"{field}.rayStartParams.labels", "", f"move them to {field}.labels"
    for key, value in group.ray_labels.items():
        if not is_label(key, str(value)):
            yield f"{field}.labels", f"with {shown(f'{key}: {value}')}", "write it as a Kubernetes label"


def _worker(spec: ClusterSpec, group: WorkerSpec, field: str, path: str) -> Iterator[Rule]:
    if group.min_replicas > group.max_replicas:
        yield f"{field}.minReplicas", "above maxReplicas", "lower it"
    if group.suspended and spec.autoscales:
        yield f"{field}.suspend", "in a cluster that autoscales", "set maxReplicas to 0 instead"
    if _negative(group.idle_timeout):
        yield f"{field}.idleTimeoutSeconds", "below 0", "write it like 60"
    elif group.idle_timeout is not None and not spec.kuberay_sees_v2:
        remedy = f"set {path}.autoscalerOptions.version to v2"
        yield f"{field}.idleTimeoutSeconds", "without autoscaler v2", remedy


def _autoscaling(spec: ClusterSpec, path: str) -> Iterator[Rule]:
    options, variable = f"{path}.autoscalerOptions", spec.v2_variable
    if variable and spec.autoscales and spec.autoscaler.version:
        yield f"{options}.version", f"together with the head's {V2_VARIABLE}", "remove the variable"
    if variable and not spec.autoscales and str(variable.value) in ("1", "true"):
        remedy = f"remove the variable, or set {path}.enableInTreeAutoscaling to true"
        yield f"{path}.headGroupSpec", f"with {V2_VARIABLE} while autoscaling is off", remedy
    if _negative(spec.autoscaler.idle_timeout):
        yield f"{options}.idleTimeoutSeconds", "below 0", "write it like 60"
    if start := spec.autoscaler.variable("KUBERAY_GEN_AUTOSCALER_START_CMD"):
        yield f"{options}.env", f"with {start.name}, which it sets itself", "remove the variable"


def _restart_policies(spec: ClusterSpec, path: str) -> Iterator[Rule]:
    for field, group in spec.all_groups(path) if spec.autoscales and spec.autoscaler.version == "v2" else ():
        if group.restart_policy not in ("", "Never"):
            yield f"{field}.template.spec.restartPolicy", "other than Never under autoscaler v2", "remove it"


def _redis(spec: ClusterSpec, path: str) -> Iterator[Rule]:
    field, head, variable = f"{path}.gcsFaultToleranceOptions", spec.head, spec.head.ray_container.variable
    if head.param("redis-username") or variable("REDIS_USERNAME"):
        yield f"{path}.headGroupSpec", "with a Redis user name", f"move it to {field}.redisUsername"
    if variable("RAY_REDIS_ADDRESS") and not spec.fault_tolerant:
        yield f"{path}.headGroupSpec", "with RAY_REDIS_ADDRESS", f"move it to {field}.redisAddress"
    older_ways = {
        "the annotation ray.io/ft-enabled": spec.annotation("ray.io/ft-enabled"),
        "the annotation ray.io/external-storage-namespace": spec.annotation(
            "ray.io/external-storage-namespace"
        ),
        "the head's redis-password": head.param("redis-password"),
        "the head's REDIS_PASSWORD": variable("REDIS_PASSWORD"),
        "the head's RAY_REDIS_ADDRESS": variable("RAY_REDIS_ADDRESS"),
    }
    if (options := spec.fault_tolerance) is not None:
        for way in filter(older_ways.get, older_ways):
            yield field, f"together with {way}", "remove the latter, and give its value in these options"
        if options.get("backend") != "rocksdb" and not options.get("redisAddress"):
            yield field, "without a redisAddress", "add one"


def _features(spec: ClusterSpec, path: str) -> Iterator[Rule]:
    token, by_kubernetes = spec.auth.get("mode") == "token", spec.auth.get("enableK8sTokenAuth")
    least = (2, 55) if by_kubernetes else (2, 52)
    if token and not spec.declares_ray(least):
        yield f"{path}.authOptions", "without a rayVersion of {}.{} or later".format(*least), "set that"
    if by_kubernetes and (not token or spec.auth.get("secretName")):
        remedy = "set mode to token, and remove secretName"
        yield f"{path}.authOptions.enableK8sTokenAuth", "with a secretName or without mode token", remedy
    if spec.idle_termination is not None and not (
        spec.autoscales and spec.kuberay_sees_v2 and spec.declares_ray((2, 60))
    ):
        needs = "without autoscaler v2 and a rayVersion of 2.60 or later"
        yield f"{path}.idleTerminationOptions", needs, f"set those, or use {names.IDLE_SECONDS} instead"


def _negative(value: object) -> bool:
    return isinstance(value, int) and value < 0
