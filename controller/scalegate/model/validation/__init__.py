"""What KubeRay, Kueue, Ray and the API server refuse in a spec. It is worked out once, when that is read."""

from dataclasses import dataclass

from scalegate.contract.fields import Json
from scalegate.model.parsing import shared
from scalegate.model.problem import Problem
from scalegate.model.ray_spec import SPEC_PATHS, ClusterSpec, JobSpec
from scalegate.model.validation.kuberay import kuberay_1_7_problems, kuberay_problems
from scalegate.model.validation.kueue import kueue_problems
from scalegate.model.validation.parents import object_problems, reported_problems
from scalegate.model.validation.pods import pod_problems
from scalegate.model.validation.ray import ray_problems

_MOST = 20  # of each list, since the controller keeps them


@dataclass(frozen=True, slots=True)
class SpecProblems:
    always: tuple[Problem, ...] = ()
    in_queue: tuple[Problem, ...] = ()  # if Kueue takes the cluster as a whole
    on_kuberay_1_7: tuple[Problem, ...] = ()


def validate(
    spec: ClusterSpec, job: JobSpec | None, kind: str, written: Json | None, in_file: bool
) -> SpecProblems:
    """`kind` and `written` are of what the user wrote. That is None for a child that is read by itself."""
    path = SPEC_PATHS[kind]
    always = [*kuberay_problems(spec, path, in_file)]
    if written:
        always += object_problems(kind, written, spec, job)
        always = always or [*reported_problems(written)]
    always += [*pod_problems(spec, path), *ray_problems(spec, path)]
    lists = always, kueue_problems(spec, job, path, in_file), kuberay_1_7_problems(spec, path)
    return shared(SpecProblems(*(tuple(each)[:_MOST] for each in lists)))
