import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COPIED_PATHS = ("src", "conf", ".dvc", ".dvcignore", ".gitignore", "README.md", "constraints.txt")


@pytest.fixture(scope="session")
def run_shell():
    """Runs a command in the activated environment, and returns what it printed."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.com"}

    def run(*command, cwd, include_stderr=False):
        result = subprocess.run(
            command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr if include_stderr else result.stdout

    return run


@pytest.fixture(scope="session")
def repository(tmp_path_factory, run_shell):
    """The working tree as a commit, so that a clone of it has the edits under test."""
    directory = tmp_path_factory.mktemp("repository")
    results = [
        path.relative_to(ROOT)
        for name in ("metrics.json", "settings.yaml")
        for path in ROOT.glob(f"experiments/*/{name}")
    ]
    ignored = shutil.ignore_patterns("__pycache__", "cache", "tmp", "config.local")
    for name in (*COPIED_PATHS, "pyproject.toml", "dvc.yaml", "dvc.lock", "params.yaml", *results):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=ignored)
        else:
            shutil.copy(ROOT / name, directory / name)
    run_shell("git", "init", cwd=directory)
    run_shell("git", "add", ".", cwd=directory)
    run_shell("git", "commit", "--no-gpg-sign", "-m", "Start", cwd=directory)
    return directory
