"""Which autoscaler commands the extension can be put into."""

import re
from collections.abc import Sequence
from itertools import takewhile

# KubeRay puts its own command, with every argument, in this variable.
START_VARIABLE = "KUBERAY_GEN_AUTOSCALER_START_CMD"
USES_VARIABLE = re.compile(rf"\$\{{?{START_VARIABLE}\b")

OWN_COMMAND = "the autoscaler has a command of your own"
OWN_COMMAND_MEND = f"remove it, or make it a shell script that starts Ray's through ${START_VARIABLE}"

_SHELL = re.compile(r"(.*/)?(ba|da|z)?sh")
_SPLITTING_SHELL = re.compile(r"(.*/)?(ba|da)?sh")  # zsh would take our whole variable as one word
_SHELL_FLAG = re.compile(r"-[-\w]+|pipefail|errexit|nounset|xtrace")
_SCRIPT_FLAG = re.compile(r"-[a-z]*c[a-z]*")
_STOCK = re.compile(r"ray kuberay-autoscaler(?: [-\w=.]+| \$\(\w+\))*")


def runs_in_shell(command: Sequence[str]) -> bool:
    """Without a command KubeRay gives it one, which is a shell."""
    return not command or any(map(_SHELL.fullmatch, command))


def is_stock(command: Sequence[str], args: Sequence[str]) -> bool:
    """A bare shell that runs Ray's own command. KubeRay writes that command where `args` is left out."""
    bare = not command or _is_bare_shell(command)
    return bare and len(args) <= 1 and all(map(_STOCK.fullmatch, args))


def _is_bare_shell(command: Sequence[str]) -> bool:
    """Whether the argument after it is the shell's script, and not an argument of some other script."""
    flags = list(takewhile(_SHELL_FLAG.fullmatch, reversed(command)))
    program = command[-len(flags) - 1] if len(flags) < len(command) else ""
    return bool(_SPLITTING_SHELL.fullmatch(program)) and any(map(_SCRIPT_FLAG.fullmatch, flags))


def is_own_command(command: Sequence[str], args: Sequence[str]) -> bool:
    """Whether it leaves the webhook no way in."""
    is_script = runs_in_shell(command) and any(map(USES_VARIABLE.search, [*command, *args]))
    return not (is_script or is_stock(command, args))
