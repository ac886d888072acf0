"""Fresh network, mount and PID namespaces that last no longer than their owner."""

import contextlib
import dataclasses
import fcntl
import functools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scalegate.errors import UserError
from scalegate.sandbox import control
from scalegate.sandbox.cache import cache_folder, last_line
from scalegate.sandbox.credentials import write_credentials
from scalegate.sandbox.settings import Settings
from scalegate.sandbox.waiting import wait_for

_HOST_PROGRAMS = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "bash": "bash"}


def _search_path() -> str:
    # An ordinary user's PATH often lacks the folders that hold `ip`.
    return f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


def unshare_command() -> list[str]:
    """Raises UserError, with the reason, on a machine where the sandbox cannot run."""
    if sys.platform != "linux":
        raise UserError("the sandbox needs Linux; use a Linux machine, or kind with Docker")
    for program, package in _HOST_PROGRAMS.items():
        if not shutil.which(program, path=_search_path()):
            raise UserError(f"the sandbox needs the program {program}; install the package {package}")
    unshare = [str(shutil.which("unshare", path=_search_path()))]
    unshare += ["--net", "--pid", "--mount-proc", "--kill-child"]
    for argv in (unshare, [*unshare, "--map-root-user"]):
        trial = subprocess.run([*argv, "true"], capture_output=True, text=True)
        if trial.returncode == 0:
            return argv
    raise UserError(
        f"the sandbox cannot make its namespaces ({' '.join(trial.stderr.split())}); "
        "allow unprivileged user namespaces, or run it as root"
    )


@contextlib.contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(handle)


@contextlib.contextmanager
def _fresh_directory() -> Iterator[Path]:
    """Locked while in use. It stays for its logs, until the next sandbox sweeps it away."""
    parent = cache_folder("sandboxes")
    with contextlib.ExitStack() as stack:
        with _locked(parent):
            for old in parent.iterdir():
                with contextlib.suppress(OSError), _locked(old, fcntl.LOCK_NB):
                    shutil.rmtree(old)
            directory = Path(tempfile.mkdtemp(prefix="", dir=parent))
            stack.enter_context(_locked(directory))
        for name in ("logs", "memory"):
            (directory / name).mkdir()
        yield directory


def _answers(directory: Path, first: subprocess.Popen[bytes]) -> bool:
    if first.poll() is not None:
        log = directory / "logs/node.log"
        raise UserError(f"the sandbox did not start ({last_line(log)}); read {log}")
    return "result" in control.ask(directory, {"do": "crashed"})


@contextlib.contextmanager
def empty_sandbox(settings: Settings) -> Iterator[Path]:
    """The directory of a sandbox in which no part of the control plane runs yet."""
    unshare = unshare_command()
    with _fresh_directory() as directory:
        (directory / "settings.json").write_text(json.dumps(dataclasses.asdict(settings)))
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            (directory / "logs/node.log").open("w") as log,
        ):
            write_credentials(directory, listener.getsockname()[1])
            init = [sys.executable, "-m", "scalegate.sandbox.inside.init", str(directory)]
            first = subprocess.Popen(
                [*unshare, *init, str(listener.fileno())],
                env={**os.environ, "PATH": _search_path()},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C is for the owner, who then closes the pipe
            )
        try:
            wait_for(functools.partial(_answers, directory, first), "the sandbox's first process")
            yield directory
        finally:
            first.communicate(b"\n")
