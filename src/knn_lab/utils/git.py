"""The git commit of the working directory."""

import subprocess


def find_git_commit() -> str | None:
    """Return the hash of HEAD, or None if there is no git, no repository or no commit."""
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        process = subprocess.run(command, capture_output=True, text=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return None
    return process.stdout.strip()
