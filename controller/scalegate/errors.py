"""The error that a command shows as one line."""


class UserError(Exception):
    """Something the user can mend. The message says what is wrong and how; no traceback is shown."""
