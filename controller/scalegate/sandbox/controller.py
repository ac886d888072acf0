"""`scalegate run` as a child process, on free loopback ports. It ends with its parent, even after a kill."""

import os
import socket
import subprocess
import sys
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from scalegate.errors import UserError
from scalegate.sandbox import names
from scalegate.sandbox.cache import last_line
from scalegate.sandbox.inside import rootfs
from scalegate.sandbox.waiting import wait_for

# The command line, with a thread that ends it once the parent's end of stdin has closed.
_TETHERED = """
import os, runpy, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
runpy.run_module("scalegate.cli", run_name="__main__")
"""


def free_addresses(count: int) -> list[str]:
    return [f"127.0.0.1:{_reserved_port()}" for _ in range(count)]


def _reserved_port() -> int:
    """A child needs a second to bind its port, and a port that is merely closed may be given away meanwhile.

    So the port's side ends a connection first, which leaves it in TIME_WAIT. For a minute Linux then gives it
    only to a server that asks for it by number.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def fetch(address: str, path: str) -> str | None:
    """The body, or None unless the answer is 200."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}{path}", timeout=10) as response:
            return str(response.read().decode())
    except OSError:
        return None


def as_in_its_image(argv: Sequence[str | Path]) -> list[str]:
    """A command under a user without a name or a home, with no environment and nowhere to write."""
    bare = ["env", "--ignore-environment", "HOME=/", *map(str, argv)]
    return rootfs.command(bare, cwd="/", user=names.NAMELESS_USER, writable=[])


class ControllerProcess:
    """Starts at once, with `flags` after `run`. As a context manager it waits for /readyz.

    `confined` runs it as in its image. Otherwise it has the user's environment, which a login may need.
    """

    def __init__(self, kubeconfig: Path, log: Path, *flags: str, confined: bool = False) -> None:
        self.log = log
        self.health_address, self.metrics_address = free_addresses(2)
        local = [
            f"--kubeconfig={kubeconfig}",
            f"--health-probe-bind-address={self.health_address}",
            f"--metrics-bind-address={self.metrics_address}",
        ]
        argv = [sys.executable, "-P", "-c", _TETHERED, "run", *flags, *local]
        with log.open("a") as output:
            self.process = subprocess.Popen(
                as_in_its_image(argv) if confined else argv,
                # The user's settings are meant for the controller of a real cluster.
                env={name: value for name, value in os.environ.items() if not name.startswith("SCALEGATE_")},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for the parent
            )

    def __enter__(self) -> Self:
        try:
            wait_for(self.is_ready, f"the controller to be ready; read {self.log}", 120)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def check(self) -> None:
        """Raises if it has ended."""
        if self.process.poll() is not None:
            raise UserError(f"the controller has ended ({last_line(self.log)}); read {self.log}")

    def is_ready(self) -> bool:
        self.check()
        return fetch(self.health_address, "/readyz") is not None

    def kill(self) -> None:
        with self.process:
            self.process.kill()
