"""`make deploy` and `make undeploy`: the kustomize install, in the kubeconfig's current context."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

DEFAULT = Path(__file__).parents[1] / "config" / "default"
SCOPE_FLAGS = ("--namespace", "--selector")


def kubectl(*args: str, stdin: str | None = None, capture: bool = False) -> str:
    stdout = subprocess.PIPE if capture else None
    return subprocess.run(["kubectl", *args], input=stdin, stdout=stdout, text=True, check=True).stdout


def build(overlay: Path, image: str | None) -> str:
    """Sets the image from a throwaway overlay, so that no tracked file changes."""
    with tempfile.TemporaryDirectory() as directory:
        here = Path(directory).resolve()
        kustomization: dict[str, Any] = {"resources": [os.path.relpath(overlay.resolve(), here)]}
        if image:
            change = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]
            target = {"kind": "Deployment", "labelSelector": "app.kubernetes.io/name=scalegate"}
            kustomization["patches"] = [{"target": target, "patch": json.dumps(change)}]
        (here / "kustomization.yaml").write_text(json.dumps(kustomization))
        return kubectl("kustomize", str(here), capture=True)


def scope(args: list[str]) -> list[str]:
    """The flags of `scalegate run` that choose clusters, as `--flag=value` or as two words."""
    pairs = zip(args, ["", *args], strict=False)
    return [arg for arg, before in pairs if arg.partition("=")[0] in SCOPE_FLAGS or before in SCOPE_FLAGS]


def undeploy(manifests: str) -> None:
    (controller,) = [
        obj
        for obj in yaml.safe_load_all(manifests)
        if obj["kind"] == "Deployment"
        and obj["metadata"].get("labels", {}).get("app.kubernetes.io/name") == "scalegate"
    ]
    # A live controller would put its gates back, so wait until its last pod is gone.
    wait = ["--cascade=foreground", "--timeout=3m"]
    kubectl("delete", "--ignore-not-found", *wait, "-f", "-", stdin=json.dumps(controller))
    args = controller["spec"]["template"]["spec"]["containers"][0]["args"]
    # A dry run made no marks. Any in its scope are another install's.
    if "--dry-run" not in args:
        subprocess.run([sys.executable, "-m", "scalegate.cli", "release", *scope(args)], check=True)
    kubectl("delete", "--ignore-not-found", "-f", "-", stdin=manifests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["deploy", "undeploy"])
    parser.add_argument("--overlay", type=Path, default=DEFAULT, help="a kustomization over config/default")
    parser.add_argument("--image", help="the controller's image; default: the overlay's")
    options = parser.parse_args()
    try:
        manifests = build(options.overlay, options.image)
        if options.action == "deploy":
            kubectl("apply", "--server-side", "--field-manager=scalegate-deploy", "-f", "-", stdin=manifests)
        else:
            undeploy(manifests)
    except FileNotFoundError:
        sys.exit("error: kubectl is not on PATH; install it")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # the command has said why


if __name__ == "__main__":
    main()
