"""`python rootfs.py SPEC ARGV...` runs a command as a container runtime would.

With `root` in the spec it must start under `unshare --mount --pid`. The new root is a tmpfs into which the
entries of the host or of an image are bound, so that no mount point is ever made in either.
With `user` the command is confined. Standard library only, to start quickly.
"""

import contextlib
import ctypes
import json
import os
import signal
import struct
import sys
import warnings  # noqa: F401 - execvp imports it, and by then an image hides our library
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

_BIND, _MOVE, _RECURSIVE, _UNBINDABLE = 0x1000, 0x2000, 0x4000, 0x20000
_SET_PARENT_DEATH_SIGNAL = 1
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_MOUNT_SETATTR, _AT_RECURSIVE, _READ_ONLY = 442, 0x8000, 1  # a call of Linux 5.12


def command(argv: Sequence[str], **spec: object) -> list[str]:
    return [sys.executable, "-IS", __file__, json.dumps(spec), *argv]


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"cannot {what}: {os.strerror(ctypes.get_errno())}")


def mount(source: Path | str, target: Path | str, kind: str = "", flags: int = 0, data: str = "") -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    result = libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, data.encode())
    _check(result, f"mount {source} on {target}")


def bind(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if source.is_dir() else target.touch()
    mount(source, target, flags=_BIND | _RECURSIVE)


def _mirror(folder: Path, copy: Path, targets: Collection[Path]) -> None:
    """Shows `folder` at `copy`, with the folders on the way to a target made our own."""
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


def enter(root: Path, mounts: Mapping[str, str], base: Path = Path("/")) -> None:
    """`mounts` maps paths in the new root to their sources. `root` is any empty folder."""
    # Folders are resolved (/var/run is a link), the last part is not: /etc/resolv.conf may be one too.
    sources = {Path(path).parent.resolve() / Path(path).name: Path(source) for path, source in mounts.items()}
    mount("tmpfs", root, "tmpfs", data="mode=755")
    mount("none", root, flags=_UNBINDABLE)  # or it would turn up inside itself
    _mirror(base, root, {base / target.relative_to("/") for target in sources})
    for target in sorted(sources):
        bind(sources[target], root / target.relative_to("/"))
    os.chdir(root)
    mount(".", "/", flags=_MOVE)
    os.chroot(".")


def confine(user: int, writable: Collection[str] | None) -> None:
    """Becomes `user`, without capabilities. If `writable` is given, all other mounts become read-only."""
    libc = ctypes.CDLL(None, use_errno=True)
    maps = {"setgroups": "deny", "uid_map": f"{user} {os.geteuid()} 1", "gid_map": f"{user} {os.getegid()} 1"}
    _check(libc.unshare(_NEW_USERS | _NEW_MOUNTS), "make a user namespace")
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)

    def change(path: str, flags: int, add: int, remove: int) -> None:
        attributes = struct.pack("4Q", add, remove, 0, 0)
        arguments = -1, os.fsencode(path), flags, attributes, ctypes.c_size_t(len(attributes))
        _check(libc.syscall(_MOUNT_SETATTR, *arguments), f"change the mount {path}")

    if writable is not None:
        change("/", _AT_RECURSIVE, _READ_ONLY, 0)
        for path in writable:
            change(path, 0, 0, _READ_ONLY)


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
        if "root" in spec:
            _become_first_process()
            enter(Path(spec["root"]), spec["mounts"], Path(spec.get("base", "/")))
            Path(spec["cwd"]).mkdir(parents=True, exist_ok=True)
        os.chdir(spec["cwd"])
        if spec.get("user") is not None:
            confine(spec["user"], spec["writable"])
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        print(f"cannot start {sys.argv[2]}: {error}", file=sys.stderr)
        sys.exit(127)
