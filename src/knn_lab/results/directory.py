"""Writing a result directory: its lock, overwrite protection, staging and commit."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from knn_lab.exceptions import UserError
from knn_lab.results.manifest import (
    CONFIG_FILE,
    MODEL_DIRECTORY,
    RESULT_NAMES,
    Manifest,
    read_manifest,
)
from knn_lab.results.record import RECORD_FILE, RunIdentity, RunRecord, encode_record, read_record
from knn_lab.utils.files import hash_file, write_json
from knn_lab.utils.progress import Progress

LOCK_FILE = ".knn-lab.lock"
STAGING_DIRECTORY = ".knn-lab.staging"


class ResultDirectory:
    """A locked result directory, as `open_result_directory` yields it.

    Attributes
    ----------
    path : Path
        The result directory.
    staging : Path
        An empty directory in which to write the result's files. It is inside `path`, so that
        `commit` only renames.
    """

    def __init__(self, path: Path, identity: RunIdentity, *, overwrite: bool) -> None:
        self.path = path
        self.staging = path / STAGING_DIRECTORY
        self._identity = identity
        self._overwrite = overwrite

    def commit(self, record: RunRecord) -> RunRecord:
        """Replace the previous result with the staged files, run.json and manifest.json.

        The previous files are all deleted before the first new one is moved in, under a manifest
        without checksums. A kill therefore never leaves files of two runs, and leaves a directory
        that readers refuse and the next run may reuse.

        Returns
        -------
        RunRecord
            `record`, with its `files`.
        """
        staged = (path for path in self.staging.rglob("*") if path.is_file())
        names = [*sorted(path.relative_to(self.staging).as_posix() for path in staged), RECORD_FILE]
        record = replace(record, files=names)
        write_json(self.staging / RECORD_FILE, encode_record(record))
        manifest = Manifest(
            {name: hash_file(self.staging / name) for name in names}, self._get_dataset_path()
        )

        previous = self._read_replaceable_manifest()
        for name, checksum in manifest.checksums.items():
            path = self.path / name
            if path.is_dir():
                raise UserError(f"Cannot write {path}: it is a directory. Move it.")
            if name not in previous.checksums and path.exists() and hash_file(path) != checksum:
                self._refuse(f"{path} was not written by knn-lab")
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)

        affected = dict.fromkeys([RECORD_FILE, *previous.checksums, *names])
        Manifest(affected).write(self.path)
        for name in affected:
            (self.path / name).unlink(missing_ok=True)
        for name in names:
            (self.staging / name).replace(self.path / name)
        manifest.write(self.path)
        _remove_empty_directories(
            self.path / parent for name in previous.checksums for parent in Path(name).parents
        )
        return record

    def check_replaceable(self) -> None:
        """Raise `UserError` now for what `commit` would refuse after the search."""
        listed = {Path(name).parts[0] for name in self._read_replaceable_manifest().checksums}
        for path in (self.path / name for name in RESULT_NAMES if name not in listed):
            if path.is_file() or any(entry.is_file() for entry in path.rglob("*")):
                self._refuse(f"{path} was not written by knn-lab")

    def _read_replaceable_manifest(self) -> Manifest:
        """Return the manifest of the previous result, if this run may delete that result."""
        try:
            manifest = read_manifest(self.path)
            # DVC deletes a stage's model before it runs the stage, which leaves nothing to protect.
            has_result = {RECORD_FILE, MODEL_DIRECTORY} <= {
                Path(name).parts[0] for name in manifest.checksums if (self.path / name).exists()
            }
            previous = read_record(self.path).identity if has_result else None
        except UserError as error:
            self._refuse(f"{self.path} holds a file that this run cannot read: {error}")
            return Manifest()
        if previous and not self._is_same_problem(previous, manifest):
            self._refuse(
                f"{self.path} holds the result of another dataset or target "
                f"({previous.target!r} of {previous.source})"
            )
        # Editing config.yaml and passing it to --config is a way to rerun.
        if modified := set(manifest.list_modified_files(self.path)) - {CONFIG_FILE}:
            self._refuse(f"{self.path / min(modified)} was modified after its run wrote it")
        return manifest

    def _is_same_problem(self, previous: RunIdentity, manifest: Manifest) -> bool:
        """Return whether this run has the target and the dataset, updated or not, of `previous`."""
        current = self._identity
        if previous.target.casefold() != current.target.casefold():
            return False
        if previous.data_hash == current.data_hash:
            return True
        old_columns, new_columns = (
            {name.casefold() for name in identity.columns} for identity in (previous, current)
        )
        dataset_path = self._get_dataset_path()
        if dataset_path is None:  # a DataFrame or a built-in table has only names to compare
            is_nested = old_columns <= new_columns or new_columns <= old_columns
            return is_nested and (previous.name, previous.source) == (current.name, current.source)
        is_same_file = manifest.dataset_path == dataset_path
        # `source` as typed identifies the file if it is absolute, and is all that 0.1.0 recorded.
        if manifest.dataset_path is None or Path(previous.source).is_absolute():
            is_same_file |= Path(previous.source).resolve() == Path(current.source).resolve()
        return is_same_file and not old_columns.isdisjoint(new_columns)

    def _get_dataset_path(self) -> str | None:
        if not self._identity.config["dataset"]["path"]:
            return None
        # The file itself may be a link to its current version, so only its directory is resolved.
        source = Path(self._identity.source).expanduser()
        source = source.parent.resolve() / source.name
        with suppress(ValueError):  # on another drive
            source = source.relative_to(self.path.resolve(), walk_up=True)
        return source.as_posix()

    def _refuse(self, reason: str) -> None:
        if not self._overwrite:
            raise UserError(
                f"{reason.rstrip('.')}. Choose another output_dir, or set overwrite=true to "
                "replace it."
            )


@contextmanager
def open_result_directory(
    path: Path, identity: RunIdentity, *, overwrite: bool = False, progress: Progress | None = None
) -> Iterator[ResultDirectory]:
    """Lock a result directory for one run, and check that the run may write there.

    The directory is unchanged, or not created, unless the block calls `commit`.

    Parameters
    ----------
    path : Path
        The result directory.
    identity : RunIdentity
        The run, whose dataset and target are compared with those of a previous result.
    overwrite : bool, default=False
        Replace another dataset's result, modified files, and other files of a result's names.
    progress : Progress, optional
        Notified if another run holds the lock, which this one then waits for.

    Yields
    ------
    ResultDirectory
    """
    if any(ancestor.exists() and not ancestor.is_dir() for ancestor in (path, *path.parents)):
        raise UserError(f"output_dir must be a directory, and {path} is or lies in a file.")
    created = [] if path.exists() else [path]
    lock = FileLock(path / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        (progress or Progress()).show_notice(f"Another run is writing {path}. Waiting for it.")
        lock.acquire()
    directory = ResultDirectory(path, identity, overwrite=overwrite)
    try:
        directory.check_replaceable()
        shutil.rmtree(directory.staging, ignore_errors=True)  # of a killed run
        directory.staging.mkdir()
        yield directory
    finally:
        shutil.rmtree(directory.staging, ignore_errors=True)
        if os.name == "posix":  # filelock detects a lock on an unlinked file, and retries
            (path / LOCK_FILE).unlink(missing_ok=True)
        lock.release()
        _remove_empty_directories(created)


def _remove_empty_directories(paths: Iterable[Path]) -> None:
    for path in sorted(set(paths), reverse=True):  # children first
        with suppress(OSError):
            path.rmdir()
