"""The entry point: it dispatches to a subcommand, and turns exceptions into exit codes."""

import errno
import gc
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from knn_lab.config.tracking import redact_secrets
from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices

SUBCOMMANDS = ("predict", "refit", "compare", "sync", "init")
EXIT_INTERNAL_ERROR = 1
EXIT_USAGE_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
GC_THRESHOLD = 50_000  # imports create many objects and little garbage

_FREE_SPACE = "Free some disk space and repeat the command; earlier results are intact."
_CHECK_PERMISSIONS = "Check its permissions, or work in a directory that you can write to."
_REMEDIES = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EACCES: _CHECK_PERMISSIONS,
    errno.EPERM: _CHECK_PERMISSIONS,
    errno.EROFS: "Work in a directory that you can write to.",
}


def main() -> NoReturn:
    gc.set_threshold(GC_THRESHOLD)
    if not sys.warnoptions:  # warnings go to the run's log file, unless PYTHONWARNINGS is set
        logging.captureWarnings(True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that its encoding lacks
    sys.path.append("")  # users' functions import from the working directory, as under `python -m`
    exit_code = execute(sys.argv[1:])
    if exit_code == EXIT_BROKEN_PIPE:  # the interpreter flushes stdout again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # skips a full collection of the imported modules at exit
    sys.exit(exit_code)


def execute(argv: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    name, arguments = (argv[0], argv[1:]) if argv and argv[0] in SUBCOMMANDS else ("run", argv)
    try:
        if name == "run" and argv and argv[0].isalpha() and argv[0] != "help":
            raise UserError(
                f"There is no command {argv[0]!r}. {suggest_choices(argv[0], SUBCOMMANDS)} "
                "To tune, type settings as key=value, such as experiment=boston."
            )
        try:
            import_module(f"knn_lab.cli.{name}").main(arguments)
        finally:
            sys.stdout.flush()
    except SystemExit as error:  # argparse has printed the reason
        return int(error.code or 0)
    except UserError as error:
        return _report_failure(f"Error: {error}", EXIT_USAGE_ERROR)
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except OSError as error:
        return _report_failure(f"Error: {_describe_os_error(error)}", EXIT_USAGE_ERROR)
    except MemoryError:
        message = "Error: out of memory. Try fewer rows or columns, or n_jobs=1."
        return _report_failure(message, EXIT_USAGE_ERROR)
    except KeyboardInterrupt:
        hint = " The same command resumes where this one stopped." if name == "run" else ""
        return _report_failure(f"Interrupted.{hint}", EXIT_INTERRUPTED)
    except Exception:
        return _report_failure(traceback.format_exc().rstrip(), EXIT_INTERNAL_ERROR)
    return 0


def _describe_os_error(error: OSError) -> str:
    location = f": {error.filename}" if error.filename else ""
    return f"{error.strerror or error}{location}. {_REMEDIES.get(error.errno or 0, '')}".rstrip()


def _report_failure(message: str, exit_code: int) -> int:
    print(redact_secrets(message), file=sys.stderr, flush=True)
    return exit_code
