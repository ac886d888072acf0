"""The one place where commands read files. They accept what `kubectl apply -f` accepts."""

import codecs
import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scalegate.contract.fields import dig, shown
from scalegate.errors import UserError
from scalegate.manifests.text.syntax import Budget, Node, TextError, check_size, parse_json, parse_yaml

Object = dict[str, Any]

MAX_BYTES = 64 * 2**20
MAX_DOCUMENTS = 100_000
STDIN = "-"

_SUFFIXES = (".yaml", ".yml", ".json")
_SEPARATOR = re.compile(r"^---(?=\s)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^%YAML 1\.\d.*$(?=\n---\s)", re.MULTILINE)
_JSON_START = re.compile(r'(---)?\s*(?=\{\s*")')


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Manifest:
    """One object. It has a `kind` and an `apiVersion`, and shares no part with any other."""

    obj: Object
    source: Source

    def __str__(self) -> str:
        """Like `ray.yaml:12: RayCluster team-a/train`."""
        metadata = self.obj.get("metadata") or {}
        parts = metadata.get("namespace"), metadata.get("name") or metadata.get("generateName")
        label = f"{self.obj['kind']} {'/'.join(filter(None, parts))}"
        return f"{self.source}: {' '.join(label.split())}"

    def error(self, problem: object) -> UserError:
        """`problem` names the field and the mend, as a FieldError does."""
        return UserError(f"{self}: {problem}")


@dataclass(frozen=True, slots=True)
class Document:
    value: Any  # None when it is empty
    source: Source
    text: str | None = None  # the YAML as written, from its `---` on; None for JSON
    item_lines: tuple[int, ...] = ()
    overridden: tuple[tuple[Source, str], ...] = ()  # the keys that a later `<<` overrides


def read_manifests(paths: Iterable[str | Path]) -> list[Manifest]:
    """Every object in these files and folders (`-` is standard input), in order, with lists unpacked."""
    return [manifest for document in read_documents(paths) for manifest in manifests_in(document)]


def read_documents(paths: Iterable[str | Path]) -> list[Document]:
    """For files that need not hold Kubernetes objects. Empty documents are included."""
    documents: list[Document] = []
    budget, room = Budget(), MAX_BYTES
    for file in [file for path in paths for file in _files(str(path))]:
        name = "standard input" if file == STDIN else file
        data = _read(file, room + 1)
        room -= len(data)
        if room < 0:
            raise UserError(
                f"{name}: the input is larger than {MAX_BYTES >> 20} MiB; pass only the objects that matter"
            )
        documents += parse_documents(_decode(data, name), name, budget)
    return documents


def _files(path: str) -> list[str]:
    try:
        if path == STDIN or not Path(path).is_dir():
            return [path]
        files = sorted(str(file) for file in Path(path).iterdir() if _is_manifest_file(file))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from None
    if not files:
        raise UserError(f"{path}: the folder has no .yaml, .yml or .json file; subfolders are not read")
    return files


def _is_manifest_file(file: Path) -> bool:
    is_tooling = file.name.startswith(".") or file.stem == "kustomization"
    return file.suffix.lower() in _SUFFIXES and not is_tooling and not file.is_dir()


def _read(file: str, most: int) -> bytes:
    try:
        if file == STDIN:
            return sys.stdin.buffer.read(most)
        with Path(file).open("rb") as stream:
            return stream.read(most)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}; check the path") from None


def _decode(data: bytes, name: str) -> str:
    encoding = json.detect_encoding(data)  # by the byte order mark, or the zeros in the first characters
    if encoding == "utf-8-sig":
        encoding, data = "utf-8", data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}:{line}: not {encoding.upper()} text; save the file as UTF-8") from None


