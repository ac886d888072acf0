"""Writes the names and types of the fields in the pinned CRDs, by which `doctor` and `plan` check files.

Run it after changing the pinned Kueue or KubeRay. A test fails until then.
"""

import json
from pathlib import Path
from typing import Any

import yaml

from scalegate.sandbox.programs import kuberay, kueue

TARGET = Path(__file__).resolve().parents[1] / "controller/scalegate/manifests/schema/shapes.json"
KINDS = (
    "rayclusters",
    "rayjobs",
    "rayservices",
    "clusterqueues",
    "cohorts",
    "localqueues",
    "resourceflavors",
)

# A CRD leaves the metadata to the API server.
_METADATA = {
    **dict.fromkeys(("name", "generateName", "namespace"), "string"),
    **dict.fromkeys(("labels", "annotations"), {"values": "string"}),  # noqa: RUF024
    **dict.fromkeys(("uid", "resourceVersion", "generation", "selfLink", "managedFields"), "any"),
    **dict.fromkeys(("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"), "any"),
    **dict.fromkeys(("ownerReferences", "finalizers"), "any"),
}
# What the patches in crds/ add or change, by the field that holds it.
_PATCHED = {"autoscalerOptions": {"idleTerminationSeconds": "any"}, "scaleStrategy": {"scaleGate": "any"}}


def shape_of(schema: dict[str, Any], name: str, named: dict[str, Any]) -> Any:
    """A mapping's shape goes into `named`, once however often it occurs."""
    if schema.get("type") == "string" and "enum" in schema:
        return {"enum": schema["enum"]}
    if schema.get("type") == "array":
        return {"items": shape_of(schema["items"], name, named)}
    if "additionalProperties" in schema:
        return {"values": shape_of(schema["additionalProperties"], name, named)}
    if "properties" not in schema:
        return "any" if schema.get("type") in (None, "object") else schema["type"]
    properties = schema["properties"]
    fields = {key: shape_of(each, key, named) for key, each in properties.items()}
    shape: dict[str, Any] = {"fields": fields | _PATCHED.get(name, {})}
    if required := [key for key in schema.get("required", ()) if "default" not in properties[key]]:
        shape["required"] = required
    title = next((key for key, each in named.items() if each == shape), None)
    title = title or f"{name}#{sum(key.startswith(f'{name}#') for key in named) + 1}"
    named[title] = shape
    return title


def digest() -> str:
    named: dict[str, Any] = {"metadata": {"fields": _METADATA}}
    for file in sorted(
        [*kuberay().crds.glob("*.yaml"), *kueue().crds.glob("*.yaml")], key=lambda each: each.name
    ):
        if file.stem.partition("_")[2] in KINDS:
            crd = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]
            for version in crd["versions"]:
                spec = shape_of(version["schema"]["openAPIV3Schema"]["properties"]["spec"], "spec", named)
                fields = {
                    "apiVersion": "any",
                    "kind": "any",
                    "metadata": "metadata",
                    "spec": spec,
                    "status": "any",
                }
                named[f"{crd['group']}/{version['name']}/{crd['names']['kind']}"] = {"fields": fields}
    lines = (f"{json.dumps(key)}:{json.dumps(each, separators=(',', ':'))}" for key, each in named.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    TARGET.write_text(digest())
