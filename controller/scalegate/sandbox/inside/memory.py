"""The most memory that each container has used. No limit is enforced, so tests compare the two."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from scalegate.contract.fields import dig
from scalegate.sandbox.inside.api import Object


def held_by(pids: Iterable[int]) -> int:
    """The bytes that the kernel could not take back to meet a limit. Shared pages count for each user."""
    kibibytes = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text(errors="replace")
            kibibytes += sum(map(int, re.findall(r"^Rss(?:Anon|Shmem):\s+(\d+)", status, re.MULTILINE)))
    return kibibytes * 1024


class Peaks:
    def __init__(self) -> None:
        self._peaks: dict[str, dict[str, Object]] = {}  # by namespace, then by POD/CONTAINER

    def note(self, pod: Object, container: Object, used: int) -> None:
        peaks = self._peaks.setdefault(pod["metadata"]["namespace"], {})
        name = f"{pod['metadata']['name']}/{container['name']}"
        if used > peaks.get(name, {"peak": 0})["peak"]:
            peaks[name] = {"peak": used, "limit": dig(container, "resources", "limits", "memory")}

    def of(self, namespace: str) -> dict[str, Object]:
        return self._peaks.get(namespace, {})

    def forget(self, namespace: str) -> None:
        self._peaks.pop(namespace, None)
