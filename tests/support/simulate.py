"""A small GPU fleet in files, for `scalegate simulate`."""

import json
from pathlib import Path

from scalegate.kube import kinds
from scalegate.sandbox.builders import Group
from tests.support.explain import GPU, queue, ray

HEADER = "submitted,duration,cluster,count,GPU"
WORKER = {"cpu": 4, GPU: 1}
GROUPS = (Group("reserved", priority=10, size=WORKER), Group("spot", priority=1, size=WORKER))


def gpus(reserved, spot):
    return {"reserved": {"cpu": 4 * reserved, GPU: reserved}, "spot": {"cpu": 4 * spot, GPU: spot}}


def fleet():
    """Queue main has 2 reserved and 8 spot GPUs, a RayCluster and a RayJob. Queue other has 4 reserved."""
    job = ray(*GROUPS, kind=kinds.RAY_JOB, name="job", enabled=False, spec={"submissionMode": "HTTPMode"})
    return [*queue(gpus(2, 8)), *queue(gpus(4, 0), "other"), ray(*GROUPS, enabled=False), job]


def write(*rows, header=HEADER, objects=None):
    """Writes fleet.json and t.csv in the current folder, and gives the flags that name them."""
    listed = {"apiVersion": "v1", "kind": "List", "items": objects or fleet()}
    Path("fleet.json").write_text(json.dumps(listed))
    Path("t.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return "-f", "fleet.json", "--trace", "t.csv"
