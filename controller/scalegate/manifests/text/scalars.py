"""What an unquoted YAML scalar means to kubectl, whose dialect is neither YAML 1.1 nor 1.2."""

import math
import re
from functools import lru_cache

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in [(True, "y yes true on"), (False, "n no false off"), (None, "~ null")]
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_INTEGER = 100  # characters; nothing longer fits in 64 bits


@lru_cache(maxsize=4096)
def resolve(text: str) -> Scalar:
    """Timestamps and `1:30` stay text. `.inf` and `.nan` are floats here, though JSON cannot hold them."""
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    digits = text.replace("_", "")
    if len(digits) <= _LONGEST_INTEGER and (match := _INTEGER.fullmatch(digits)):
        integer = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return number(digits)
    return text


def number(text: str) -> int | float:
    """kubectl sends `1e3` and `2.0` as whole numbers, and integer fields accept them."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**63 else value
