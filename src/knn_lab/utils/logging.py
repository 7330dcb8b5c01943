"""The log file of a run."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import override

PACKAGE_LOGGER = logging.getLogger("knn_lab")
WARNINGS_LOGGER = logging.getLogger("py.warnings")  # receives them under logging.captureWarnings


class _RedactingFormatter(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._redact = redact

    @override
    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))


@contextmanager
def log_to_file(path: Path, redact: Callable[[str], str]) -> Iterator[None]:
    """Append the package's log records, and an exception that ends the block, to `path`.

    Parameters
    ----------
    path : Path
        The log file. Its directory is created.
    redact : callable
        Removes secrets from a formatted record, traceback included.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        handler = stack.enter_context(
            closing(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace"))
        )
        handler.setFormatter(_RedactingFormatter(redact))
        for logger in (PACKAGE_LOGGER, WARNINGS_LOGGER):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        if PACKAGE_LOGGER.level == logging.NOTSET:
            PACKAGE_LOGGER.setLevel(logging.INFO)
            stack.callback(PACKAGE_LOGGER.setLevel, logging.NOTSET)
        try:
            yield
        except Exception as error:
            # Sent to the file alone: the caller reports the exception, and other handlers do
            # not redact.
            exception = (type(error), error, error.__traceback__)
            fields = {"name": __name__, "levelname": "ERROR", "msg": "The run failed."}
            handler.emit(logging.makeLogRecord(fields | {"exc_info": exception}))
            raise
