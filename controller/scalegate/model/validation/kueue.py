"""What Kueue refuses in a cluster that it takes as a whole, by its webhooks or when it makes the Workload."""

from collections.abc import Iterator

from scalegate.contract.fields import shown
from scalegate.model.parsing import KUEUE, QUEUE_LABEL
from scalegate.model.problem import Problem, warning
from scalegate.model.ray_spec import ClusterSpec, JobSpec
from scalegate.model.validation.rules import DNS_LABEL, DNS_NAME, Rule, broken
from scalegate.model.wording import listed

_TOPOLOGIES = [f"{KUEUE}podset-{kind}-topology" for kind in ("required", "preferred", "unconstrained")]
_TIME_LIMIT = f"{KUEUE}max-exec-time-seconds"


def kueue_problems(spec: ClusterSpec, job: JobSpec | None, path: str, in_file: bool) -> Iterator[Problem]:
    yield from broken("Kueue", _pod_set_names(spec, job, path), code="invalid-value")
    yield from broken("Kueue", _webhook(spec, job, path))
    if in_file and (bare := [group.name for group in spec.groups or () if group.start_params is None]):
        yield warning(
            "start-params-missing",
            f"{path}.workerGroupSpecs",
            f"Without rayStartParams on {listed(bare)}, Kueue 0.19 writes a null that KubeRay 1.8 refuses",
            "add rayStartParams: {} to each worker group",
        )


def _pod_set_names(spec: ClusterSpec, job: JobSpec | None, path: str) -> Iterator[Rule]:
    taken = {"head", "submitter"} if job and job.mode == "K8sJobMode" else {"head"}
    for field, group in spec.workers(path):
        name, what = group.name.lower(), f"{shown(group.name)}, since"
        if name in taken:
            yield f"{field}.groupName", f"{what} another pod set has that name", "rename the group"
        elif not DNS_LABEL.fullmatch(name):
            remedy = "rename the group, with at most 63 letters, digits and dashes"
            yield f"{field}.groupName", f"{what} no pod set can have that name", remedy
        taken.add(name)


def _webhook(spec: ClusterSpec, job: JobSpec | None, path: str) -> Iterator[Rule]:
    if job and not job.shuts_down:
        yield "spec.shutdownAfterJobFinishes", "other than true in a RayJob", "set it to true"
    if (queue := spec.label(QUEUE_LABEL)) and not DNS_NAME.fullmatch(queue):
        yield QUEUE_LABEL, f"{shown(queue)}, which no LocalQueue can be named", "correct the label"
    if (limit := spec.label(_TIME_LIMIT)) and not (limit.isdecimal() and limit.strip("0")):
        yield _TIME_LIMIT, shown(limit), "write a number of seconds, like 3600"
    if spec.autoscales and spec.managed_by == f"{KUEUE}multikueue":
        yield f"{path}.enableInTreeAutoscaling", "under MultiKueue", "use a queue of the cluster that runs it"
    for field, group in spec.all_groups(path):
        if len(asked := [each for each in _TOPOLOGIES if each in group.annotations]) > 1:
            yield f"{field}.template.metadata.annotations", f"with both {asked[0]} and {asked[1]}", "keep one"
