"""A command in mount and PID namespaces of its own: a container, or a part of the control plane."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scalegate.errors import UserError
from scalegate.sandbox.inside import memory, rootfs


async def command(*argv: str, script: str = "") -> None:
    process = await asyncio.create_subprocess_exec(*argv, stdin=subprocess.PIPE)
    await process.communicate(script.encode())
    if process.returncode:
        raise UserError(f"{' '.join(argv)} failed")


def _status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


async def run_as_group(argv: Sequence[str], env: Mapping[str, str], streams: Sequence[int]) -> int:
    """Cancelling kills the command with its children."""
    stdin, stdout, stderr = streams
    starting = asyncio.create_task(
        asyncio.create_subprocess_exec(
            *argv, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )
    )
    try:
        # The command runs before its start returns, and asyncio would then kill only its first process.
        return _status(await (await asyncio.shield(starting)).wait())
    except asyncio.CancelledError:
        starting.add_done_callback(_kill_group)
        raise


def _kill_group(started: asyncio.Task[asyncio.subprocess.Process]) -> None:
    with contextlib.suppress(OSError):  # it has ended, or never began
        os.killpg(started.result().pid, signal.SIGKILL)


@dataclass
class Process:
    argv: Sequence[str]
    env: Mapping[str, str]
    mounts: Mapping[str, str]
    log: Path
    root: Path
    cwd: str = "/"
    pod: int | None = None  # the process whose network and host name it shares
    base: str = "/"  # the folder whose files it sees
    user: int | None = None  # None: the sandbox's own root
    writable: Sequence[str] | None = None  # None: everything
    _keeper: asyncio.subprocess.Process | None = field(default=None, init=False)

    @property
    def running(self) -> bool:
        return self._keeper is not None and self._keeper.returncode is None

    async def start(self) -> None:
        join = ["nsenter", f"--target={self.pod}", "--net", "--uts"] if self.pod else []
        files = {"root": str(self.root), "base": self.base, "mounts": self.mounts, "cwd": self.cwd}
        with self.log.open("ab") as log:
            self._keeper = await asyncio.create_subprocess_exec(
                *join,
                *("unshare", "--mount", "--pid"),
                *rootfs.command(self.argv, **files, user=self.user, writable=self.writable),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def wait(self) -> int:
        return _status(await self._keeper.wait()) if self._keeper else 0

    async def stop(self, grace: float) -> None:
        if first := self._first():
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                os.kill(first, signal.SIGTERM)
                await asyncio.wait_for(self.wait(), grace)
        if self._keeper and self.running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._first() or self._keeper.pid, signal.SIGKILL)
        await self.wait()

    def _first(self) -> int | None:
        """The command itself, once it has its root. The keeper only waits for it."""
        if not self._keeper or not self.running:
            return None
        for pid in self._members():
            with contextlib.suppress(OSError):
                child = f"\nPPid:\t{self._keeper.pid}\n" in Path(f"/proc/{pid}/status").read_text()
                if child and not Path(f"/proc/{pid}/root").samefile("/"):
                    return pid
        return None

    def _members(self) -> list[int]:
        if not self._keeper or not self.running:
            return []
        members = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                inside = (entry / "ns/pid").samefile(f"/proc/{self._keeper.pid}/ns/pid_for_children")
                if inside and not (entry / "ns/pid").samefile("/proc/self/ns/pid"):
                    members.append(int(entry.name))
        return members

    def memory(self) -> int:
        return memory.held_by(self._members())

    def send_signal(self, number: int, program: str | None = None) -> int:
        """To every process, or to those that run `program`. Returns how many."""
        count = 0
        for pid in self._members():
            with contextlib.suppress(OSError):
                name = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").partition("\0")[0]
                if program in (None, Path(name).name):
                    os.kill(pid, number)
                    count += 1
        return count

    async def exec(self, argv: Sequence[str], streams: Sequence[int] = (subprocess.DEVNULL,) * 3) -> int:
        """Runs another command beside the first. Cancelling ends it."""
        while not (first := self._first()):
            if not self.running:
                raise UserError(f"{self.argv[0]} is not running; read {self.log}")
            await asyncio.sleep(0.02)
        enter = "nsenter", f"--target={first}", "--net", "--uts", "--mount", "--pid", "--wd", "--"
        return await run_as_group([*enter, *argv], self.env, streams)
