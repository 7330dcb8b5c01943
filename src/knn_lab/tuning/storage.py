"""Stores finished trials in an Optuna journal, or in memory."""

import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from knn_lab.config.parameters import Params
from knn_lab.utils.progress import Progress

logger = logging.getLogger(__name__)

JOURNAL_FILE = "journal.log"
_verbosity_lock = threading.Lock()


class StoredStudy:
    """A persistent Optuna study. Each trial carries a JSON record, from which a run resumes it."""

    def __init__(self, study: optuna.Study) -> None:
        self._study = study
        attributes = (trial.user_attrs for trial in study.get_trials(deepcopy=False))
        # A trial that was added in optuna-dashboard has no record.
        self.records: list[dict[str, Any]] = [a["record"] for a in attributes if "record" in a]

    def add_trial(
        self,
        record: dict[str, Any],
        params: Params,
        choices: dict[str, list[Any]],
        value: float | None,
        state: TrialState = TrialState.COMPLETE,
    ) -> None:
        """Append a finished trial in one write. `choices` span the axes of optuna-dashboard."""
        distributions: dict[str, BaseDistribution] = {}
        for name in params:
            values = list(dict.fromkeys([*choices[name], params[name]]))
            if str in map(type, values):
                distributions[name] = CategoricalDistribution(values)
            else:
                distributions[name] = FloatDistribution(min(values), max(values))
        trial = optuna.trial.create_trial(
            state=state,
            value=value,
            params=params,
            distributions=distributions,
            user_attrs={"record": record},
        )
        self._study.add_trial(trial)
        self.records.append(record)


@dataclass(frozen=True)
class TrialStorage:
    """The studies of one key, and the directory for other resume state. Default: in memory."""

    directory: Path | None = None
    backend: BaseStorage = field(default_factory=InMemoryStorage)
    prefix: str = ""

    def open_study(self, name: str, *, maximize: bool) -> StoredStudy:
        """Load the study, or create it."""
        return StoredStudy(create_study(self.prefix + name, self.backend, maximize=maximize))

    def get_substorage(self, name: str) -> TrialStorage:
        """Return a separate namespace in the same journal, for a nested search."""
        directory = self.directory and self.directory / name
        return replace(self, directory=directory, prefix=f"{self.prefix}{name}/")


def create_study(name: str, backend: BaseStorage | None, *, maximize: bool) -> optuna.Study:
    """Load or create an Optuna study, without Optuna's log line on the user's terminal."""
    with _verbosity_lock:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            return optuna.create_study(
                storage=backend,
                study_name=name,
                direction="maximize" if maximize else "minimize",
                load_if_exists=True,
            )
        finally:
            optuna.logging.set_verbosity(verbosity)


@contextmanager
def lock_study(directory: Path, progress: Progress) -> Iterator[TrialStorage]:
    """Open the journal in `directory`, waiting until no other run holds it.

    The operating system releases the lock of a killed process.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lock, owner_file = FileLock(directory / "lock"), directory / "pid"
    try:
        lock.acquire(timeout=0)
    except Timeout:
        owner = owner_file.read_text() if owner_file.exists() else "?"
        progress.show_notice(f"Process {owner} is running the same study. Waiting for it to end.")
        lock.acquire()
    try:
        owner_file.write_text(str(os.getpid()))
        journal = directory / JOURNAL_FILE
        _repair_journal(journal)
        backend = JournalFileBackend(str(journal), JournalFileOpenLock(str(journal)))
        yield TrialStorage(directory, JournalStorage(backend))
    finally:
        lock.release()


def _repair_journal(journal: Path) -> None:
    """Remove what a killed run leaves: Optuna's lock file, and a truncated line."""
    journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)
    with suppress(FileNotFoundError), journal.open("r+b") as file:
        valid_size = 0
        for line in file:
            try:
                json.loads(line if line.endswith(b"\n") else b"")
            except ValueError:
                logger.info("Truncating %s at the invalid line at byte %d.", journal, valid_size)
                file.truncate(valid_size)
                return
            valid_size += len(line)
