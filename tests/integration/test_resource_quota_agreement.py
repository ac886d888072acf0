"""Our ResourceQuota arithmetic against the API server's. A quota of 0 makes it say what a pod would use."""

import random
import re
from collections import Counter

from scalegate.kube.client import ApiError
from scalegate.kube.kinds import POD, RESOURCE_QUOTA, RUNTIME_CLASS
from scalegate.model.parsing import parse
from scalegate.model.pods import PodShape
from scalegate.model.quantity import parse_quantity
from scalegate.model.resource_quotas import ResourceQuota
from scalegate.model.view import View
from scalegate.quota.resource_quota import NamespaceQuotas, pod_usage
from scalegate.sandbox.builders import manifest

GPU = "example.com/gpu"
NAMES = [
    f"{prefix}{name}"
    for prefix in ("", "requests.", "limits.")
    for name in ("cpu", "memory", "ephemeral-storage", GPU)
] + ["pods", "count/pods", "hugepages-2Mi", "requests.hugepages-2Mi"]
BARE = {"containers": [{"name": "main", "image": "none"}]}
DEFAULTS = {"type": "Container", "default": {"cpu": "9", "memory": "9Gi"}, "defaultRequest": {"cpu": "50m"}}


def try_pod(scene, spec):
    """The pod as it would be stored, or the server's refusal."""
    pod = {"metadata": {"name": "trial"}, "spec": spec}
    try:
        return scene.client.request("POST", POD.path(scene.namespace), pod, query={"dryRun": "All"})
    except ApiError as error:
        assert error.status == 403, error  # noqa: PT017 - both outcomes are expected
        return str(error)


def random_container(dice, name):
    def some(amounts):
        return {
            resource: dice.choice(choices) for resource, choices in amounts.items() if dice.random() < 0.9
        }

    requests = some({"cpu": ["0", "100m", "1.5"], "memory": ["1M", "1Gi"], "ephemeral-storage": ["1G"]})
    limits = some({"cpu": ["2", "3500m"], "memory": ["2Gi", "3G"], "ephemeral-storage": ["2G"]})
    if dice.random() < 0.4:
        limits |= {GPU: dice.choice(["1", "4"])}
    if "memory" in limits and dice.random() < 0.2:
        limits |= {"hugepages-2Mi": "4Mi"}
    return {"name": name, "image": "none", "resources": {"requests": requests, "limits": limits}}


def random_spec(dice, runtime_class):
    spec = {"containers": [random_container(dice, f"c{n}") for n in range(dice.randint(1, 2))]}
    spec["initContainers"] = [
        random_container(dice, f"i{n}") | dice.choice([{}, {"restartPolicy": "Always"}])
        for n in range(dice.randint(0, 2))
    ]
    if dice.random() < 0.3:
        spec["runtimeClassName"] = runtime_class
    if dice.random() < 0.2:
        spec["resources"] = {"limits": {"cpu": "40"}} | dice.choice([{}, {"requests": {"cpu": "30"}}])
    return spec


def test_a_pod_uses_what_the_server_says(scene):
    dice, view, outcomes = random.Random(1), View(), Counter()
    runtime = {"apiVersion": RUNTIME_CLASS.api_version, "kind": RUNTIME_CLASS.name, "handler": "heavy"}
    runtime |= {"metadata": {"name": scene.unique("heavy")}, "overhead": {"podFixed": {"cpu": "250m"}}}
    view.add(scene.apply(runtime))
    scene.apply(manifest(RESOURCE_QUOTA, "limit", {"hard": dict.fromkeys(NAMES, "0")}))
    quotas = NamespaceQuotas([parse(ResourceQuota, scene.get(RESOURCE_QUOTA, "limit"))])
    scene.wait_for(lambda: "must specify" in try_pod(scene, BARE), "the quota to be enforced")

    def compare(spec):
        usage, answer = pod_usage(view, scene.namespace, parse(PodShape, spec)), try_pod(scene, spec)
        if "failed quota" in answer:
            assert quotas.unspecified(usage) == {"limit": re.findall(r"(\S+) for: ", answer)}, spec
            return "unspecified"
        pairs = (each.split("=") for each in re.search(r"requested: (\S+), used", answer)[1].split(","))
        ours = {name: amount for name, amount in usage.amounts.items() if amount and name in NAMES}
        assert ours == {name: parse_quantity(amount) for name, amount in pairs}, spec
        assert not quotas.unspecified(usage)
        return "counted"

    outcomes.update(compare(random_spec(dice, scene.unique("heavy"))) for _ in range(60))
    ranges = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}}
    view.add(scene.apply(ranges | {"spec": {"limits": [DEFAULTS]}}))
    scene.wait_for(lambda: "exceeded quota" in try_pod(scene, BARE), "the LimitRange to be applied")
    outcomes.update(compare(random_spec(dice, scene.unique("heavy"))) for _ in range(60))
    assert min(outcomes["unspecified"], outcomes["counted"]) >= 10, outcomes


def selector(scope, operator="Exists", *values):
    expression = {"scopeName": scope, "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [expression]}}


def test_scopes_match_the_pods_that_the_server_says(scene):
    high, low = scene.unique("high"), scene.unique("low")
    for name in high, low:
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        scene.apply(kind | {"metadata": {"name": name}, "value": 0})
    term = {"topologyKey": "zone", "labelSelector": {}}
    required, preferred = (
        f"{each}DuringSchedulingIgnoredDuringExecution" for each in ("required", "preferred")
    )
    weighted = {"weight": 1, "podAffinityTerm": term | {"namespaceSelector": {}}}
    changes = [
        {},
        {"containers": [BARE["containers"][0] | {"resources": {"limits": {"memory": "1Gi"}}}]},
        {"containers": [BARE["containers"][0] | {"resources": {"limits": {"cpu": "0", GPU: "1"}}}]},
        {"activeDeadlineSeconds": 60},
        {"activeDeadlineSeconds": 60, "priorityClassName": high},
        {"priorityClassName": low},
        {"affinity": {"podAffinity": {required: [term]}}},
        {"affinity": {"podAffinity": {required: [term | {"namespaces": ["other"]}]}}},
        {"affinity": {"podAntiAffinity": {preferred: [weighted]}}},
    ]
    specs = [BARE | each for each in changes]
    plain = "Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "CrossNamespacePodAffinity"
    scopes = [
        *({"scopes": [each]} for each in (*plain, "PriorityClass")),
        selector("PriorityClass", "In", high),
        selector("PriorityClass", "NotIn", high),
        selector("PriorityClass", "DoesNotExist"),
        selector("PriorityClass") | {"scopes": ["NotTerminating"]},
    ]
    for number, scope in enumerate(scopes):
        name = f"scope-{number}"
        scene.resource_quota({"pods": 0}, name, **scope)
        quotas = NamespaceQuotas([parse(ResourceQuota, scene.get(RESOURCE_QUOTA, name))])
        ours = [bool(quotas.room(pod_usage(View(), "", parse(PodShape, spec)))) for spec in specs]
        assert set(ours) == {True, False}, scope

        def refused(name=name):
            return [f"exceeded quota: {name}," in str(try_pod(scene, spec)) for spec in specs]

        # The server reads quotas from a cache, in which the last one may linger.
        scene.wait_for(lambda ours=ours: refused() == ours, f"the server to agree on {scope}: {ours}", 15)
        scene.delete(RESOURCE_QUOTA, name)