def parse_documents(text: str, name: str, budget: Budget | None = None) -> list[Document]:
    """The documents in a text that is already in memory. `name` stands for the file in messages."""
    # Files joined by `cat` have a byte order mark at the start of each.
    text = text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").replace("\n\ufeff", "\n")
    text = _DIRECTIVE.sub("", text if text.endswith("\n") or not text else f"{text}\n")
    if text.count("\n---") > MAX_DOCUMENTS:
        raise UserError(f"{name}: more than {MAX_DOCUMENTS:,} documents; pass only the objects that matter")
    starts = sorted({0, len(text), *(match.start() for match in _SEPARATOR.finditer(text))})
    documents: list[Document] = []
    budget, line = budget or Budget(), 1
    try:
        check_size(text, budget)
        for start, end in itertools.pairwise(starts):
            documents += _parse(text[start:end], name, line, budget)
            line += text.count("\n", start, end)
    except TextError as error:
        raise UserError(f"{name}:{line + error.line}: {error}") from None
    return documents


def _parse(text: str, name: str, first_line: int, budget: Budget) -> list[Document]:
    json_error = None
    if _JSON_START.match(text):
        try:
            values = parse_json(text.removeprefix("---"), budget)
            return [Document(value, Source(name, first_line + line)) for line, value in values]
        except json.JSONDecodeError as error:  # YAML in flow style starts the same way
            problem = f"not valid JSON ({error.msg.removesuffix(' at')}, column {error.colno})"
            json_error = TextError(error.lineno - 1, f"{problem}; check the commas, brackets and quotes")
    try:
        root = parse_yaml(text, budget, node_depth=2)
    except TextError as error:
        raise json_error or error from None
    if root is None:
        return [Document(None, Source(name, first_line), text)]
    lines = tuple(first_line + item.line for item in _item_nodes(root))
    overridden = tuple((Source(name, first_line + line), key) for line, key in root.overridden)
    return [Document(root.value, Source(name, first_line + root.line), text, lines, overridden)]


def _item_nodes(root: Node) -> list[Node]:
    pairs = zip(root.children[::2], root.children[1::2], strict=False)
    return next((value.children for key, value in pairs if key.value == "items"), [])


def is_list(value: Any) -> bool:
    return str(dig(value, "kind")).endswith("List") and ("items" in value or value["kind"] == "List")


def manifests_in(document: Document) -> Iterator[Manifest]:
    if document.value is not None:
        yield from _unpack(document.value, document.source, document.item_lines, "")


def _unpack(value: Any, source: Source, lines: tuple[int, ...], path: str) -> Iterator[Manifest]:
    if not is_list(value):
        yield _checked(value, source, path)
        return
    items = value.get("items") or []
    if not isinstance(items, list):
        raise UserError(f"{source}: {path}items: {shown(items)} is not a list; start each object with a dash")
    for index, item in enumerate(items):
        place = Source(source.file, lines[index]) if index < len(lines) else source
        if item is not None:
            yield from _unpack(typed(item, value), place, (), f"{path}items[{index}].")


def typed(item: Any, parent: Object) -> Any:
    """The items of a typed list, such as the API server's PodList, may leave their kind out."""
    if parent["kind"] == "List" or not isinstance(item, dict):
        return item
    return {"apiVersion": parent.get("apiVersion"), "kind": parent["kind"].removesuffix("List")} | item


def _checked(value: Any, source: Source, path: str) -> Manifest:
    if not isinstance(value, dict):
        where = f"{source}: {path[:-1]}" if path else source
        raise UserError(f"{where}: {shown(value)} is not a Kubernetes object; it needs apiVersion and kind")
    metadata = value.get("metadata")
    if not isinstance(metadata, dict | None):
        raise UserError(
            f"{source}: {path}metadata: {shown(metadata)} is not a mapping; check the indentation"
        )
    for key in ("name", "generateName", "namespace"):
        if not isinstance(text := dig(metadata, key), str | None):
            raise UserError(f"{source}: {path}metadata.{key}: reads as {shown(text)}, not as text; quote it")
    for key in ("kind", "apiVersion"):
        if not value.get(key) or not isinstance(value[key], str):
            named = f" of {shown(name)}" if (name := dig(metadata, "name")) else ""
            raise UserError(f"{source}: {path}{key}{named} is missing or not text; every object needs one")
    return Manifest(value, source)
