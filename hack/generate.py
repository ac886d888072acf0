"""`make manifests`: writes the files in config/ that follow from the chart and from the source."""

import argparse
import io
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from scalegate import __version__
from scalegate.contract import names
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping.bundle import build_zip
from scalegate.manifests.text.syntax import dump_yaml
from scalegate.sandbox.programs import tool

CONFIG = Path(__file__).resolve().parents[1] / "config"
CHART = CONFIG / "chart"
HEADER = "# Written by `make manifests` from {}. Do not edit.\n"


def rendered(template: str, *switches: str) -> list[str]:
    """The documents of one of the chart's templates, without what only makes sense under Helm."""
    command = [str(tool("helm")), "template", "scalegate", str(CHART), "--namespace=scalegate-system"]
    command += [
        f"--show-only=templates/{template}.yaml",
        *(f"--set={name}.enabled=true" for name in switches),
    ]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    text = re.sub(r"(?m)^ *(# Source|app\.kubernetes\.io/(managed-by|version)): .*\n", "", text)
    return [f"{document.strip()}\n" for document in re.split(r"(?m)^---\n", text) if document.strip()]


def kustomize_files() -> dict[str, str]:
    rbac = rendered("rbac")
    folders = {
        "rbac": rbac,
        "manager": rendered("controller"),
        "components/idle-actions": [each for each in rendered("rbac", "idleActions") if each not in rbac],
        "components/namespace-defaults": [
            each for each in rendered("rbac", "namespaceDefaults") if each not in rbac
        ],
        "components/injection": [
            *(each for each in rendered("rbac", "injection") if each not in rbac),
            *rendered("injection", "injection"),
        ],
        "components/monitoring": rendered("monitoring", "serviceMonitor", "prometheusRule"),
    }
    return {
        f"{folder}/generated.yaml": HEADER.format("config/chart") + "---\n".join(documents)
        for folder, documents in folders.items()
    }


def extension_files() -> dict[str, str]:
    """What `scalegate enable` adds to a cluster, for those who cannot pipe through it."""
    head = {"template": {"spec": {"containers": [{"name": "ray-head"}]}}}
    bare = {"enableInTreeAutoscaling": True, "headGroupSpec": head}
    spec = enable({"apiVersion": "ray.io/v1", "kind": "RayCluster", "spec": bare})["spec"]
    options, volumes = spec["autoscalerOptions"], spec["headGroupSpec"]["template"]["spec"]["volumes"]
    source = {
        "apiVersion": "scalegate.dev/v1",
        "kind": "ExtensionSettings",
        "metadata": {"name": "scalegate", "annotations": {"config.kubernetes.io/local-config": "true"}},
        "autoscalerOptions": options,
        "volumes": volumes,
    }
    # Helm replaces a list whole, and the chart's head mounts this default volume.
    logs = {"name": "log-volume", "emptyDir": {}}
    values = {"head": {"autoscalerOptions": options, "volumes": [logs, *volumes]}}
    header = HEADER.format("what `scalegate enable` adds")
    return {
        "components/extension/generated.yaml": header + dump_yaml(source),
        "ray-cluster/values.yaml": f"{header}# For KubeRay's ray-cluster chart.\n{dump_yaml(values)}",
    }


def members(data: bytes) -> dict[str, bytes]:
    """Builds of zlib compress differently, so zips are compared by what they hold."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def refresh(name: str, content: bytes, write: bool) -> bool:
    """Whether the file was stale."""
    path = CONFIG / name
    old = path.read_bytes() if path.exists() else b""
    stale = members(old) != members(content) if path.suffix == ".zip" else old != content
    if stale and write:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    return stale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    write = not parser.parse_args().check
    chart = re.sub(
        r"(?m)^(version|appVersion): .*", rf"\1: {__version__}", (CHART / "Chart.yaml").read_text()
    )
    # The chart comes first, since the kustomize files are rendered from it.
    inputs = {"chart/Chart.yaml": chart.encode(), f"chart/extension/{names.EXTENSION_ZIP}": build_zip()}
    stale = [name for name, content in inputs.items() if refresh(name, content, write)]
    texts = kustomize_files() | extension_files()
    stale += [name for name, text in texts.items() if refresh(name, text.encode(), write)]
    listed = ", ".join(f"config/{name}" for name in stale)
    if stale and not write:
        sys.exit(f"error: out of date: {listed}; run `make manifests` and commit the result")
    if stale:
        print(f"wrote {listed}")


if __name__ == "__main__":
    main()
