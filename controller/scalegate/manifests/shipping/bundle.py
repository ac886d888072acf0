"""The extension's zip, and the ConfigMap that carries it to the head pod."""

import base64
import functools
import io
import zipfile
from pathlib import Path

from scalegate.contract import names
from scalegate.contract.fields import Json, dig
from scalegate.manifests.reading import Object

_PACKAGE = Path(__file__).parents[2]


def build_zip(package: Path = _PACKAGE) -> bytes:
    """The same sources give the same bytes, whatever their times, modes and line ends."""
    files = [package / "__init__.py", *package.glob("contract/**/*.py"), *package.glob("autoscaler/**/*.py")]
    sources = {f"scalegate/{file.relative_to(package).as_posix()}": file for file in files}
    sources["__main__.py"] = Path(__file__).with_name("launcher.py")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(sources):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = 3, 0o644 << 16  # Unix, also when built on Windows
            archive.writestr(entry, sources[name].read_text("utf-8"), zipfile.ZIP_DEFLATED, 9)
    return buffer.getvalue()


@functools.cache
def _encoded_zip() -> str:
    return base64.b64encode(build_zip()).decode()


def config_map(namespace: str | None = None, name: str = names.EXTENSION_CONFIG_MAP) -> Object:
    """Its name never changes, so a new zip changes no cluster's spec."""
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": name,
            **({"namespace": namespace} if namespace else {}),
            "labels": {"app.kubernetes.io/name": "scalegate", "app.kubernetes.io/component": "autoscaler"},
        },
        "binaryData": {names.EXTENSION_ZIP: _encoded_zip()},
    }


def is_config_map(obj: Json) -> bool:
    return obj.get("kind") == "ConfigMap" and dig(obj, "metadata", "name") == names.EXTENSION_CONFIG_MAP
