"""Which pods a scenario's nodes hold."""

import pytest

from scalegate.experiment.nodes import Scheduler
from scalegate.experiment.scenario import Nodes


def pod(name, cpu=1, phase="Pending", flavor="a", metadata=None, **spec):
    container = {"name": "main", "resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}}
    return {
        "metadata": {"uid": name, "creationTimestamp": name, **(metadata or {})},
        "spec": {"containers": [container], "nodeSelector": {"flavor": flavor}, **spec},
        "status": {"phase": phase},
    }


def nodes(count, **allocatable):
    return Nodes(flavor="a", count=count, allocatable=allocatable or None)


def scheduler(*given):
    made = Scheduler(lambda pod: [pod["spec"]["nodeSelector"]["flavor"]])
    for each in given:
        made.set_nodes(each)
    return made


CASES = {
    "one pod a node": (nodes(2), [pod("1", 64), pod("2"), pod("3")], "3"),
    "no nodes": (nodes(0), [pod("1")], "1"),
    "another flavor has no end": (nodes(0), [pod("1", flavor="b")], ""),
    "several on a node": (nodes(1, cpu="2500m"), [pod("1"), pod("2"), pod("3")], "3"),
    "no pod spans two nodes": (nodes(2, cpu="3"), [pod("1", 2), pod("2", 2), pod("3", 2), pod("4", 1)], "3"),
    "the scarcest resource counts": (nodes(1, cpu="8", memory="1Gi"), [pod("1"), pod("2")], "2"),
    "so does overhead": (nodes(1, cpu="1"), [pod("1", overhead={"cpu": "1m"})], "1"),
    "a running pod keeps its place": (nodes(1), [pod("1"), pod("2", phase="Running")], "1"),
    "a gated pod takes none": (nodes(1), [pod("1", schedulingGates=[{"name": "x"}]), pod("2")], ""),
    "nor does a deleted one": (nodes(1), [pod("1", metadata={"deletionTimestamp": "now"}), pod("2")], ""),
}


@pytest.mark.parametrize(("given", "pods", "left"), CASES.values(), ids=list(CASES))
def test_the_pods_that_find_no_node(given, pods, left):
    assert scheduler(given).without_node(pods) == dict.fromkeys(left, "a")


def test_empty_nodes_go_first_and_a_pod_that_ends_frees_its_node():
    placing = scheduler(nodes(3))
    first, second, third = (pod(name, phase="Running") for name in "123")
    assert placing.without_node([first, second, third]) == {}
    assert placing.without_node([second, third]) == {}
    assert not placing.set_nodes(nodes(2))
    assert placing.without_node([second, third, pod("4")]) == {"4": "a"}
    assert placing.without_node([third, pod("4")]) == {}
    assert not placing.set_nodes(nodes(1))
    assert len(placing.without_node([third, pod("4", phase="Running")])) == 1
    assert placing.set_nodes(nodes(2))
