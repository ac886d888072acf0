"""YAML and JSON text to plain values and back, as kubectl understands them, within limits.

PyYAML only supplies the events. Its own loader differs from kubectl on scalars and merge keys, and expands
aliases without bound.
"""

import base64
import copy
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from scalegate.contract.fields import shown
from scalegate.manifests.text.scalars import number, resolve

MAX_DEPTH = 100
MAX_VALUES = 4_000_000
MAX_ALIASED_VALUES = 250_000

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep; check the brackets and the indentation"
_TOO_MANY = f"the input holds more than {MAX_VALUES:,} values; pass only the objects that matter"
_CHARACTERS_A_VALUE = 64  # a long text that aliases repeat counts as many values
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_MENDS = [  # by what stands near a syntax error
    ("\t", "indent with spaces, not tabs"),
    ("\xa0", "replace the no-break space, which web pages paste, with a plain one"),
    ("^```", "remove the Markdown fence"),
    (r"^\s*//", "remove the // comment"),
    (r"\{\{", "render the template first"),
    ("", "check the indentation, colons and quotes"),
]
_SPACE = re.compile(r"\s*")


class TextError(Exception):
    """A mistake at a line of the text, counted from 0."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Budget:
    """What one command may still read, over all of its files."""

    values: int = MAX_VALUES
    aliased: int = MAX_ALIASED_VALUES


@dataclass(slots=True)
class Node:
    """A value and its place in the text. A mapping's children are key, value, key, value."""

    value: Any
    line: int
    start: int
    end: int
    anchor: str | None = None
    alias: str | None = None
    flow: bool = False
    merge: bool = False  # the key `<<`
    children: list["Node"] = field(default_factory=list)
    overridden: tuple[
        tuple[int, str], ...
    ] = ()  # on the root: the line and name of each of `overridden_keys`


def check_size(text: str, budget: Budget) -> None:
    """Counts the values roughly, to refuse at once what parsing would refuse only after many seconds."""
    if max(text.count("\n"), text.count(","), 2 * text.count(": ")) > budget.values:
        raise TextError(0, _TOO_MANY)


def parse_yaml(text: str, budget: Budget | None = None, node_depth: int = MAX_DEPTH) -> Node | None:
    """One document, or None if there are only comments. Below `node_depth` only values are kept."""
    loader = _LOADER(text)
    try:
        loader.get_event()
        if isinstance(loader.get_event(), yaml.StreamEndEvent):
            return None
        builder = _Builder(loader, budget or Budget(), node_depth)
        root = builder.node(loader.get_event(), 0)
        root.overridden = tuple(sorted(builder.overridden))
        loader.get_event()
        loader.get_event()  # fails on anything after the document
        return root
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(error.character))))
        raise TextError(line, f"holds the control character U+{error.character:04X}; remove it") from None
    finally:
        loader.dispose()


def _explained(error: yaml.MarkedYAMLError, text: str) -> TextError:
    unclosed = error.context_mark and re.search("quoted|simple key|flow", error.context or "")
    mark = error.context_mark if unclosed else error.problem_mark
    line = mark.line if mark else 0
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may meet its own limit first
        return TextError(line, _TOO_DEEP)
    nearby = "\n".join(text.split("\n", line + 1)[max(0, line - 2) : line + 1])
    mend = next(mend for sign, mend in _MENDS if re.search(sign, nearby, re.MULTILINE))
    return TextError(line, f"not valid YAML ({error.problem} {error.context or ''}".rstrip() + f"); {mend}")


