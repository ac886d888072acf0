"""Changing a YAML document's value by editing as little of its text as possible.

A round-trip library would indent the whole file its own way, and change every alias along with its anchor.
"""

import re
from dataclasses import dataclass
from typing import Any

from scalegate.contract.fields import dig
from scalegate.manifests.text.syntax import (
    Node,
    TextError,
    dump_yaml,
    key_text,
    merged,
    overridden_keys,
    parse_yaml,
)

_DASH = re.compile(r"^ *(-)\s", re.MULTILINE)
_COMMENT = re.compile(r"( *)#.*\n")
_TRAILING_COMMENT = re.compile(r"[ \t]+#.*")


def rewrite(text: str, value: Any) -> str | None:
    """`text`, edited to mean `value`. None when its layout defeats us."""
    root, editor = parse_yaml(text), _Editor(text)
    if root is None or not editor.fit(root, value) or editor.is_ambiguous:
        return None
    edited = editor.result()
    try:
        check = parse_yaml(edited, node_depth=0)
    except TextError:
        return None
    return edited if check is not None and check.value == value else None


@dataclass(frozen=True, slots=True)
class _Entry:
    """A key with its value, or an item of a list."""

    start: int  # at the key or the dash
    key: Node | None
    node: Node

    def holding(self, value: Any) -> Any:
        return [value] if self.key is None else {key_text(self.key): value}


