"""What every test's controller has to do without."""

import json
import subprocess
import sys

from scalegate.sandbox.controller import as_in_its_image

LOOK_AROUND = """
import getpass, json, os, tempfile

def works(function):
    try:
        return bool(function())
    except (KeyError, OSError):
        return False

env = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"}  # Python sets that one
print(json.dumps([os.getuid(), env, os.getcwd(), works(getpass.getuser), works(tempfile.gettempdir)]))
"""


def test_it_has_no_name_no_environment_and_nowhere_to_write():
    output = subprocess.check_output(as_in_its_image([sys.executable, "-c", LOOK_AROUND]))
    assert json.loads(output) == [65532, {"HOME": "/"}, "/", False, False]
