"""One module a command. Each has `command`, a function or a Typer group, and imports heavy code late."""
