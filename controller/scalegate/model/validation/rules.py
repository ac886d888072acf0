"""What the lists of rules share."""

import re
from collections.abc import Iterable, Iterator

from scalegate.model.problem import Blocks, Problem

# A rule that is broken: the field, the circumstances in which it is refused, and the remedy.
Rule = tuple[str, str, str]

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
DNS_NAME = re.compile(rf"{DNS_LABEL.pattern}(\.{DNS_LABEL.pattern})*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def broken(
    refuser: str,
    rules: Iterable[Rule],
    blocks: Blocks = Blocks.CLUSTER,
    group: str = "",
    code: str = "invalid-spec",
) -> Iterator[Problem]:
    for field, when, remedy in rules:
        yield Problem(
            code, field, f"{refuser} refuses {field} {when}".strip(), remedy, blocks=blocks, group=group
        )


def is_label(key: str, value: str = "") -> bool:
    prefix, slash, name = key.rpartition("/")
    parts = not slash or DNS_NAME.fullmatch(prefix), _LABEL_VALUE.fullmatch(name)
    return all(parts) and (not value or bool(_LABEL_VALUE.fullmatch(value)))
