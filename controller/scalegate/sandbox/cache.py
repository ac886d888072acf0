"""The folder that holds everything the sandbox fetches, builds and writes."""

import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from scalegate.errors import UserError


def cache_dir() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("SCALEGATE_CACHE") or Path(base, "scalegate")).expanduser().resolve()


def cache_folder(name: str) -> Path:
    folder = cache_dir() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
    except OSError as error:
        raise UserError(
            f"cannot write to {folder} ({error.strerror}); set SCALEGATE_CACHE to a folder of yours"
        ) from None
    return folder


def last_line(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1].strip()[:300] if lines else "no output"


@dataclass(frozen=True)
class Build:
    """One entry of the cache while it is being filled."""

    folder: Path
    what: str
    lock: int

    def run(self, argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
        log = self.folder / "build.log"
        with log.open("a") as errors:
            # The child shares the lock, so that if we are killed the next run waits for it.
            done = subprocess.run(
                argv,
                cwd=self.folder,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                pass_fds=[self.lock],
            )
        if done.returncode:
            raise UserError(
                f"cannot get {self.what} ({last_line(log)}); check the network and try again, or read {log}"
            )
        return done.stdout


def cached(name: str, what: str, fill: Callable[[Build], object], note: str = "") -> Path:
    """The folder of an entry, filled on first use. It counts only once `fill` has returned."""
    folder = cache_dir() / "programs" / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    console = Console(stderr=True)
    with (cache_folder("programs") / f"{name}.lock").open("w") as lock:
        console.print(Text(f"Getting {what}{note}"), soft_wrap=True)
        started = time.monotonic()
        with console.status(Text(what)):
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(Build(folder, what, lock.fileno()))
                complete.touch()
        console.print(Text(f"Got {what} in {time.monotonic() - started:.0f} s"), soft_wrap=True)
    return folder
