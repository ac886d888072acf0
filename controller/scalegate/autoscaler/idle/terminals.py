"""Terminals and `kubectl exec` sessions, from /proc. It shows the head's only with shareProcessNamespace."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from scalegate.autoscaler.idle.predicate import quoted
from scalegate.autoscaler.idle.records import Use

# A terminal with nothing but these in it stands at a prompt.
_SHELLS = frozenset(
    {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh", "su", "sudo", "screen", "tmux: client"}
)
# The kubelet runs its probes as `kubectl exec` runs a command, and they end within seconds.
LONGEST_PROBE = 30.0


@dataclass(frozen=True, slots=True)
class _Process:
    folder: Path
    pid: int
    program: str  # not its arguments, which may hold secrets
    parent: int  # 0 where the container runtime started it
    session: int
    has_terminal: bool
    started: float  # in seconds since boot


def terminal_use(proc: Path = Path("/proc"), longest_probe: float = LONGEST_PROBE) -> Use:
    processes = sorted(_processes(proc), key=lambda each: (each.started, each.pid))
    now = float((proc / "uptime").read_text().split()[0])
    entry_points = _entry_points(processes)
    traces = []
    for each in processes:
        if each.pid in entry_points or each.session in entry_points:
            continue  # with `tty: true` a container's own programs have a terminal too
        if each.has_terminal and each.program in _SHELLS:
            traces.append((each.pid, _wake_ups(each)))
        elif each.has_terminal:
            return Use(f"{quoted(each.program)} (pid {each.pid}) runs in a terminal")
        elif each.parent == 0 and now - each.started > longest_probe:
            return Use(f"{quoted(each.program)} (pid {each.pid}) runs under kubectl exec")
    return Use(traces=tuple(traces))


def _processes(proc: Path) -> Iterator[_Process]:
    ticks = os.sysconf("SC_CLK_TCK")
    for folder in proc.glob("[0-9]*"):
        # The program's name stands in brackets, and may hold anything.
        before, _, after = _read(folder / "stat").rpartition(")")
        fields = after.split()
        if fields and fields[0] != "Z":
            parent, session, terminal, started = (int(fields[index]) for index in (1, 3, 4, 19))
            program = before.partition("(")[2]
            yield _Process(folder, int(folder.name), program, parent, session, terminal != 0, started / ticks)


def _entry_points(oldest_first: list[_Process]) -> set[int]:
    """The first process of each container. Containers differ in the IDs of their mounts."""
    first: dict[str, int] = {}
    for each in oldest_first:
        if each.parent == 0:
            first.setdefault(_read(each.folder / "mountinfo").partition(" ")[0], each.pid)
    return set(first.values())


def _wake_ups(process: _Process) -> str:
    """A shell at its prompt sleeps until a key is pressed."""
    lines = _read(process.folder / "status").splitlines()
    return next((line for line in lines if line.startswith("voluntary_ctxt_switches")), "")


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):  # the process has just ended
        return path.read_text(errors="replace")
    return ""
