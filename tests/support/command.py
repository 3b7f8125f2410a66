"""The command, run as a user runs it."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "partita"]


def partita_command(*arguments, cwd=None, env=None):
    run = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, env=env)
    assert "Traceback" not in run.stderr, run.stderr
    return run
