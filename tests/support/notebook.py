"""A user of a real Jupyter server, as a browser would be."""

import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import websocket


class Notebook:
    """A server with a random token, as `jupyter lab` starts by default, on a port that the system picks."""

    def __init__(self, runtime_dir, home):
        env = os.environ | {"HOME": str(home), "JUPYTER_RUNTIME_DIR": str(runtime_dir), "SHELL": "/bin/sh"}
        command = [sys.executable, "-m", "jupyter_server", "--allow-root", "--ip=127.0.0.1", "--port=0"]
        self._log = Path(home) / "jupyter.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, env=env, cwd=home, stdout=log, stderr=log)
        self._file = Path(runtime_dir) / f"jpserver-{self.process.pid}.json"
        deadline = time.monotonic() + 120
        while not self._is_up():
            assert self.process.poll() is None and time.monotonic() < deadline, self._log.read_text()  # noqa: PT018
            time.sleep(0.1)

    def _is_up(self):
        with contextlib.suppress(OSError, ValueError):
            info = json.loads(self._file.read_text())
            self.port, self.token = info["port"], info["token"]
            self._address = f"127.0.0.1:{self.port}{info['base_url']}"
            return self.request("GET", "api/status")
        return False

    def request(self, method, path):
        request = urllib.request.Request(
            f"http://{self._address}{path}",
            b"{}" if method == "POST" else None,
            {"Authorization": f"token {self.token}"},
            method=method,
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=120) as answer:
            return json.loads(answer.read() or "{}")

    def connect(self, path):
        header = [f"Authorization: token {self.token}"]
        return websocket.create_connection(
            f"ws://{self._address}{path}", timeout=120, header=header, http_no_proxy=["127.0.0.1"]
        )

    def start_kernel(self):
        return self.request("POST", "api/kernels")["id"]

    def start_cell(self, kernel, code):
        """Closes the tab once the cell runs."""
        header = {
            "msg_id": uuid.uuid4().hex,
            "msg_type": "execute_request",
            "session": "tab",
            "version": "5.3",
        }
        message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        with contextlib.closing(self.connect(f"api/kernels/{kernel}/channels")) as tab:
            tab.send(json.dumps(message | {"content": {"code": code, "silent": False}}))
            while json.loads(tab.recv())["msg_type"] != "execute_input":
                pass

    def close(self):
        self.process.terminate()
        self.process.wait(60)


def waiting_for(path):
    """A cell that uses no CPU and prints nothing."""
    return f"import os, time\nwhile not os.path.exists({str(path)!r}): time.sleep(0.1)"
