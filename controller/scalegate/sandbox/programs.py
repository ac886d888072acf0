"""The pinned upstream programs, from conda-forge and from their Go modules."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from scalegate.errors import UserError
from scalegate.sandbox.cache import Build, cache_dir, cached

KUEUE = "0.19.2"
KUBERAY = "1.8.0"
KUBERNETES = "1.34.3"
KIND = "0.30.0"
GO = (1, 26)

_CONDA = {
    "etcd": ("etcd", "3.4.16"),
    "etcdctl": ("etcd", "3.4.16"),
    "kube-apiserver": ("kubernetes-server", KUBERNETES),
    "kube-controller-manager": ("kubernetes-server", KUBERNETES),
    "kube-scheduler": ("kubernetes-server", KUBERNETES),
    "kubectl": ("kubernetes-client", KUBERNETES),
    "helm": ("kubernetes-helm", "4.2.0"),
    "kustomize": ("kustomize", "5.8.1"),
    "actionlint": ("actionlint", "1.7.12"),
}
_MODULES = {
    "kueue": ("sigs.k8s.io/kueue", "/cmd/kueue"),
    "kuberay": ("github.com/ray-project/kuberay/ray-operator", ""),
    "kind": ("sigs.k8s.io/kind", ""),
}


@dataclass(frozen=True)
class Operator:
    """A release of Kueue or KubeRay. Its parts are fetched when first asked for."""

    name: str
    version: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\d+\.\d+\.\d+", self.version):
            raise UserError(f"{self.version!r} is no version of {self.name}; write it like {KUBERAY}")

    @property
    def program(self) -> Path:
        return _go_program(self.name, self.version)

    @property
    def config(self) -> Path:
        """A copy of the module's `config/` folder."""

        def copy(build: Build) -> None:
            source = module_source(self.name, self.version, build) / "config"
            for file in source.rglob("*.yaml"):  # one by one, since Go's copies are read-only
                target = build.folder / file.relative_to(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)

        return cached(f"{self.name}-{self.version}-config", f"{self.name} {self.version}'s manifests", copy)

    @property
    def crds(self) -> Path:
        return self.config / ("components/crd/bases" if self.name == "kueue" else "crd/bases")


def kueue(version: str = KUEUE) -> Operator:
    return Operator("kueue", version)


def kuberay(version: str = KUBERAY) -> Operator:
    return Operator("kuberay", version)


def tool(name: str) -> Path:
    """The pinned helm, kustomize, kubectl, actionlint, kind, etcd or Kubernetes server."""
    if name == "kind":
        return _go_program("kind", KIND)
    if name not in _CONDA:
        raise UserError(f"{name!r} is not a pinned program; choose from kind, {', '.join(_CONDA)}")
    return _conda_package(*_CONDA[name]) / "bin" / name


def need_module(module: str, package: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UserError(f"the sandbox needs the Python package {package}; install scalegate[demo]")


def _conda_package(package: str, version: str) -> Path:
    def install(build: Build) -> None:
        need_module("rattler", "py-rattler")
        with tempfile.TemporaryDirectory(dir=build.folder) as downloads:
            installer = [sys.executable, "-m", "scalegate.sandbox.conda"]
            build.run([*installer, build.folder, downloads, f"{package}={version}"])

    return cached(f"{package}-{version}", f"{package} {version} from conda-forge", install)


def _is_recent(go: str) -> bool:
    env = {**os.environ, "GOTOOLCHAIN": "local"}
    answer = subprocess.run([go, "env", "GOVERSION"], capture_output=True, text=True, env=env).stdout
    found = re.match(r"go(\d+)\.(\d+)", answer)
    return found is not None and (int(found[1]), int(found[2])) >= GO


def find_go() -> tuple[Path, dict[str, str]]:
    """The user's own Go with its caches, or else ours with caches of its own."""
    env = {"CGO_ENABLED": "0", "GOTOOLCHAIN": "local"}
    if (go := shutil.which("go")) and _is_recent(go):
        return Path(go), env
    home = cache_dir() / "go"
    env |= {"GOPATH": str(home), "GOCACHE": str(home / "build"), "GOFLAGS": "-modcacherw", "GOROOT": ""}
    return _conda_package("go-nocgo", "{}.{}".format(*GO)) / "bin" / "go", env


def module_source(name: str, version: str, build: Build) -> Path:
    go, env = find_go()
    module = f"{_MODULES[name][0]}@v{version}"
    build.run([go, "mod", "download", module], env)  # with -json, a failure would leave the log empty
    return Path(json.loads(build.run([go, "mod", "download", "-json", module], env))["Dir"])


def _go_program(name: str, version: str) -> Path:
    package = "".join(_MODULES[name])

    def install(build: Build) -> None:
        go, env = find_go()
        # To build faster: no debug information, and a compiler that collects garbage less often.
        flags = ["-trimpath", "-ldflags=-s -w", "-gcflags=all=-dwarf=false"]
        env |= {"GOBIN": str(build.folder), "GOGC": "400"}
        build.run([go, "install", *flags, f"{package}@v{version}"], env)

    note = " (compiled once, which can take five minutes)"
    return cached(f"{name}-{version}", f"{name} {version}", install, note) / package.rpartition("/")[2]
