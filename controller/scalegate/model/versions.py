"""The releases of upstream programs, as images and annotations name them."""

import re

Version = tuple[int, int]

OBJECT_GATES: Version = (1, 8)  # from this KubeRay on, one string in a `scaleGate` stops the operator


def version_of(text: object) -> Version | None:
    match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", str(text))
    return (int(match[1]), int(match[2])) if match else None


def image_tag(image: object) -> str:
    return str(image).partition("@")[0].rpartition("/")[2].partition(":")[2]
