"""How the demo starts and how it ends early. tests/integration/test_installed.py plays it to its end."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from scalegate.demo import show
from scalegate.errors import UserError
from scalegate.kube.kinds import CLUSTER_QUEUE, POD, RAY_CLUSTER
from scalegate.sandbox.reader import Reader
from scalegate.sandbox.waiting import wait_for

DEMO = [sys.executable, "-m", "scalegate.cli", "demo"]


def controllers_of(namespace):
    def command_line(process):
        with contextlib.suppress(OSError):
            return (process / "cmdline").read_bytes()
        return b""

    flag = f"\0--namespace={namespace}\0".encode()
    return [each.name for each in Path("/proc").glob("[0-9]*") if flag in command_line(each)]


@pytest.fixture
def demo(backend):
    """One that has just applied its first RayCluster, and a reader of its namespace."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # As from a terminal. Under nohup the tests ignore SIGHUP, and their children would inherit that.
    foreground = {"process_group": 0, "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}
    with subprocess.Popen([*DEMO, f"--sandbox={backend.directory}"], **foreground, **pipes) as process:
        try:
            found = next(filter(None, (re.search(r"namespace (demo-\w+)", line) for line in process.stdout)))
            reader = Reader(backend.client, found[1])
            wait_for(lambda: reader.pods(role="head"), "the demo's head pod", 180)
            assert controllers_of(reader.namespace)
            yield process, reader
        finally:
            process.terminate()


def assert_nothing_is_left(reader):
    def left():
        inside = [reader.client.list(kind, reader.namespace) for kind in (RAY_CLUSTER, POD)]
        return any(inside) or reader.get(CLUSTER_QUEUE, "main")

    assert not controllers_of(reader.namespace)
    wait_for(lambda: not left(), "the demo's objects to go", 120)


@pytest.mark.sandbox_only
@pytest.mark.live_ray
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["ctrl-c", "closed terminal"])
def test_an_interruption_ends_it_cleanly(demo, number):
    process, reader = demo
    os.killpg(process.pid, number)
    assert (process.stderr.read(), process.wait()) == ("\nThe demo was interrupted.\n", 130)
    assert_nothing_is_left(reader)


@pytest.mark.sandbox_only
@pytest.mark.live_ray
def test_a_step_that_fails_ends_it_with_one_line(demo):
    process, reader = demo
    reader.client.delete(RAY_CLUSTER, reader.namespace, "train")
    assert (process.stderr.read(), process.wait()) == (
        "error: RayCluster train was deleted while it started\n",
        1,
    )
    assert "Measured" not in process.stdout.read()
    assert_nothing_is_left(reader)


def test_a_folder_without_a_sandbox_is_one_line(tmp_path):
    done = subprocess.run([*DEMO, f"--sandbox={tmp_path}"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"error: no sandbox answers in {tmp_path}; start one with `scalegate sandbox up`\n"


@pytest.mark.parametrize("docker_works", [True, False])
def test_where_the_sandbox_cannot_run_it_takes_kind_if_docker_answers(monkeypatch, tmp_path, docker_works):
    (tmp_path / "docker").write_text(f"#!/bin/sh\nexit {int(not docker_works)}\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    if docker_works:
        news, cluster = show.choose_backend(None)
        assert "kind on Docker" in news
        assert cluster.args == (show.KindCluster,)
    else:
        with pytest.raises(UserError, match=r"needs Linux.*The demo can also run on kind"):
            show.choose_backend(None)
