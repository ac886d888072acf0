"""Which autoscaler commands the extension can be put into."""

import re
from collections.abc import Sequence

# KubeRay puts its own command, with every argument, in this variable.
START_VARIABLE = "KUBERAY_GEN_AUTOSCALER_START_CMD"
USES_VARIABLE = re.compile(rf"\$\{{?{START_VARIABLE}\b")

OWN_COMMAND = "the autoscaler has a command of your own"
OWN_COMMAND_MEND = f"remove it, or make it a shell script that starts Ray's through ${START_VARIABLE}"

_SHELL = re.compile(r"(.*/)?(ba|da|z)?sh")
_STOCK = re.compile(r"ray kuberay-autoscaler(?: [-\w=.]+| \$\(\w+\))*")


def runs_in_shell(command: Sequence[str]) -> bool:
    """Without a command KubeRay gives it one, which is a shell."""
    return not command or any(map(_SHELL.fullmatch, command))


def is_stock(command: Sequence[str], args: Sequence[str]) -> bool:
    """A bare shell that runs Ray's own command. KubeRay writes that command where `args` is left out."""
    bare = runs_in_shell(command) and (not command or command[-1].startswith("-"))
    return bare and len(args) <= 1 and all(map(_STOCK.fullmatch, args))


def is_own_command(command: Sequence[str], args: Sequence[str]) -> bool:
    """Whether it leaves the webhook no way in."""
    is_script = runs_in_shell(command) and any(map(USES_VARIABLE.search, [*command, *args]))
    return not (is_script or is_stock(command, args))
