"""The public names of a release, and whether they still work.

`python -m tests.support.released > tests/unit/released.txt` lists those of the installed scalegate.
A line is a module, or a name in it. In a signature, `=` marks an argument with a default.
"""

import ast
import contextlib
import functools
import importlib
import inspect
from inspect import Parameter
from pathlib import Path

import scalegate

LISTING = Path(__file__).parents[1] / "unit" / "released.txt"
# These import Ray, which is slow.
SLOW = (
    "scalegate.autoscaler.seams.",
    "scalegate.demo.driver",
    "scalegate.experiment.standin",
    "scalegate.experiment.ray_side",
    "scalegate.experiment.runner",
    "scalegate.experiment.variant_run",
    "scalegate.sandbox.inside.image",
)


def listed():
    modules = {}
    for line in LISTING.read_text().splitlines():
        if line.startswith(" "):
            modules[next(reversed(modules))].append(line.strip())
        else:
            modules[line] = []
    return modules


def broken(module_name, entries):
    """One line for each name of the module that is gone, or that an old call no longer fits."""
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        return [f"{module_name}: {error}"]
    faults = []
    for entry in entries:
        path, called, arguments = entry.removesuffix(")").partition("(")
        name, _, member = path.partition(".")
        try:
            found = getattr(module, name)
            if member and not called and _has_field(found, member):
                continue
            found = getattr(found, member) if member else found
            if called:
                _bind(inspect.signature(found), arguments.split())
        except (AttributeError, ImportError, TypeError) as error:
            faults.append(f"{module_name}:{entry}: {error}")
    return faults


def _has_field(owner, name):
    for base in getattr(owner, "__mro__", ()):
        assigned = getattr(getattr(base.__init__, "__code__", None), "co_names", ())
        if name in vars(base) or name in vars(base).get("__annotations__", ()) or name in assigned:
            return True
    return False


def _bind(signature, arguments):
    """Tries the shortest and the longest old call, each by position and by keyword."""
    star = next((i for i, each in enumerate(arguments) if each.startswith("*")), len(arguments))
    only_by_position = arguments[: arguments.index("/")] if "/" in arguments else []
    positional = [each for each in arguments[:star] if each != "/"]
    keywords = [each for each in arguments[star:] if not each.startswith("*")]
    for by_position in (positional, only_by_position):
        by_keyword = positional[len(by_position) :] + keywords
        for shortest in (True, False):
            first, rest = (
                [each.rstrip("=") for each in part if not (shortest and each.endswith("="))]
                for part in (by_position, by_keyword)
            )
            bound = signature.bind(*first, **{each: each for each in rest}).arguments
            if moved := [old for new, old in bound.items() if isinstance(old, str) and old != new]:
                raise TypeError(f"the argument {moved[0]} has changed its name or its place")
    for each in arguments:
        if each.startswith("**"):
            signature.bind_partial(any_keyword=None)
        elif each.startswith("*") and each != "*":
            signature.bind_partial(*positional, *range(20))


def _signature(thing):
    words = []
    if inspect.isclass(thing) or inspect.isroutine(thing) or hasattr(thing, "__wrapped__"):
        with contextlib.suppress(ValueError, TypeError):
            for name, parameter in inspect.signature(thing).parameters.items():
                if parameter.kind is Parameter.KEYWORD_ONLY and not any(w.startswith("*") for w in words):
                    words.append("*")
                stars = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
                words.append(stars + name + ("" if parameter.default is Parameter.empty else "="))
                if parameter.kind is Parameter.POSITIONAL_ONLY:
                    words = [*(word for word in words if word != "/"), "/"]
            return f"({' '.join(words)})"
    return ""


def _defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from ((each.id, node) for each in ast.walk(target) if isinstance(each, ast.Name))


def _members(owner, node):
    for name, member in _defined(node.body):
        is_method = isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef)
        is_property = isinstance(
            inspect.getattr_static(owner, name, None), property | functools.cached_property
        )
        yield name, _signature(getattr(owner, name)) if is_method and not is_property else ""
        for each in ast.walk(member) if name == "__init__" else ():
            is_assigned = isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)
            if is_assigned and ast.unparse(each.value) == "self":
                yield each.attr, ""


def _print_listing():
    package = Path(scalegate.__file__).parent
    for file in sorted(package.rglob("*.py")):
        parts = [
            part for part in file.relative_to(package.parent).with_suffix("").parts if part != "__init__"
        ]
        if any(part.startswith("_") for part in parts):
            continue
        module = importlib.import_module(".".join(parts))
        print(module.__name__)
        for name, node in dict(_defined(ast.parse(file.read_text()).body)).items():
            if name.startswith("_"):
                continue
            thing = getattr(module, name)
            is_constant = isinstance(node, ast.Assign | ast.AnnAssign)
            is_enum_or_protocol = hasattr(thing, "__members__") or getattr(thing, "_is_protocol", False)
            print(f" {name}{'' if is_constant or is_enum_or_protocol else _signature(thing)}")
            for member, signature in dict(
                _members(thing, node) if isinstance(node, ast.ClassDef) else ()
            ).items():
                if not member.startswith("_"):
                    print(f" {name}.{member}{signature}")


if __name__ == "__main__":
    _print_listing()
