import json

import pytest

from scalegate.errors import UserError
from scalegate.manifests.kueue_config import read_kueue_config
from scalegate.model.cost_rules import KueueConfig
from scalegate.model.parsing import parse
from scalegate.model.pods import PodShape
from scalegate.quota.cost import pod_cost, reported_cost
from tests.support.objects import view_of
from tests.support.scenes import GPU, pod_spec

RUNTIME = {"kind": "RuntimeClass", "metadata": {"name": "kata"}, "overhead": {"podFixed": {"cpu": "250m"}}}


def box(cpu=None, limit=None, **more):
    return {"resources": {"requests": {"cpu": cpu}, "limits": {"cpu": limit}}, **more}


def sidecar(cpu):
    return box(cpu, restartPolicy="Always")


def pod(*containers, init=(), **spec):
    return {"containers": list(containers), "initContainers": list(init), **spec}


def limit_range(namespace="default", kind="Container", **amounts):
    limit = {"type": kind} | {key: {"cpu": amount} for key, amount in amounts.items()}
    return {
        "kind": "LimitRange",
        "metadata": {"name": "l", "namespace": namespace},
        "spec": {"limits": [limit]},
    }


def cost(spec, *objects, config=None, as_pod=False):
    return pod_cost(
        view_of(RUNTIME, *objects, config=config), "default", parse(PodShape, spec), as_pod=as_pod
    )


# In thousandths of a CPU.
SHAPES = {
    "containers add up": (pod(box(1), box("500m")), 1500),
    "a limit stands in for a request": (pod(box(limit=2), box(1, limit=4)), 3000),
    "a request of zero stays": (pod(box(0, limit=2)), 0),
    "the largest init container": (pod(box(1), init=[box(3), box(2)]), 3000),
    "a small init container is free": (pod(box(2), init=[box(1)]), 2000),
    "a sidecar adds to the containers": (pod(box(2), init=[sidecar(1)]), 3000),
    "a sidecar adds to later init containers": (pod(box(1), init=[sidecar(1), box(4)]), 5000),
    "but not to earlier ones": (pod(box(1), init=[box(4), sidecar(1)]), 4000),
    "overhead": (pod(box(1), overhead={"cpu": "100m"}), 1100),
    "a RuntimeClass's overhead": (pod(box(1), runtimeClassName="kata"), 1250),
    "its own overhead wins": (pod(box(1), runtimeClassName="kata", overhead={"cpu": "100m"}), 1100),
    "an unknown RuntimeClass": (pod(box(1), runtimeClassName="gone"), 1000),
    "a pod-level request overrides": (
        pod(box(1), resources={"requests": {"cpu": 3}}, overhead={"cpu": 1}),
        4000,
    ),
    "a pod-level limit overrides": (pod(box(1), resources={"limits": {"cpu": 3}}), 3000),
    "the sum is rounded, not its parts": (pod(box("400u"), box("400u")), 1),
}


@pytest.mark.parametrize(("spec", "millis"), SHAPES.values(), ids=list(SHAPES))
def test_shapes(spec, millis):
    assert cost(spec) == {"cpu": millis}


def test_resources_are_reckoned_apart():
    spec = pod_spec({"cpu": 1, "memory": "2Ki", GPU: 1}, resources={"requests": {"memory": "3Ki", GPU: 8}})
    assert cost(spec | {"initContainers": [box(2)]}) == {"cpu": 2000, "memory": 3072, GPU: 1}


# The cost of a template, and of a pod that the API server has made from it.
DEFAULTS = {
    "each container gets the default": (pod(box(), box()), limit_range(defaultRequest=1), 2000, 2000),
    "a request wins": (pod(box(3)), limit_range(defaultRequest=1), 3000, 3000),
    "a default beats a limit only in a template": (
        pod(box(limit=4)),
        limit_range(defaultRequest=1),
        1000,
        4000,
    ),
    "a default limit is the default request": (pod(box()), limit_range(default=2, max=3, min=1), 2000, 2000),
    "then the maximum": (pod(box()), limit_range(max=3, min=1), 3000, 3000),
    "then the minimum": (pod(box()), limit_range(min=1), 1000, 1000),
    "another namespace's": (pod(box(), box(1)), limit_range("other", default=2), 1000, 1000),
    "a range for whole pods": (pod(box(), box(1)), limit_range(kind="Pod", max=9), 1000, 1000),
    "a pod-level limit": (pod(box(1), resources={"limits": {"cpu": 3}}), {}, 3000, 1000),
}


@pytest.mark.parametrize(("spec", "limits", "template", "made"), DEFAULTS.values(), ids=list(DEFAULTS))
def test_defaults(spec, limits, template, made):
    assert (cost(spec, limits), cost(spec, limits, as_pod=True)) == ({"cpu": template}, {"cpu": made})


MIG, SHARE = "nvidia.com/mig", "nvidia.com/share"


