"""What users' scripts and dashboards rely on: flags, metrics, Event reasons, annotations and JSON keys.

`python -m tests.support.released_interfaces > tests/unit/released_interfaces.txt` lists those of the
installed scalegate. It uses only names of the first release, so that it runs on every one.
"""

import json
from enum import Enum

import typer

from scalegate.cli.main import build_app
from scalegate.contract import names
from scalegate.contract.gates import QUOTA_EXCEEDED, Gate, format_gates
from scalegate.operator.metrics import Metrics
from scalegate.policy import notices
from scalegate.sandbox.builders import Group
from tests.support.explain import data, holder, queue, ray, stored


def _flags(command, path):
    for position, parameter in enumerate(command.params):
        if parameter.param_type_name == "argument":
            yield f"{path} argument {position}"
            continue
        yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
        if isinstance(parameter.default, Enum):
            yield from (f"{path} {parameter.opts[0]}={each.value}" for each in type(parameter.default))
        if parameter.envvar:
            yield f"{path} ${parameter.envvar}"
    for name, child in getattr(command, "commands", {}).items():
        yield from _flags(child, f"{path} {name}")


def _keys(value, path):
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _keys(child, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"{path}[]"
        for child in value:
            yield from _keys(child, f"{path}[]") if isinstance(child, dict) else ()
    else:
        yield path


def _answers():
    gates = format_gates({"reserved": Gate(2, QUOTA_EXCEEDED, 0, 60)})
    yield from _keys(json.loads(gates), "json gates ")
    cluster = stored(ray(Group("reserved", priority=9), enabled=False, mode="pod"), {names.GATES: gates})
    objects = [*queue(), holder("etl", "main", "reserved", 2), cluster]
    yield from _keys(data("status", objects=objects), "json status ")
    yield from _keys(data("why", objects=objects), "json why ")
    yield from _keys(data("doctor", objects=objects), "json doctor ")
    yield from _keys(data("plan", "--replicas=reserved=3", objects=objects), "json plan ")
    yield from _keys(data("plan", "--sweep=spot/cpu=1,2", objects=objects), "json sweep ")


def offered():
    found = {*_flags(typer.main.get_command(build_app()), "scalegate"), *_answers()}
    for family in Metrics().registry.collect():
        if family.name.startswith("scalegate"):
            found.add(f"metric {family.name} {family.type}")
            found |= {f"metric {family.name} by {label}" for each in family.samples for label in each.labels}
    for title, module in ("event", notices), ("name", names):
        values = (value for name, value in vars(module).items() if name.isupper() and isinstance(value, str))
        found |= {f"{title} {value}" for value in values}
    return found


if __name__ == "__main__":
    print("\n".join(sorted(offered())))
