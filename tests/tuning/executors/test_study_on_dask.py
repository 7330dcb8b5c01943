"""A whole command on `dask scheduler` and two `dask worker`s."""

import signal

import pytest

from tests.servers import start_dask_cluster
from tests.support import run_command

pytest.importorskip("distributed")

SEARCH = ["experiment=diabetes", "study.n_trials=12", "study.index_trials=0", "split.repeats=1"]
SEARCH += [
    "search_space.weights=distance",
    "search_space.projection=[none,pca,nca]",
    "scorer=mine.py:closeness",
]
SEARCH += ["baselines=false", "report=false", "tracking.enabled=false"]
USER_SCORER = """
import os, signal
from penalty import squared

def closeness(y_true, y_pred):
    calls = os.environ["CALLS"] = str(int(os.getenv("CALLS", "0")) + 1)
    if (os.getpid(), calls) == ({victim}, "60"):
        os.kill(os.getpid(), signal.SIGKILL)
    return -squared(y_true - y_pred).mean()
"""


def test_dask_study_killed_worker_matches_local_run(tmp_path):
    directories = {name: tmp_path / name for name in ("cluster", "local", "dask")}
    for directory in directories.values():
        directory.mkdir()
    with start_dask_cluster(directories["cluster"], 2) as cluster:
        victim = cluster.workers[0].process
        on_dask = ["executor=dask", f"executor.address={cluster.address}"]
        for name, executor in (("local", []), ("dask", on_dask)):
            (directories[name] / "mine.py").write_text(USER_SCORER.format(victim=victim.pid))
            (directories[name] / "penalty.py").write_text("def squared(x):\n    return x * x\n")
            process = run_command(*SEARCH, *executor, "output_dir=out", cwd=directories[name])
            assert process.returncode == 0, process.stderr
            assert "distributed" not in process.stderr
        assert victim.poll() == -signal.SIGKILL
    for file in ("metrics.json", "candidates.csv", "test_predictions.csv"):
        local, on_workers = (
            (directories[name] / "out" / file).read_bytes() for name in ("local", "dask")
        )
        assert local == on_workers, file
