"""A kind cluster on which the image is built and the chart installed."""

import contextlib
import json

from scalegate.sandbox.kind import KindCluster
from scalegate.sandbox.programs import tool
from tests.support.install import CHART, ROOT, run

NAMESPACE = "scalegate-system"
VALUES = {
    "image": {"repository": "scalegate", "tag": "test", "pullPolicy": "Never"},
    # Each test starts and stops a controller of its own, with which this one must not compete.
    "scope": {"namespaces": [NAMESPACE]},
}


@contextlib.contextmanager
def kind_with_chart(settings):
    image = "{repository}:{tag}".format(**VALUES["image"])
    with KindCluster.up(settings) as cluster:
        run("docker", "build", "--tag", image, ROOT)
        cluster.load_image(image)
        where = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={NAMESPACE}", "--create-namespace"]
        run(
            tool("helm"),
            "install",
            "scalegate",
            CHART,
            *where,
            "--values=-",
            "--wait",
            stdin=json.dumps(VALUES),
        )
        yield cluster
