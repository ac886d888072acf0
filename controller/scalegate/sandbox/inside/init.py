"""The sandbox's first process. When it ends, the kernel ends all the others.

`python -m scalegate.sandbox.inside.init DIRECTORY FD`, where FD listens on the host's loopback.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from scalegate.sandbox import names
from scalegate.sandbox.inside.rootfs import bind, mount


def _set_up(directory: Path) -> None:
    # No default route: whatever looks for the outside fails at once, not after a timeout.
    script = f"""
        link set lo up
        link add {names.BRIDGE} address 02:00:00:00:00:01 type bridge
        address add {names.NODE_IP}/16 dev {names.BRIDGE}
        link set {names.BRIDGE} up
    """
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
    memory = directory / "memory"
    mount("tmpfs", memory, "tmpfs")
    (memory / "root").mkdir()
    (memory / "hosts").write_text("127.0.0.1 localhost\n")
    bind(memory / "hosts", Path("/etc/hosts"))


def _in_background(function: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _relay(caller: socket.socket) -> None:
    with caller, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", names.API_PORT)) as api:
        requests = _in_background(_copy, caller, api)
        _copy(api, caller)
        requests.join()


def _accept(listener: socket.socket) -> None:
    while True:
        with contextlib.suppress(ConnectionError):
            _in_background(_relay, listener.accept()[0])


def _end_with_owner() -> None:
    os.read(0, 1)  # the owner holds the other end, and loses it however it dies
    os._exit(0)


def main(directory: Path, listener: socket.socket) -> None:
    _in_background(_end_with_owner)
    _set_up(directory)
    _in_background(_accept, listener)
    argv = [sys.executable, "-m", "scalegate.sandbox.inside.node", str(directory)]
    node = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
    while os.wait()[0] != node.pid:  # orphans are ours to reap
        pass
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
