"""Keeps the names of earlier releases working at their old import paths. Nothing in scalegate uses them.

A package whose names have changed has a file of its own here, such as `policy.py` for `scalegate.policy`.
It imports nothing, and holds up to three tables, with paths that leave out "scalegate.":

    # Where to look for the names that a module has lost. The module itself may be gone.
    MODULES = {"policy.sharing": ["policy.shares", "_released.policy_adapters"]}
    # Names that have changed.
    NAMES = {"policy.claims:Claim": "policy.requests:Request"}
    # Old methods and fields, under the class's present name: the new member, or a function or property.
    MEMBERS = {
        "policy.requests:Request.asked": "wanted",
        "policy.requests:Request.fits": "_released.policy_adapters:request_fits",
    }

An old call that needs more than a new name gets an adapter, which is imported when it is first used.
"""

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


@functools.cache
def _tables(package: str) -> dict[str, Any]:
    name = f"{__name__}.{package}"
    return vars(importlib.import_module(name)) if PathFinder.find_spec(name, __path__) else {}


def _table(title: str, path: str) -> Any:
    return _tables(path.partition(".")[0]).get(title, {})


def _load(target: str) -> Any:
    path, _, name = target.partition(":")
    module = importlib.import_module(f"scalegate.{path}")
    return getattr(module, name) if name else module


def _entries(title: str, path: str) -> dict[str, str]:
    prefix = f"{path}:"
    return {
        old.removeprefix(prefix): new for old, new in _table(title, path).items() if old.startswith(prefix)
    }


def _old_name(path: str, name: str) -> Any:
    """A module's `__getattr__`, which Python calls for the names that the module does not have."""
    if renamed := _entries("NAMES", path).get(name):
        return _load(renamed)
    if not name.startswith("__"):
        for home in map(_load, _table("MODULES", path).get(path, ())):
            if name in vars(home):
                return vars(home)[name]
    raise AttributeError(f"module 'scalegate.{path}' has no attribute {name!r}")


class _OldMember:
    def __init__(self, target: str) -> None:
        self._target = target

    def __get__(self, instance: object, owner: type) -> Any:
        if ":" in self._target:
            return _load(self._target).__get__(instance, owner)
        return getattr(owner if instance is None else instance, self._target)


def _add_old_names(module: ModuleType) -> None:
    path = module.__name__.removeprefix("scalegate.")
    vars(module)["__getattr__"] = functools.partial(_old_name, path)
    for old, new in _entries("MEMBERS", path).items():
        owner, _, member = old.partition(".")
        setattr(vars(module)[owner], member, _OldMember(new))


class _PresentModule(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


class _Finder:
    """Finds the modules that the tables name, and is the loader of those that no longer have a file."""

    def find_spec(
        self, name: str, folders: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        root, _, path = name.partition(".")
        if root != "scalegate" or not path or name.startswith(__name__):
            return None
        if not (path in _table("MODULES", path) or _entries("NAMES", path) or _entries("MEMBERS", path)):
            return None
        spec = PathFinder.find_spec(name, folders)
        if spec and spec.origin:
            spec.loader = _PresentModule(name, spec.origin)
            return spec
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _add_old_names(module)


sys.meta_path.insert(0, _Finder())
