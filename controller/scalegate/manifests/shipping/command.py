"""The shell script that starts the extension in KubeRay's autoscaler container.

KubeRay puts its own command, with every argument, in a variable. Our lines point that variable at the zip if
the zip works, so a user's script around the variable keeps working too. `command` is left to KubeRay, whose
operator may be set to use a login shell.
"""

import re
from typing import Any

from scalegate.contract.names import EXTENSION_PATH
from scalegate.model.start_command import START_VARIABLE, USES_VARIABLE, runs_in_shell

# Changing this text changes every cluster's spec: put new logic in the zip. It has no `${`, `$$` or `{{`,
# which Flux, the kubelet and Helm would rewrite.
_PRELUDE = f"""\
# scalegate begin
sg_zip={EXTENSION_PATH}
sg_python=$(PATH="$(dirname "$(command -v ray)"):$PATH"; command -v python3 || echo python)
sg_check=$("$sg_python" $sg_zip --check 2>&1 | tail -n 1)
if [ "$sg_check" = ok ]; then
  {START_VARIABLE}="$sg_python $sg_zip ${START_VARIABLE}"
else
  echo "WARNING scalegate: cannot load $sg_zip ($sg_check); starting Ray's stock autoscaler" >&2
fi
# scalegate end
"""
# Under `-e -o pipefail` a failed check would end the shell. Only such commands get this text, so that
# no other cluster's spec changes.
_PRELUDE_FOR_PIPEFAIL = _PRELUDE.replace("| tail -n 1)", "| tail -n 1) || true")
PLAIN_START = f"exec ${START_VARIABLE}"
SCRIPT = f"{_PRELUDE}{PLAIN_START}\n"

_ANY_PRELUDE = re.compile(r"\A# scalegate begin\n.*?^# scalegate end\n", re.DOTALL | re.MULTILINE)


def with_prelude(script: str, pipefail: bool = False) -> str | None:
    """The script behind our present lines. None if it does not start Ray through KubeRay's variable."""
    bare = _ANY_PRELUDE.sub("", script)
    prelude = _PRELUDE_FOR_PIPEFAIL if pipefail else _PRELUDE
    return prelude + bare if USES_VARIABLE.search(bare) else None


def add_script(options: dict[str, Any]) -> bool:
    """Changes `autoscalerOptions` in place. False if the user's own command leaves no way in."""
    command = options.get("command") or []
    if not command and not options.get("args"):
        options["args"] = [SCRIPT]
        return True
    if not runs_in_shell(command):
        return False
    for words in (command, options.get("args") or []):
        for index, word in enumerate(words):
            if script := with_prelude(word, pipefail="pipefail" in command):
                words[index] = script
                return True
    return False


def remove_script(options: dict[str, Any]) -> None:
    """Takes off the lines of any version of ours."""
    for key in ("command", "args"):
        words = options.get(key) or []
        bare = [_ANY_PRELUDE.sub("", word) for word in words]
        if bare == words:
            continue
        options[key] = bare
        if bare in ([PLAIN_START], [f"{PLAIN_START}\n"]) and not options.get("command"):
            del options[key]
