"""The `__main__.py` of the extension's zip. It runs in the user's Ray image, on Python 3.10 or later.

`--check` prints `ok`, or why the extension cannot run. Any other arguments are KubeRay's autoscaler command.
"""

import importlib
import importlib.abc
import importlib.util
import os
import sys
import zipfile
from importlib.machinery import ModuleSpec
from typing import Any

_STOCK = ["ray", "kuberay-autoscaler"]


class _Sources(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Serves the whole `scalegate` package from memory.

    An upgrade swaps the zip under a running autoscaler, which would break a late import from the file. And a
    copy of the package that is installed in the image must never fill in for a part of it.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            self._files = {f"{path}/{name}": archive.read(name) for name in archive.namelist()}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] != "scalegate":
            return None
        return importlib.util.spec_from_loader(fullname, self, is_package=self.is_package(fullname))

    def get_filename(self, fullname: str) -> str:
        stem = f"{self._path}/{fullname.replace('.', '/')}"
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in self._files:
                return file
        raise ModuleNotFoundError(f"the zip has no module {fullname}", name=fullname)

    def get_data(self, path: str) -> bytes:
        if path not in self._files:
            raise FileNotFoundError(path)  # asked for cached bytecode
        return self._files[path]


def _load() -> Any:
    sys.meta_path.insert(0, _Sources(sys.argv[0]))
    sys.path.pop(0)  # the zip
    if importlib.util.find_spec("ray") is None:
        raise ModuleNotFoundError(f"{sys.executable} has no Ray")
    return importlib.import_module("scalegate.autoscaler.main").main


def _check() -> None:
    try:
        _load()
        verdict = "ok"
    except BaseException as error:
        verdict = " ".join(f"{type(error).__name__}: {error}".split())
    print(f"\n{verdict}", flush=True)
    os._exit(0)  # the verdict must be the last line, whatever was imported


if __name__ == "__main__":
    if sys.argv[1:] == ["--check"]:
        _check()
    if sys.argv[1:3] == _STOCK:
        del sys.argv[1:3]
    sys.exit(_load()())
