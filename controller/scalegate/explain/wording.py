"""Small pieces of wording."""

from scalegate.model.wording import counted, listed, plain

__all__ = ["counted", "listed", "plain"]
