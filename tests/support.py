"""Runs the command as a user does."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "knn_lab"]


def run_command(*args, cwd, env=None, timeout=240):
    return subprocess.run(
        [*COMMAND, *map(str, args)],
        cwd=cwd,
        env=env,
        timeout=timeout,
        capture_output=True,
        text=True,
        check=False,
    )
