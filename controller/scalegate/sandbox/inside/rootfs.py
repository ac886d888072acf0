"""`python rootfs.py SPEC ARGV...` runs a command on the host's files plus some mounts.

It must start under `unshare --mount --pid`. The new root is a tmpfs into which the host's entries
are bound, so that no mount point is ever made on the host. Standard library only, to start quickly.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

_BIND, _MOVE, _RECURSIVE, _UNBINDABLE = 0x1000, 0x2000, 0x4000, 0x20000
_SET_PARENT_DEATH_SIGNAL = 1


def mount(source: Path | str, target: Path | str, kind: str = "", flags: int = 0, data: str = "") -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, data.encode()):
        raise OSError(ctypes.get_errno(), f"cannot mount {source}: {os.strerror(ctypes.get_errno())}", target)


def bind(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if source.is_dir() else target.touch()
    mount(source, target, flags=_BIND | _RECURSIVE)


def _mirror(folder: Path, copy: Path, targets: Collection[Path]) -> None:
    """Shows the host's `folder` at `copy`, with the folders on the way to a target made our own."""
    copy.mkdir(exist_ok=True)
    on_the_way = {parent for target in targets for parent in target.parents}
    for entry in folder.iterdir():
        with contextlib.suppress(OSError):  # gone since the listing, or not ours to see
            if entry in targets:
                continue
            if entry.is_symlink():
                (copy / entry.name).symlink_to(entry.readlink())
            elif entry in on_the_way:
                _mirror(entry, copy / entry.name, targets)
            else:
                bind(entry, copy / entry.name)


def enter(root: Path, mounts: Mapping[str, str]) -> None:
    """`mounts` maps paths in the new root to their sources. `root` is any empty folder."""
    # Folders are resolved (/var/run is a link), the last part is not: /etc/resolv.conf may be one too.
    sources = {Path(path).parent.resolve() / Path(path).name: Path(source) for path, source in mounts.items()}
    mount("tmpfs", root, "tmpfs", data="mode=755")
    mount("none", root, flags=_UNBINDABLE)  # or it would turn up inside itself
    _mirror(Path("/"), root, sources)
    for target in sorted(sources):
        bind(sources[target], root / target.relative_to("/"))
    os.chdir(root)
    mount(".", "/", flags=_MOVE)
    os.chroot(".")


def _become_first_process() -> None:
    """The parent stays behind to pass on the exit status: `unshare --fork` loses that of a SIGKILL."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(code if code >= 0 else 128 - code)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    mount("proc", "/proc", "proc")


if __name__ == "__main__":
    spec = json.loads(sys.argv[1])
    try:
        _become_first_process()
        enter(Path(spec["root"]), spec["mounts"])
        Path(spec["cwd"]).mkdir(parents=True, exist_ok=True)
        os.chdir(spec["cwd"])
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        print(f"cannot start {sys.argv[2]}: {error}", file=sys.stderr)
        sys.exit(127)
