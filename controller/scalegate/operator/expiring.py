"""The metric behind the alert that tells a team of its idle clusters."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from scalegate.model.clusters import Cluster


class Expiring(Collector):
    """Summed when scraped, so the series of a namespace goes with its last warning."""

    def __init__(self) -> None:
        self._warned: dict[str, tuple[str, str]] = {}

    def show(self, cluster: Cluster, warned: bool) -> None:
        if warned and cluster.idle:
            self._warned[cluster.uid] = cluster.namespace, cluster.idle.action
        else:
            self.forget(cluster.uid)

    def forget(self, uid: str) -> None:
        self._warned.pop(uid, None)

    def collect(self) -> Iterator[Metric]:
        # Prometheus would rename a label `namespace`, since it gives that to the controller's own.
        family = GaugeMetricFamily(
            "scalegate_idle_clusters_expiring",
            "Idle clusters whose owners have been warned that they will be ended.",
            labels=["cluster_namespace", "action"],
        )
        for labels, count in Counter(list(self._warned.values())).items():  # a scrape has its own thread
            family.add_metric(labels, count)
        yield family
