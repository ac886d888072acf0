"""Small pieces of wording."""

from scalegate.model.wording import counted, listed, plain

__all__ = ["counted", "listed", "plain", "sentence"]


def sentence(clause: object) -> str:
    """A path or an annotation at its start keeps its case."""
    text = str(clause).rstrip(". ")
    first = text.partition(" ")[0]
    return f"{text[0].upper()}{text[1:]}." if first.isalpha() and first.islower() else f"{text}."