def rule(name, strategy=None, by=None, **outputs):
    return {"input": name, "strategy": strategy, "multiplyBy": by, "outputs": outputs}


CONFIGS = {
    "an excluded prefix": (["nvidia.com/"], [], {}),
    "the input is kept by default": ([], [rule(MIG, credits=5)], {MIG: 2, SHARE: 3, "credits": 10}),
    "or replaced": ([], [rule(MIG, "Replace", credits=5)], {SHARE: 3, "credits": 10}),
    "outputs add up, then round up": (
        [],
        [rule(MIG, "Replace", credits="0.1"), rule(SHARE, "Replace", credits="0.3")],
        {"credits": 2},
    ),
    "an output adds to a request": ([SHARE], [rule(MIG, "Replace", cpu="250m")], {"cpu": 1500}),
    "multiplyBy": ([], [rule(MIG, by=SHARE, credits=5)], {MIG: 2, SHARE: 3, "credits": 30}),
    "exclusion comes first": (
        [SHARE],
        [rule(MIG, by=SHARE, credits=5), rule(SHARE, a=1)],
        {MIG: 2, "credits": 10},
    ),
    "outputs are not transformed again": ([SHARE], [rule(MIG, "Replace", a=1), rule("a", b=1)], {"a": 2}),
    "a negative output takes nothing away": ([SHARE], [rule(MIG, cpu=-1)], {MIG: 2}),
}


@pytest.mark.parametrize(("excluded", "rules", "want"), CONFIGS.values(), ids=list(CONFIGS))
def test_kueues_configuration(excluded, rules, want):
    config = parse(
        KueueConfig, {"resources": {"excludeResourcePrefixes": excluded, "transformations": rules}}
    )
    assert cost(pod_spec({"cpu": 1, MIG: 2, SHARE: 3}), config=config) == {"cpu": 1000} | want


CONFIGURATION = "kind: Configuration\nresources:\n  excludeResourcePrefixes: [example.com/]\n"
CONFIG_MAP = {"kind": "ConfigMap", "data": {"controller_manager_config.yaml": CONFIGURATION}}
FILES = {
    "itself": CONFIGURATION,
    "only its resources": CONFIGURATION.partition("\n")[2],
    "its ConfigMap": json.dumps(CONFIG_MAP),
    "among other objects": f"kind: Namespace\n---\n---\n{json.dumps(CONFIG_MAP)}",
    "in a List": json.dumps({"kind": "List", "items": [{"kind": "ConfigMap"}, CONFIG_MAP]}),
}


@pytest.mark.parametrize("text", FILES.values(), ids=list(FILES))
def test_the_configuration_file(tmp_path, text):
    (tmp_path / "kueue.yaml").write_text(text)
    assert read_kueue_config(tmp_path / "kueue.yaml") == KueueConfig(excluded_prefixes=("example.com/",))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "holds no Kueue Configuration; pass that, or the ConfigMap"),
        ("kind: ConfigMap\ndata: {other: text}", "holds no Kueue Configuration"),
        (
            "resources: {transformations: [{input: a, strategy: replace}]}",
            r"kueue.yaml:1: Configuration: resources.transformations\[0\].strategy: .* 'Retain' or 'Replace'",
        ),
        ("resources: {excludeResourcePrefixes: example.com}", "excludeResourcePrefixes: .* not a list"),
    ],
)
def test_a_bad_configuration_file(tmp_path, text, error):
    (tmp_path / "kueue.yaml").write_text(text)
    with pytest.raises(UserError, match=error):
        read_kueue_config(tmp_path / "kueue.yaml")


# We reckon that a pod costs 1 CPU and 1 GPU, and the pod set has 4. Then Kueue's totals, whether its verdict
# claims to be current, and the cost of one pod.
REPORTS = {
    "the same": ({"cpu": 4000, GPU: 4}, True, {"cpu": 1000, GPU: 1}),
    "a resource is excluded": ({"cpu": 4000}, True, {"cpu": 1000}),
    "a resource is transformed": ({"cpu": 4000, "credits": 40}, False, {"cpu": 1000, "credits": 10}),
    "for an earlier count, though restamped": (
        {"cpu": 6000, "credits": 60},
        True,
        {"cpu": 1000, "credits": 10},
    ),
    "all are transformed": ({"credits": 40}, True, {"credits": 10}),
    "all are transformed, and the verdict is old": ({"credits": 40}, False, None),
    "the total does not divide": ({"credits": 42}, True, None),
    "no report": ({}, True, None),
    "for no pods": ({"cpu": 0, GPU: 0}, True, None),
}


@pytest.mark.parametrize(("totals", "fresh", "want"), REPORTS.values(), ids=list(REPORTS))
def test_the_cost_that_kueue_reports(totals, fresh, want):
    assert reported_cost({"cpu": 1000, GPU: 1}, totals, 4, fresh) == want