class _Builder:
    def __init__(self, loader: Any, budget: Budget, node_depth: int) -> None:
        self._next = loader.get_event
        self._budget = budget
        self._node_depth = node_depth
        self._anchors: dict[str, Any] = {}
        self.overridden: list[tuple[int, str]] = []

    def node(self, event: Any, depth: int) -> Node:
        mark = event.start_mark
        node = Node(None, mark.line, mark.index, event.end_mark.index)
        _spend(self._budget, node.line, depth)
        if isinstance(event, yaml.AliasEvent):
            node.alias = event.anchor
            node.value = self._aliased(node, depth)
            return node
        if isinstance(event, yaml.ScalarEvent):
            node.value = _scalar(event)
            node.merge = event.value == "<<" and event.implicit[0]
        else:
            self._anchors.pop(event.anchor, None)  # nothing may contain itself
            self._collection(node, event, depth)
        if event.anchor:
            node.anchor = event.anchor
            self._anchors[event.anchor] = node.value
        return node

    def _collection(self, node: Node, start: Any, depth: int) -> None:
        children = []
        while type(event := self._next()) not in _ENDS:
            children.append(self.node(event, depth + 1))
        is_mapping = isinstance(start, yaml.MappingStartEvent)
        node.value = _mapping(children) if is_mapping else [child.value for child in children]
        if is_mapping:
            self.overridden += [(key.line, key_text(key)) for key in overridden_keys(children, node.value)]
        node.flow = bool(start.flow_style)
        node.end = event.end_mark.index if node.flow else children[-1].end
        if depth < self._node_depth:
            node.children = children

    def _aliased(self, node: Node, depth: int) -> Any:
        if node.alias not in self._anchors:
            raise TextError(
                node.line, f"*{node.alias} has no complete anchor above it in this document; add one"
            )
        value = self._anchors[node.alias]
        for each, level in _walk(value, depth):
            self._budget.aliased -= 1 + (len(each) // _CHARACTERS_A_VALUE if isinstance(each, str) else 0)
            if self._budget.aliased < 0:
                message = f"aliases expand to more than {MAX_ALIASED_VALUES:,} values; nest fewer of them"
                raise TextError(node.line, message)
            _spend(self._budget, node.line, level)
        return copy.deepcopy(value)  # so that changing one object never changes another


def _spend(budget: Budget, line: int, depth: int) -> None:
    budget.values -= 1
    if depth > MAX_DEPTH or budget.values < 0:
        raise TextError(line, _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)


def _walk(value: Any, depth: int) -> Iterator[tuple[Any, int]]:
    stack = [(value, depth)]
    while stack:
        yield (top := stack.pop())
        value, depth = top
        if isinstance(value, dict | list):
            children = [*value, *value.values()] if isinstance(value, dict) else value
            stack += [(child, depth + 1) for child in children]


def _scalar(event: Any) -> Any:
    text, line = event.value, event.start_mark.line
    tag = (event.tag or "").removeprefix(_TAG)
    if tag == "binary":
        try:
            return base64.b64decode(text).decode(errors="replace")
        except ValueError:
            raise TextError(line, f"{shown(text)} is not base64; remove the !!binary") from None
    if tag not in _TAGGED_TYPES and (tag or event.style):
        return text
    value = resolve(text)
    if tag and type(value) not in _TAGGED_TYPES[tag]:
        raise TextError(line, f"{shown(text)} is not a !!{tag}; remove the tag")
    if isinstance(value, float) and not math.isfinite(value):
        raise TextError(line, f"Kubernetes has no number {text}; quote it if it is text")
    return value


def key_text(key: Node) -> str:
    if key.value is None or isinstance(key.value, dict | list):
        raise TextError(key.line, "a key is empty or not text; quote it, or render the template first")
    return key.value if isinstance(key.value, str) else json.dumps(key.value)


def merged(value: Any, line: int) -> dict[str, Any]:
    """The keys that `<<: value` brings. In a list, earlier mappings win."""
    sources = value if isinstance(value, list) else [value]
    if not all(isinstance(source, dict) for source in sources):
        raise TextError(line, "<< merges something that is not a mapping; point it at one")
    return {key: each for source in reversed(sources) for key, each in source.items()}


def _mapping(children: list[Node]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    written: dict[str, Any] = {}
    for key, child in zip(children[::2], children[1::2], strict=True):
        if key.merge:
            mapping |= merged(child.value, key.line)  # kubectl lets it override the keys above it
            continue
        name = key_text(key)
        if name in written and written[name] != child.value:
            raise TextError(key.line, _twice(name))
        mapping[name] = written[name] = child.value
    return mapping


def overridden_keys(children: list[Node], mapping: dict[str, Any]) -> list[Node]:
    """The keys above a `<<` that brings another value. In kubectl it wins; in kustomize they do."""
    pairs = zip(children[::2], children[1::2], strict=True)
    if not any(key.merge for key in children[2::2]):
        return []
    return [key for key, child in pairs if not key.merge and mapping[key_text(key)] != child.value]


def _twice(key: str) -> str:
    return f"{shown(key)} is set twice, to different values; keep one, or put --- between two objects"


def parse_json(text: str, budget: Budget) -> list[tuple[int, Any]]:
    """Values that follow each other, each with its line. Raises JSONDecodeError for bad syntax."""
    values, line, position = [], 0, 0

    def pairs(entries: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(entries)
        if len(mapping) < len(entries) and (keys := [key for key, value in entries if mapping[key] != value]):
            raise TextError(line, _twice(keys[0]))
        return mapping

    def finite(digits: str) -> int | float:
        if not math.isfinite(value := number(digits)):
            raise TextError(line, f"Kubernetes has no number {shown(digits)}; quote it if it is text")
        return int(digits) if digits.lstrip("-").isdecimal() else value

    decoder = json.JSONDecoder(
        object_pairs_hook=pairs, parse_float=finite, parse_int=finite, parse_constant=finite
    )
    counted = 0
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, position = decoder.raw_decode(text, start)
        except RecursionError:
            raise TextError(line, _TOO_DEEP) from None
        for _, depth in _walk(value, 0):
            _spend(budget, line, depth)
        values.append((line, value))
    return values


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> yaml.ScalarNode:
        style = None
        if re.search("[\x85\u2028\u2029]", text) or not isinstance(resolve(text), str):
            style = '"'
        elif "\n" in text:
            # A block that keeps its blank last lines would also swallow those after it.
            style = '"' if self.default_flow_style or text == "\n" or text.endswith("\n\n") else "|"
        return self.represent_scalar(f"{_TAG}str", text, style)


_Dumper.add_representer(str, _Dumper.text)


def dump_yaml(value: Any, *, flow: bool = False) -> str:
    """YAML that means the same to kubectl. Plain `yaml.dump` leaves texts like `1e3` and `y` unquoted."""
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, default_flow_style=flow, allow_unicode=True, width=2**31
    )
