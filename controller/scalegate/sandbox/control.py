"""Talking to a running sandbox: one JSON request and one answer a connection.

As a script, `python control.py DIRECTORY REQUEST` is the sandbox's `kubectl exec`: it lends its standard
streams to a command inside, and exits as that does. Standard library only, to start quickly.
"""

import contextlib
import json
import os
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

MAX_MESSAGE = 1 << 18


@contextlib.contextmanager
def address(directory: str | os.PathLike[str]) -> Iterator[str]:
    """The socket's path, short whatever the directory's length: the kernel takes only 107 bytes."""
    folder = os.open(directory, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/control"
    finally:
        os.close(folder)


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def ask(directory: str | os.PathLike[str], request: Mapping[str, Any], fds: Sequence[int] = ()) -> Any:
    """An object with either `result` or `error`."""
    try:
        with new_socket() as connection, address(directory) as path:
            connection.connect(path)
            socket.send_fds(connection, [json.dumps(request).encode()], fds)
            return json.loads(connection.recv(MAX_MESSAGE))
    except (OSError, ValueError):
        return {"error": f"no sandbox answers in {directory}; start one with `scalegate sandbox up`"}


if __name__ == "__main__":
    answer = ask(sys.argv[1], json.loads(sys.argv[2]), [0, 1, 2])
    sys.exit(answer.get("error") or answer["result"])
