"""Starting and ending sandboxes."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scalegate.errors import UserError
from scalegate.sandbox import control
from scalegate.sandbox.cache import cache_dir
from scalegate.sandbox.cluster import Sandbox, prepare
from scalegate.sandbox.inside import rootfs
from scalegate.sandbox.namespaces import empty_sandbox
from scalegate.sandbox.settings import Settings
from scalegate.sandbox.waiting import wait_for

pytestmark = pytest.mark.own_sandbox

ROOT = Path(__file__).parents[2]
NOBODY = 65534

HOLD = """
import time
from scalegate.sandbox.namespaces import Settings, empty_sandbox
with empty_sandbox(Settings()) as directory:
    print(directory, flush=True)
    time.sleep(1000)
"""

RUN_A_POD = """
import os, subprocess
from scalegate.sandbox.controller import as_in_its_image
from scalegate.sandbox.cluster import Sandbox
from scalegate.sandbox.scene import Scene
from scalegate.sandbox.reader import is_true
from scalegate.kube.kinds import POD
from scalegate.sandbox import builders

with Sandbox.up() as sandbox, Scene(sandbox.client, "any") as scene:
    scene.queue()
    main = {"name": "main", "image": "any", "command": ["python", "-m", "http.server", "80"]}
    main["readinessProbe"] = {"httpGet": {"port": 80}}
    script = "test $(id -u) = 65532 && ! test -w /tmp && sleep infinity"
    security = {"runAsNonRoot": True, "readOnlyRootFilesystem": True}
    confined = {"name": "confined", "image": "sh", "args": ["-c", script], "securityContext": security}
    spec = {"containers": [main, confined], "restartPolicy": "Never"}
    scene.apply(builders.manifest(POD, "web", spec, labels={builders.QUEUE_LABEL: "main"}))
    scene.wait_for(lambda: is_true(scene.get(POD, "web"), "Ready"), "the pod")
    name, _ = sandbox.exec(scene.namespace, "web", ["uname", "-n"]).communicate()
    print(os.getuid() != 0, name.strip(), len(scene.workloads()), flush=True)
    subprocess.run(as_in_its_image(["id", "-u"]))
"""


def as_ordinary_user(argv, tmp_path):
    """Root's Python, checkout and cache may be closed to others. A private view of them is opened."""
    if os.getuid() != 0:
        return argv
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT / "controller")]
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 0o001}
    mounts = {str(path): str(path) for path in needed}
    for number, folder in enumerate([*closed, Path("/scalegate-cache")]):
        empty = tmp_path / str(number)
        empty.mkdir(0o755)
        os.chown(empty, NOBODY, NOBODY)
        mounts[str(folder)] = str(empty)
    mounts["/scalegate-cache/programs"] = str(cache_dir() / "programs")
    (tmp_path / "root").mkdir()
    spec = json.dumps({"root": str(tmp_path / "root"), "mounts": mounts, "cwd": "/"})
    view = ["unshare", "--mount", "--pid", sys.executable, rootfs.__file__, spec]
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    env = ["env", "-i", "PATH=/usr/bin:/bin", "HOME=/nonexistent", "SCALEGATE_CACHE=/scalegate-cache"]
    return [*view, *user, *env, *argv]


def test_it_runs_a_pod_for_an_ordinary_user(tmp_path):
    prepare(Settings())
    argv = as_ordinary_user([sys.executable, "-c", RUN_A_POD], tmp_path)
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.stdout == "True web 1\n65532\n", done.stderr


def processes_in(network):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if str((process / "ns/net").readlink()) == network:
                found.append(process.name)
    return found


def test_nothing_outlives_a_killed_owner(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEGATE_CACHE", str(tmp_path / ("deep" * 30)))  # too long for a socket's path
    with subprocess.Popen([sys.executable, "-c", HOLD], stdout=subprocess.PIPE, text=True) as owner:
        try:
            directory = Path(owner.stdout.readline().strip())
            script = "trap '' TERM HUP; setsid sleep 1000 & readlink /proc/self/ns/net; wait"
            control.ask(
                directory, {"do": "start", "name": "x", "argv": ["sh", "-c", script], "env": {}, "mounts": {}}
            )
            network = wait_for((directory / "logs/x.log").read_text, "the process").strip()
            assert len(processes_in(network)) >= 4
        finally:
            owner.kill()

    wait_for(lambda: not processes_in(network), "every process to end")
    with pytest.raises(UserError, match="no sandbox answers"):
        Sandbox(directory)
    with empty_sandbox(Settings()) as second, empty_sandbox(Settings()):
        assert (directory.exists(), second.exists()) == (False, True)


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        ([], {"PATH": ""}, "needs the program unshare; install the package util-linux"),
        ([], {"SCALEGATE_CACHE": "/dev/null/cache"}, "set SCALEGATE_CACHE"),
        (["--kueue=latest"], {}, "'latest' is no version of kueue"),
        (["--kueue=0.0.1"], {"GOPROXY": "off"}, "cannot get kueue 0.0.1"),
        (["--kueue-gates=Foo"], {}, "write NAME=true or NAME=false"),
        (["--ray-python=/no/python"], {}, "there is no Python at /no/python"),
    ],
)
def test_what_is_wrong_is_named_in_one_line(flags, env, message):
    argv = [sys.executable, "-m", "scalegate.cli", "sandbox", "up", *flags]
    done = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, timeout=500)
    for leftover in (cache_dir() / "programs").glob("kueue-0.0.1*"):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
