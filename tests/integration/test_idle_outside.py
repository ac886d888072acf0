"""Activity outside Ray: a real Jupyter server, and real terminals among processes laid out as in a pod."""

import contextlib
import http.server
import json
import os
import pty
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from scalegate.autoscaler.idle.jupyter import Jupyter, _declared
from scalegate.autoscaler.idle.records import Use
from scalegate.autoscaler.idle.terminals import terminal_use
from scalegate.sandbox.waiting import wait_for
from tests.support.notebook import Notebook, waiting_for


def settled(look):
    """The first look that is quiet, and the same as the one before."""
    seen = [None]

    def same():
        seen.append(look())
        return not seen[-1].busy and seen[-1] == seen[-2] and [seen[-1]]

    return wait_for(same, "two equal, quiet looks")[0]


@pytest.fixture(scope="module")
def runtime_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("runtime")


@pytest.fixture(scope="module")
def notebook(runtime_dir, tmp_path_factory):
    with contextlib.closing(Notebook(runtime_dir, tmp_path_factory.mktemp("home"))) as started:
        yield started


def test_a_kernel_is_busy_while_a_cell_runs_and_a_short_cell_leaves_a_trace(notebook, runtime_dir, tmp_path):
    def look():
        return Jupyter(runtime_dir).use({})

    kernel = notebook.start_kernel()
    notebook.start_cell(kernel, waiting_for(tmp_path / "done"))
    wait_for(lambda: look().busy == f"Jupyter kernel `{kernel[:8]}` runs a cell", "the busy kernel")
    (tmp_path / "done").touch()
    before = settled(look)
    notebook.start_cell(kernel, "1 + 1")
    assert settled(look) != before


def test_typing_in_jupyters_terminal_leaves_a_trace_and_our_looks_leave_none(notebook, runtime_dir):
    def look():
        return Jupyter(runtime_dir).use({})

    name = notebook.request("POST", "api/terminals")["name"]
    with contextlib.closing(notebook.connect(f"terminals/websocket/{name}")) as tab:
        while json.loads(tab.recv())[0] != "stdout":
            pass
        before, active_at = settled(look), notebook.request("GET", "api/status")["last_activity"]
        assert (look(), notebook.request("GET", "api/status")["last_activity"]) == (before, active_at)
        tab.send(json.dumps(["stdin", "l"]))
        wait_for(lambda: look() != before, "the key's trace")


def declaring(port, **container):
    return {"containers": [{"ports": [{"name": "jupyter", "containerPort": port}], **container}]}


def test_a_server_that_the_pod_declares_needs_its_token(notebook, tmp_path, monkeypatch):
    port, token, jupyter = notebook.port, notebook.token, Jupyter(tmp_path)
    monkeypatch.delenv("JUPYTER_TOKEN", raising=False)
    hook = {"postStart": {"exec": {"command": ["sh", "-c", f"jupyter lab \\\n --port {port} &"]}}}
    for pod in declaring(port), {"containers": [{"lifecycle": hook}]}:
        assert jupyter.use(pod).busy.startswith(f"unknown: Jupyter on port {port} wants a token; set JUP")

    in_env = declaring(port, env=[{"name": "JUPYTER_TOKEN", "value": token}])
    in_args = {"containers": [{"args": [f"jupyter lab --port={port} --IdentityProvider.token='{token}'"]}]}
    assert [jupyter.use(pod).busy for pod in (in_env, in_args)] == ["", ""]
    monkeypatch.setenv("JUPYTER_TOKEN", token)  # as from a Secret, through autoscalerOptions.env
    assert jupyter.use(declaring(port)).busy == ""


def test_the_port_of_the_next_command_is_not_jupyters():
    pod = {"containers": [{"args": ["jupyter lab --ip=0.0.0.0 & ray start --head --port=6379"]}]}
    assert [server.port for server in _declared(pod)] == [8888]


def test_another_program_on_the_port_gets_no_token_and_keeps_nothing(tmp_path):
    asked = []

    class Other(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["Authorization"])
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Other) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        pod = declaring(server.server_port, env=[{"name": "JUPYTER_TOKEN", "value": "secret"}])
        assert (Jupyter(tmp_path).use(pod), asked) == (Use(), [None])


def test_a_server_that_is_gone_keeps_nothing_and_one_that_hangs_is_unknown(tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        (tmp_path / "jpserver-7.json").write_text(json.dumps({"port": listener.getsockname()[1]}))
        assert Jupyter(tmp_path).use({}) == Use()
        listener.listen()
        assert Jupyter(tmp_path).use({}).busy.startswith("unknown: Jupyter on port")


class Pod:
    """One PID namespace with a pause process, as shareProcessNamespace makes it."""

    def __init__(self, stack):
        self._stack = stack
        isolate = "unshare --map-root-user --pid --fork --kill-child --mount-proc".split()  # noqa: SIM905
        self._pause = self._started([*isolate, "sleep", "600"])
        self._proc = Path(f"/proc/{self._pause}/root/proc")

    def _started(self, command, **streams):
        """The PID, as seen from outside, of the command's child once that runs its own program."""
        process = subprocess.Popen(command, **streams)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

        def child():
            pids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            program = pids and Path(f"/proc/{pids[0]}/comm").read_text().strip()
            return program not in ([], "unshare", "nsenter", "setsid") and pids[0]

        return wait_for(child, f"{command} to start")

    def run(self, container, *command, terminal=False):
        """As the container runtime does. Without a container, it is a new one's first process."""
        # Tests started in the background ignore Ctrl-C, and a container's process must not inherit that.
        enter = ["env", "--default-signal"]
        enter += ["nsenter", f"--target={container or self._pause}", "--user", "--preserve-credentials"]
        enter += ["--pid", "--mount", *([] if container else ["unshare", "--mount"]), "setsid"]
        if not terminal:
            return self._started([*enter, *command]), None
        keyboard, inside = pty.openpty()
        self._stack.callback(os.close, keyboard)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
        pid = self._started([*enter, "--ctty", *command], **streams)
        os.close(inside)
        return pid, keyboard

    def look(self, longest_probe=30):
        return terminal_use(self._proc, longest_probe)


@pytest.fixture
def pod():
    with contextlib.ExitStack() as stack:
        yield Pod(stack)


def test_a_terminal_counts_while_it_is_typed_in_or_runs_a_command(pod):
    head, _ = pod.run(None, "sh", "-c", "sleep 600; true", terminal=True)  # a container with `tty: true`
    pod.run(None, "sleep", "600")  # a sidecar
    assert pod.look(longest_probe=0) == Use()

    _, keyboard = pod.run(head, "bash", "--norc", "--noprofile", terminal=True)
    os.read(keyboard, 100)  # its prompt
    at_prompt = settled(pod.look)
    assert at_prompt.traces
    os.write(keyboard, b"s")
    wait_for(lambda: pod.look() != at_prompt, "the key's trace")
    os.write(keyboard, b"leep 600\n")
    assert wait_for(lambda: pod.look().busy, "the command").startswith("`sleep` (pid ")
    os.write(keyboard, b"\x03")
    settled(pod.look)


def test_an_exec_without_a_terminal_counts_once_it_is_older_than_a_probe(pod):
    head, _ = pod.run(None, "sleep", "600")
    pod.run(head, "tail", "-f", "/dev/null")
    assert pod.look() == Use()
    assert wait_for(lambda: pod.look(longest_probe=0).busy, "the command").endswith("runs under kubectl exec")
