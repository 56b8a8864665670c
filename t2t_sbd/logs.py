"""Showing the package's log on standard error."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger("t2t_sbd")


class _StderrHandler(logging.Handler):
    """Writes above a progress bar, if there is one."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


def show_log() -> None:
    """Write progress to standard error, unless the caller has given the logger a handler."""
    if not log.handlers:
        log.addHandler(_StderrHandler())
        log.setLevel(log.level or logging.INFO)
        log.propagate = False
