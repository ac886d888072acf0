"""What `scalegate run` says when it cannot start."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scalegate.kube.kinds import RAY_JOB
from scalegate.operator.watches import WATCHED


def run(tmp_path, *args):
    env = {key: value for key, value in os.environ.items() if not key.startswith(("KUBE", "SCALEGATE"))}
    argv = [sys.executable, "-m", "scalegate.cli", "run", *args]
    done = subprocess.run(
        argv, env=env | {"HOME": str(tmp_path)}, capture_output=True, text=True, timeout=120
    )
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def kubeconfig(tmp_path, port):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    return f"--kubeconfig={tmp_path / 'config'}"


def one_line(text):
    (line,) = text.splitlines()
    return line


def test_no_kubeconfig(tmp_path):
    assert one_line(run(tmp_path)).startswith("error: no kubeconfig at ")


def test_a_broken_kubeconfig(tmp_path):
    (tmp_path / "config").write_text("clusters: [")
    assert "cannot use the kubeconfig" in one_line(run(tmp_path, f"--kubeconfig={tmp_path / 'config'}"))


def test_an_unreachable_server(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        assert f"cannot reach http://127.0.0.1:{port}" in one_line(run(tmp_path, kubeconfig(tmp_path, port)))


@pytest.mark.parametrize(("absent", "project"), [("kueue.x-k8s.io", "Kueue"), ("ray.io", "KubeRay")])
def test_missing_crds(tmp_path, absent, project):
    class Discovery(BaseHTTPRequestHandler):
        def do_GET(self):
            resources = [
                {"kind": k.name, "name": k.plural, "namespaced": k.namespaced} for k in (*WATCHED, RAY_JOB)
            ]
            self.send_response(404 if absent in self.path else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"resources": resources}).encode())

    with HTTPServer(("127.0.0.1", 0), Discovery) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        line = one_line(run(tmp_path, kubeconfig(tmp_path, server.server_port)))
        server.shutdown()
    assert f"install {project}" in line


@pytest.mark.parametrize(
    "flag",
    [
        "--idle-grace=soon",
        "--metrics-bind-address=8080",
        "--namespace=team-*",
        "--causes=QuotaExceeded,StockOut",
        "--causes=",
        "--unschedulable-after=0",
        "--node-wait=2d",
        "--admission-check-after=-1m",
    ],
)
def test_a_bad_flag_is_named(tmp_path, flag):
    assert flag.partition("=")[0] in run(tmp_path, flag).splitlines()[-1]