class _Editor:
    """Walks in the order of the text, so it knows what each anchor means after the edits above it."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._edits: list[tuple[int, int, str]] = []
        self._anchors: dict[str, Any] = {}
        self.is_ambiguous = False  # a key that must change is one that a later `<<` overrides

    def result(self) -> str:
        parts, position = [], 0
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2]):
            parts += [self._text[position:start], new]
            position = max(position, end)
        return "".join([*parts, self._text[position:]])

    def fit(self, node: Node, value: Any) -> bool:
        """Makes the node mean `value`. False, with nothing edited, when it has to be written anew."""
        if node.alias:
            return node.alias in self._anchors and self._anchors[node.alias] == value
        if not (node.children and value and type(value) is type(node.value)):
            if node.value != value:
                return False
        elif isinstance(value, dict):
            self._mapping(node, value)
        else:
            self._sequence(node, value)
        if node.anchor:
            self._anchors[node.anchor] = value
        return True

    def _mapping(self, node: Node, value: dict[str, Any]) -> None:
        pairs = zip(node.children[::2], node.children[1::2], strict=True)
        entries = [_Entry(key.start, key, child) for key, child in pairs]
        so_far: dict[str, Any] = {}
        overridden = {key_text(key) for key in overridden_keys(node.children, node.value)}
        gone = []
        for index, (entry, key) in enumerate(zip(entries, node.children[::2], strict=True)):
            if key.merge:
                brought = self._merge(entry.node, value, so_far)
                so_far |= brought or {}
                gone += [index] if brought is None else []
            elif (name := key_text(key)) in overridden:
                self.fit(key, key.value)
                self._change(node, entry, entry.node.value)  # it stays as written
            elif name in value:
                self.fit(key, key.value)  # it may carry an anchor
                self._change(node, entry, value[name])
                so_far[name] = value[name]
            else:
                gone.append(index)
        new = {key: each for key, each in value.items() if key not in so_far or so_far[key] != each}
        self.is_ambiguous |= any(name in new or name not in value for name in overridden)
        self._finish(node, entries, gone, new)

    def _merge(self, node: Node, value: dict[str, Any], above: dict[str, Any]) -> dict[str, Any] | None:
        """What a `<<` brings after the edits. None if it must go, since no later key could undo that."""
        sources = node.children if isinstance(node.value, list) and not node.alias else [node]
        brought: dict[str, Any] = {}
        for source in sources:
            if source.alias and source.alias not in self._anchors:
                return None
            brought = merged(self._anchors[source.alias] if source.alias else source.value, 0) | brought
        if any(key not in value or above.get(key, each) != each for key, each in brought.items()):
            return None
        for source in sources:
            self.fit(source, source.value)
        return brought

    def _sequence(self, node: Node, value: list[Any]) -> None:
        entries, position = [], node.start
        for item in node.children:
            entries.append(_Entry(item.start if node.flow else self._dash(position), None, item))
            position = item.end
        names = [_identity(item) for item in value]
        gone, taken = [], 0
        for index, entry in enumerate(entries):
            try:
                match = names.index(_identity(entry.node.value), taken)
            except ValueError:
                gone.append(index)
                continue
            if match > taken:
                lines = self._written(node, entry, value[taken:match])
                gap = ", " if node.flow else " " * self._column(entry.start)
                self._edits.append((entry.start, entry.start, lines.lstrip(" ") + gap))
            self._change(node, entry, value[match])
            taken = match + 1
        self._finish(node, entries, gone, value[taken:])

    def _change(self, parent: Node, entry: _Entry, value: Any) -> None:
        if self.fit(entry.node, value):
            return
        new = self._written(parent, entry, entry.holding(value)).lstrip(" ")
        end = entry.node.end
        if not parent.flow:
            comment = self._comment(entry)
            new = new.replace("\n", f"{comment}\n", 1)
            # The comments under it move left, where a new block of text cannot swallow them.
            below = self._text[self._line_end(end) : (end := self._block_end(entry))]
            new += re.sub("(?m)^ +", " " * self._column(entry.start), below)
        self._edits.append((entry.start, end, new))

    def _comment(self, entry: _Entry) -> str:
        """The one beside the value, or beside the key or the `|` of a value that is a block."""
        node = entry.node
        if node.children and not node.flow and entry.key:
            after = entry.key.end
        elif self._text.startswith(("|", ">"), node.start):
            after = node.start
        else:
            after = node.end
        comment = _TRAILING_COMMENT.search(self._text, after, self._line_end(after))
        return comment[0].rstrip() if comment else ""

    def _finish(self, parent: Node, entries: list[_Entry], gone: list[int], new: Any) -> None:
        """Removes the entries at `gone`, and adds `new` after the last."""
        end = entries[-1].node.end if parent.flow else self._block_end(entries[-1])
        kept = sorted(set(range(len(entries))) - set(gone))
        if not kept:
            self._edits.append((entries[0].start, end, self._written(parent, entries[0], new).lstrip(" ")))
            return
        for index in gone:
            entry = entries[index]
            if not parent.flow and (index > kept[0] or self._begins_line(entries[0].start)):
                span = entry.start - self._column(entry.start), self._line_end(entry.node.end)
            elif index > kept[0]:
                span = entries[index - 1].node.end, entry.node.end
            else:
                span = entry.start, entries[index + 1].start
            self._edits.append((*span, ""))
        if new:
            comma = ", " if parent.flow else ""
            self._edits.append((end, end, comma + self._written(parent, entries[0], new)))

    def _written(self, parent: Node, sibling: _Entry, entries: Any) -> str:
        if parent.flow:
            return dump_yaml(entries, flow=True).strip()[1:-1]
        indent = " " * self._column(sibling.start)
        return re.sub(r"(?m)^(?=.)", indent, dump_yaml(entries))

    def _dash(self, position: int) -> int:
        if self._text.startswith(("- ", "-\n"), position):
            return position
        match = _DASH.search(self._text, position)
        return match.start(1) if match else position

    def _column(self, position: int) -> int:
        return position - self._text.rfind("\n", 0, position) - 1

    def _begins_line(self, position: int) -> bool:
        return not self._text[position - self._column(position) : position].strip()

    def _line_end(self, position: int) -> int:
        """A block scalar ends after its last line break already."""
        return self._text.index("\n", position - 1) + 1

    def _block_end(self, last: _Entry) -> int:
        """After the last entry and the comments that are indented under it."""
        end = self._line_end(last.node.end)
        while (comment := _COMMENT.match(self._text, end)) and len(comment[1]) > self._column(last.start):
            end = comment.end()
        return end


def _identity(item: Any) -> Any:
    """What tells an item from its neighbours while its content changes."""
    if not isinstance(item, dict):
        return None
    metadata = item.get("metadata")
    return item.get("name"), item.get("kind"), dig(metadata, "namespace"), dig(metadata, "name")
