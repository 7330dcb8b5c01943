"""The embedded SQLite store: its atomic creation and its journal mode."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import sqlalchemy
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

# The write-ahead log (WAL) is ten times as fast with several writers. It needs shared memory,
# which a network file system cannot provide.
LOCAL_FILE_SYSTEMS = frozenset(
    {"apfs", "btrfs", "ext3", "ext4", "f2fs", "hfs", "ntfs", "overlay", "tmpfs", "xfs", "zfs"}
)
WAL_FORMAT_OFFSET, WAL_FORMAT_VERSION = 18, b"\x02"  # in the database header


def create_database(path: Path, artifact_root: Path) -> None:
    """Create MLflow's tables in memory and move them to `path`, so that a kill leaves no part."""
    temporary = artifact_root / "knn-lab.part"
    for stale in (temporary, *(Path(f"{path}-{suffix}") for suffix in ("wal", "shm", "journal"))):
        stale.unlink(missing_ok=True)
    in_memory = SqlAlchemyStore("sqlite:///:memory:", artifact_root.as_uri())
    with closing(sqlite3.connect(temporary)) as database:
        in_memory.engine.raw_connection().backup(database)
        if supports_wal(path):
            database.execute("PRAGMA journal_mode=WAL")
    temporary.replace(path)


def disable_unsupported_wal(path: Path) -> None:
    """Switch a database in WAL mode to a rollback journal if it is on a network file system."""
    if supports_wal(path):
        return
    with path.open("rb") as file:
        file.seek(WAL_FORMAT_OFFSET)
        if file.read(1) != WAL_FORMAT_VERSION:
            return
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA locking_mode=EXCLUSIVE")  # reads the WAL without shared memory
        database.execute("PRAGMA journal_mode=DELETE")


def supports_wal(path: Path) -> bool:
    """Return whether `path` is on a file system that is known to be local."""
    resolved = path.resolve()
    partitions = {Path(entry.mountpoint): entry for entry in psutil.disk_partitions(all=True)}
    partition = next(filter(None, map(partitions.get, (resolved, *resolved.parents))), None)
    return (
        partition is not None
        and partition.fstype.lower() in LOCAL_FILE_SYSTEMS
        and "remote" not in partition.opts.split(",")  # a mapped drive on Windows
    )


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def _skip_fsync_under_wal(connection: object, _: object) -> None:
    """A power failure can then lose the last trials, which the study still has, but no more."""
    if isinstance(connection, sqlite3.Connection):
        (journal_mode,) = connection.execute("PRAGMA journal_mode").fetchone()
        if journal_mode == "wal":
            connection.execute("PRAGMA synchronous=NORMAL")
