"""What Kueue 0.20 does otherwise. It cannot be run here, so these objects are written after its source."""

import pytest

from scalegate.model.parsing import QUEUE_LABEL, parse
from scalegate.model.pods import PodShape
from scalegate.policy.problems import problems_of
from scalegate.quota.cost import pod_cost
from scalegate.sandbox.builders import merged, resource_group
from tests.support.objects import Policy, cluster, group, obj, pods, queue, slices, view_of

A4 = cluster(group("a", 4))
DEFAULT_OF_1 = obj("LimitRange", "l", {"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]})
LIMIT_OF_2 = [{"name": "ray", "resources": {"limits": {"cpu": "2"}}}]


def limits_only(held, asked=None, *, admitted_at=None, refused_at=None):
    """Slices whose workers have a limit of 2 CPUs, and that Kueue has charged so many CPUs a pod."""
    made = slices({"a": held}, asked and {"a": asked})
    for each in made:
        each["spec"]["podSets"][1]["template"]["spec"]["containers"] = LIMIT_OF_2
    made[0]["status"]["admission"]["podSetAssignments"][1]["resourceUsage"] = {
        "cpu": held * (admitted_at or 0)
    }
    if refused_at:
        made[1]["status"]["resourceRequests"] = [{"name": "a", "resources": {"cpu": asked * refused_at}}]
    return made


SIGNS = {
    "no sign": ([], 1),
    "admitted with no pods": (limits_only(0), 1),
    "admitted at the default": (limits_only(3, admitted_at=1), 1),
    "admitted at the limit": (limits_only(3, admitted_at=2), 2),
    "refused at the default": (limits_only(0, 4, refused_at=1), 1),
    "refused at the limit": (limits_only(0, 4, refused_at=2), 2),
    "a refusal of twice the pods looks alike": (limits_only(1, 4, admitted_at=1, refused_at=2), 1),
    "charged by a transformation": (limits_only(3, admitted_at=5), 1),
}


@pytest.mark.parametrize(("workloads", "cpus"), SIGNS.values(), ids=list(SIGNS))
def test_kueues_own_figures_tell_whether_a_limit_beats_a_default(workloads, cpus):
    view, shape = view_of(DEFAULT_OF_1), parse(PodShape, {"containers": LIMIT_OF_2})
    assert pod_cost(view, "team", shape) == {"cpu": 1000}
    for each in workloads:
        view.add(each)
    assert pod_cost(view, "team", shape) == {"cpu": cpus * 1000}


@pytest.mark.parametrize(("charge", "allow"), [(1, 3), (2, 1)], ids=["0.19.2", "0.20"])
def test_a_gate_is_sized_by_the_charge_and_outlives_the_sign_of_it(charge, allow):
    policy = Policy().show(queue(a=3), DEFAULT_OF_1, A4, limits_only(0, 4, refused_at=charge))
    assert policy.allowances() == {"a": allow}

    policy = Policy().show(queue(a=charge - 1), DEFAULT_OF_1, A4, limits_only(0, 4, refused_at=charge))
    withdrawn = DEFAULT_OF_1, cluster(group("a", 0)), limits_only(0)
    assert policy.show(queue(a=charge - 1), *withdrawn).wait(20).allowances() == {"a": 0}
    assert policy.show(queue(a=charge), *withdrawn).wait(20).allowances() == {}


@pytest.mark.parametrize(("resources", "warned"), [({}, ["a"]), ({"requests": {"cpu": "2"}}, [])])
def test_a_container_whose_cost_depends_on_the_release_is_a_problem(resources, warned):
    own = group("a", 1)
    own["template"]["spec"]["containers"] = [merged(LIMIT_OF_2[0], {"resources": resources})]
    view = view_of(queue(a=9), DEFAULT_OF_1, cluster(own, labels={QUEUE_LABEL: "main"}))
    found = problems_of(view, view.clusters.get("ray"))
    assert [each.group for each in found if each.code == "limit-or-default"] == warned


def with_effective(objects, effective):
    return [
        merged(each, {"status": {"effectiveQuotas": effective}}) if each["kind"] == "ClusterQueue" else each
        for each in objects
    ]


@pytest.mark.parametrize(("in_spec", "effective"), [(9, 1), (1, 3)])
def test_effective_quotas_take_the_place_of_the_spec(in_spec, effective):
    groups = {"resourceGroups": [resource_group({"head": 100, "a": effective})]}
    policy = Policy().show(with_effective(queue(a=in_spec), groups), A4, slices({"a": 0}, {"a": 4}))
    assert policy.allowances() == {"a": effective}


@pytest.mark.parametrize(
    ("effective", "cpus"),
    [
        (None, [5000]),
        ({"resourceGroups": [resource_group({"a": 2})]}, [2000]),
        ({"resourceGroups": []}, []),
        ({"orchestratorRef": {"name": "o"}}, []),
    ],
)
def test_a_cohorts_effective_quotas_count_even_when_empty(effective, cpus):
    cohort = obj("Cohort", "c", {"resourceGroups": [resource_group({"a": 5})]})
    quotas = view_of(cohort | {"status": {"effectiveQuotas": effective}}).cohort("c").quotas
    assert [quota.nominal for (_, resource), quota in quotas.items() if resource == "cpu"] == cpus


def scaling_in_parts(granted, target, *, probe=True):
    """A slice that Kueue has admitted in part, and the probe with which it asks for the rest."""
    admitted, pending = slices({"a": granted}, {"a": target})
    for each in admitted, pending:
        each["spec"]["podSets"][1] |= {"count": target, "minCount": 0}
    return [admitted, pending] if probe else [admitted]


def test_a_probe_alone_is_no_refusal():
    for room in 2, 9:
        policy = Policy().show(queue(a=room), A4, scaling_in_parts(2, 4)).wait(60)
        assert (policy.steps, policy.notices) == ([], {})


def test_pods_that_wait_behind_a_probe_still_fall_back():
    waiting = pods("a", 2, gated=False), pods("a", 2, gated=True)
    policy = Policy().show(queue(a=2), A4, scaling_in_parts(2, 4), *waiting)
    assert policy.allowances() == {"a": 2}

    # Between two probes, room for one pod is no room beyond the two that are still missing.
    policy.show(queue(a=3), A4, scaling_in_parts(2, 4, probe=False), *waiting).wait(5)
    assert policy.allowances() == {"a": 2}


def test_a_probe_that_is_left_over_keeps_no_gate_up():
    policy = Policy().show(queue(a=2), A4, scaling_in_parts(2, 4), pods("a", 2, gated=True))
    withdrawn = cluster(group("a", 2)), scaling_in_parts(2, 2)
    assert policy.show(queue(a=2), *withdrawn).wait(30).allowances() == {"a": 2}
    assert policy.show(queue(a=3), *withdrawn).wait(5).allowances() == {}
