"""What all commands share: setting up the process, and errors without a traceback."""

import contextlib
import errno
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeVar

from t2t_sbd import __version__
from t2t_sbd.cli import flags
from t2t_sbd.errors import UserError
from t2t_sbd.logs import log, show_log
from t2t_sbd.runtime import start_tensorflow
from t2t_sbd.settings import Options

Given = TypeVar("Given", bound=Options)


def execute(
    description: str | None,
    options: type[Given],
    run: Callable[[Given], int | None],
    arguments: Sequence[str] | None,
) -> int:
    """Run a command with the flags that `options` declares, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    _fill_closed_streams()
    show_log()
    try:
        with _exiting_on_sigterm():
            status = 0
            if {"-h", "--help"} & set(arguments):
                print(description, flags.describe(options), sep="\n")
            elif "--version" in arguments:
                print(f"t2t-sbd {__version__}")
            else:
                status = run(flags.parse(options, arguments)) or 0
            sys.stdout.flush()
            return status
    except UserError as error:
        log.error("Error: %s", error)
    except OSError as error:
        return _report(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        return stop.code
    return 1


def start(gpu: Literal["none", "shared", "whole"] = "shared") -> None:
    """Start TensorFlow for a command, once its flags are known to be sound.

    Only the trainer takes a GPU's whole memory, so that the others can run beside it.
    """
    if gpu == "none":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if gpu == "whole":
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "false")
    if "tensorflow" not in sys.modules:
        gc.disable()  # The import makes many objects that all stay, and need never be scanned.
        start_tensorflow()
        gc.freeze()
        gc.enable()


def _report(error: OSError) -> int:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if error.errno == errno.EPIPE:  # The reader, such as `head`, has had enough.
        return 128 + signal.SIGPIPE
    if error.errno == errno.EBADF:
        log.error("Error: Standard input or output is closed. Redirect it to a file or a pipe.")
    elif error.filename:
        log.error("Error: %s: %s.", error.filename, error.strerror)
    else:
        log.error("Error: %s.", error.strerror or error)
    return 1


def _fill_closed_streams() -> None:
    """Occupy a closed standard stream's number, which the next file opened would otherwise get.

    Input and output are opened the wrong way round, so that using them is an error.
    """
    for name, mode, access in [
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ]:
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, errors="replace"))


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does, so that half-written files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
