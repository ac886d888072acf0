"""The cluster that the tests run on, chosen by SCALEGATE_TEST_* variables."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from scalegate.sandbox import programs
from scalegate.sandbox.cluster import Sandbox
from scalegate.sandbox.settings import Settings, parse_feature_gates


def setting(name, default=""):
    return os.environ.get(f"SCALEGATE_TEST_{name}") or default


def backend_name():
    name = setting("BACKEND", "sandbox")
    if name not in ("sandbox", "kind"):
        raise pytest.UsageError(f"SCALEGATE_TEST_BACKEND is {name!r}; set it to sandbox or kind")
    return name


def chosen_settings():
    return Settings(
        kueue=setting("KUEUE", programs.KUEUE),
        kuberay=setting("KUBERAY", programs.KUBERAY),
        kueue_gates=parse_feature_gates(setting("KUEUE_GATES")),
        ray_python=str(Path(setting("RAY_PYTHON", sys.executable)).absolute()),
    )


@contextlib.contextmanager
def open_backend():
    """SCALEGATE_TEST_CRDS=patched runs `scalegate crds apply` first."""
    crds = setting("CRDS", "stock")
    if crds not in ("stock", "patched"):
        raise pytest.UsageError(f"SCALEGATE_TEST_CRDS is {crds!r}; set it to stock or patched")
    with _cluster() as backend:
        if crds == "patched":
            command = [sys.executable, "-m", "scalegate.cli", "crds", "apply"]
            subprocess.run([*command, f"--kubeconfig={backend.kubeconfig}"], check=True)
        yield backend


def _cluster():
    if backend_name() == "kind":
        from tests.support.kind import kind_with_chart

        return kind_with_chart(chosen_settings())
    if directory := setting("SANDBOX"):
        return contextlib.nullcontext(Sandbox(Path(directory)))
    return Sandbox.up(chosen_settings())
