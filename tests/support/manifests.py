"""Small manifests, and YAML whose meaning depends on the dialect."""

import json
from pathlib import Path

from scalegate.manifests.enabling.documents import disable_documents, enable_documents
from scalegate.manifests.reading import manifests_in, parse_documents

SAMPLE = Path(__file__).with_name("ray_cluster.yaml")

# What kubectl makes of each. tests/integration/test_enable.py asks it.
SCALARS = {
    "yes": True,
    "No": False,
    "y": True,
    "OFF": False,
    "oN": "oN",
    "'on'": "on",
    "~": None,
    "": None,
    "0755": 493,
    "0o17": 15,
    "089": 89,
    "0x1F": 31,
    "-0b11": -3,
    "1_000": 1000,
    "+1": 1,
    "1e3": 1000,
    "2.0": 2,
    ".5": 0.5,
    "1e-7": 1e-7,
    "1e999": "1e999",
    "2.61.0": "2.61.0",
    "1:30": "1:30",
    "500m": "500m",
    "=": "=",
    "2026-12-25": "2026-12-25",
    "2026-12-25T06:00:00Z": "2026-12-25T06:00:00Z",
    "!!str 5": "5",
    "!!int '5'": 5,
    "!!binary aGk=": "hi",
    "!custom 5": "5",
    "{on: 1, 010: 2}": {"true": 1, "8": 2},
    "{<<: {a: 1, b: 1}, a: 2}": {"a": 2, "b": 1},
    "{a: 2, <<: {a: 1}}": {"a": 1},
    "{<<: [{a: 1}, {a: 2, b: 2}]}": {"a": 1, "b": 2},
}


def ray_object(kind="RayCluster", name="c", namespace=None, annotations=None, volumes=None, **spec):
    def template(**pod):
        return {"spec": {"containers": [{"name": "ray", "image": "rayproject/ray:2.61.0"}], **pod}}

    spec = {
        "rayVersion": "2.61.0",
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": "v2"},
        "headGroupSpec": {"template": template(**({"volumes": volumes} if volumes else {}))},
        "workerGroupSpecs": [
            {
                "groupName": group,
                "priority": priority,
                "minReplicas": 0,
                "maxReplicas": 4,
                "template": template(),
            }
            for group, priority in [("reserved", 10), ("spot", 1)]
        ],
    } | spec
    spec = {key: value for key, value in spec.items() if value is not None}
    parents = {
        "RayJob": {"entrypoint": "true", "rayClusterSpec": spec},
        "RayService": {"rayClusterConfig": spec},
    }
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {
        "apiVersion": "ray.io/v1",
        "kind": kind,
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": parents.get(kind, spec),
    }


def as_json(*objects):
    return "\n".join(map(json.dumps, objects))


def objects_in(text):
    return [
        manifest.obj for document in parse_documents(text, "in.yaml") for manifest in manifests_in(document)
    ]


def enabled(text, warn=lambda _: None, **flags):
    return enable_documents(parse_documents(text, "in.yaml"), warn, **flags)


def disabled(text, warn=lambda _: None):
    return disable_documents(parse_documents(text, "in.yaml"), warn)
