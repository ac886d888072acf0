"""What an installed KubeRay CRD says about `scaleGate`."""

from enum import Enum
from typing import Any

from scalegate.contract.fields import Json, dig

_GATE = ("workerGroupSpecs", "scaleStrategy", "scaleGate")


class GateShape(Enum):
    NONE = "none"  # stock KubeRay before 1.8
    STRINGS = "strings"  # KubeRay 1.7 with our patch
    OBJECTS = "objects"  # KubeRay 1.8: a list of {type: ...}


def gate_shape(crd: Json) -> GateShape:
    """The shape in the v1 schema of the RayCluster CRD. One that we do not know is NONE: never written."""
    entry = dig(field_schema(crd, "spec", *_GATE), "items")
    if dig(entry, "type") == "string":
        return GateShape.STRINGS
    if dig(entry, "properties", "type") is not None and set(entry.get("required") or []) <= {"type"}:
        return GateShape.OBJECTS
    return GateShape.NONE


def field_schema(crd: Json, *path: str) -> Any:
    """The v1 schema of a field, or None. The path steps through lists without naming them."""
    v1 = next((each for each in dig(crd, "spec", "versions") or [] if each.get("name") == "v1"), None)
    schema = dig(v1, "schema", "openAPIV3Schema")
    for key in path:
        schema = dig(dig(schema, "items") or schema, "properties", key)
    return schema
