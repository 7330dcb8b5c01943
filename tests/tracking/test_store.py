import sqlite3
from contextlib import closing
from types import SimpleNamespace

import optuna
import psutil
import pytest

from knn_lab.exceptions import UserError
from knn_lab.tracking.sqlite import supports_wal
from knn_lab.tracking.store import Store
from knn_lab.tracking.watchdog import RequestWatchdog


def open_store(path):
    return closing(Store(f"sqlite:///{path}", RequestWatchdog(5)))


def execute_pragma(path, pragma):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"PRAGMA {pragma}").fetchone()[0]


def mount_file_system(monkeypatch, directory, file_system, options="rw"):
    partitions = [
        SimpleNamespace(mountpoint=str(directory), fstype=file_system, opts=options),
        SimpleNamespace(mountpoint=directory.anchor, fstype="ext4", opts="rw"),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)


@pytest.mark.parametrize(
    ("file_system", "options", "expected"),
    [
        ("xfs", "rw", True),
        ("NTFS", "rw,fixed", True),
        ("NTFS", "rw,remote", False),
        *((name, "rw", False) for name in ("nfs4", "cifs", "fuse.sshfs", "lustre", "9p")),
    ],
)
def test_supports_wal_only_on_local_file_systems(
    tmp_path, monkeypatch, file_system, options, expected
):
    mount_file_system(monkeypatch, tmp_path / "mount", file_system, options)
    assert supports_wal(tmp_path / "mount" / "project" / "mlflow.db") == expected
    assert supports_wal(tmp_path / "mount 2" / "mlflow.db")


@pytest.mark.parametrize("is_new", [True, False])
def test_store_on_network_file_system_uses_no_wal(database, tmp_path, monkeypatch, is_new):
    assert execute_pragma(database, "journal_mode=WAL") == "wal"
    path = tmp_path / "new.db" if is_new else database
    mount_file_system(monkeypatch, tmp_path, "nfs4")
    with open_store(path) as store:
        assert store.open_experiment("houses")[0].name == "houses"
    assert execute_pragma(path, "journal_mode") == "delete"


def test_store_refuses_optuna_database_and_leaves_it_unchanged(tmp_path):
    path = tmp_path / "studies" / "optuna.db"
    path.parent.mkdir()
    optuna.storages.RDBStorage(f"sqlite:///{path}").engine.dispose()
    content = path.read_bytes()
    with pytest.raises(UserError, match="belongs to Optuna"):
        open_store(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: content}


def test_store_fails_on_corrupt_database_without_retries(tmp_path, monkeypatch):
    (tmp_path / "mlflow.db").write_text("not a database " * 100)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("waited for a retry"))
    with pytest.raises(Exception, match="file is not a database"):
        open_store(tmp_path / "mlflow.db")
