"""The nodes that a scenario gives a flavor, and which pods they hold. They exist only here. Pure."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from scalegate.contract.fields import Json
from scalegate.experiment.scenario import Nodes
from scalegate.model.parsing import parse
from scalegate.model.pods import PodShape
from scalegate.model.quantity import parse_quantity, summed
from scalegate.quota.cost import over_containers

_Amounts = Mapping[str, int]
_ONE_POD = {"pods": parse_quantity(1)}


@dataclass
class _Pool:
    allocatable: _Amounts
    nodes: list[dict[str, _Amounts]] = field(default_factory=list)  # on each, the requests by pod UID

    def place(self, pod: Json) -> bool:
        uid = pod["metadata"]["uid"]
        if any(uid in node for node in self.nodes):
            return True
        requests = _requests(pod)
        for node in self.nodes:
            total = summed([requests, *node.values()])
            if all(total.get(name, 0) <= amount for name, amount in self.allocatable.items()):
                node[uid] = requests
                return True
        return False

    def keep(self, uids: set[str]) -> None:
        self.nodes = [{uid: node[uid] for uid in node.keys() & uids} for node in self.nodes]


class Scheduler:
    """`flavors_of` gives the flavors whose nodes a pod selects. A flavor has no end of nodes until set."""

    def __init__(self, flavors_of: Callable[[Json], Iterable[str]]) -> None:
        self._flavors_of = flavors_of
        self._pools: dict[str, _Pool] = {}

    def set_nodes(self, nodes: Nodes) -> bool:
        """Empty nodes go first. Says whether the flavor has gained any."""
        size = {name: parse_quantity(each) for name, each in (nodes.allocatable or {}).items()} or _ONE_POD
        old = self._pools.get(nodes.flavor)
        kept = sorted(old.nodes, key=len, reverse=True) if old and old.allocatable == size else []
        added: list[dict[str, _Amounts]] = [{} for _ in range(nodes.count - len(kept))]
        self._pools[nodes.flavor] = _Pool(size, kept[: nodes.count] + added)
        return bool(added)

    def without_node(self, pods: Iterable[Json]) -> dict[str, str]:
        """Places all of a variant's admitted pods. Gives the flavor of each that does not fit, by UID."""
        admitted = (pod for pod in pods if not pod["spec"].get("schedulingGates"))
        live = [pod for pod in admitted if "deletionTimestamp" not in pod["metadata"]]
        for pool in self._pools.values():
            pool.keep({pod["metadata"]["uid"] for pod in live})
        left = {}
        for pod in sorted(live, key=_seniority):
            flavor = next((each for each in self._flavors_of(pod) if each in self._pools), None)
            if flavor and not self._pools[flavor].place(pod):
                left[pod["metadata"]["uid"]] = flavor
        return left


def _seniority(pod: Json) -> tuple[bool, str]:
    """No pod takes the place of one that runs."""
    return pod["status"]["phase"] != "Running", pod["metadata"]["creationTimestamp"]


def _requests(pod: Json) -> _Amounts:
    shape = parse(PodShape, pod["spec"])
    containers = over_containers(shape, lambda each: dict(each.requests))
    return summed([containers | dict(shape.pod_requests), dict(shape.overhead), _ONE_POD])
