"""What all commands share: flags, help, logging, and errors without a traceback."""

import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from tqdm import tqdm

from t2t_sbd.errors import UserError, unknown_name

log = logging.getLogger("t2t_sbd")


class Flags:
    """A command's own absl flags: declared through the methods, then read as attributes."""

    def __init__(self) -> None:
        self.values = flags.FlagValues()
        self.values.set_gnu_getopt()

    def __getattr__(self, name: str) -> Any:
        return self.values[name].value

    def add(self, kind: str, name: str, default: Any, help: str, **options: Any) -> None:
        """`kind` is what follows DEFINE_ in absl's name for it."""
        getattr(flags, f"DEFINE_{kind}")(
            name, default, help=help, flag_values=self.values, **options
        )

    def add_path(self, name: str, help: str, required: bool = False) -> None:
        serializer: Any = flags.ArgumentSerializer()
        flags.DEFINE(_PathParser(), name, None, help, self.values, serializer, required=required)


class _PathParser(flags.ArgumentParser):
    def parse(self, argument: Any) -> Any:
        if not str(argument):
            raise ValueError("the path is empty")
        if "://" in str(argument):
            raise ValueError("only local paths work; mount or copy the folder")
        return Path(argument).expanduser()


class _StderrHandler(logging.Handler):
    """Writes above a progress bar, if there is one."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


_HANDLER = _StderrHandler()


def execute(
    description: str | None,
    define: Callable[[Flags], None],
    run: Callable[[Flags], int | None],
    arguments: Sequence[str] | None,
    left_out: Mapping[str, str] | None = None,
) -> int:
    """Runs a command and returns its exit status.

    `left_out` says, for flags of tensor2tensor that this command lacks, what to do instead.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    log.propagate = False
    options = Flags()
    define(options)
    if {"-h", "--help"} & set(arguments):
        print(description, _describe(options), sep="\n")
        return 0
    try:
        _parse(options, arguments, left_out or {})
        return run(options) or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, flags.Error) as error:
        log.error("Error: %s", error)
    except OSError as error:
        log.error("Error: %s", f"{error.filename}: {error.strerror}." if error.filename else error)
    except KeyboardInterrupt:
        return 130
    return 1


def _parse(options: Flags, arguments: Sequence[str], left_out: Mapping[str, str]) -> None:
    try:
        _, *rest = options.values(["", *arguments])
    except flags.UnrecognizedFlagError as error:
        if error.flagname in left_out:
            raise UserError(
                f"There is no --{error.flagname}: {left_out[error.flagname]}."
            ) from None
        known = [f"--{name}" for name in options.values]
        raise unknown_name("flag", f"--{error.flagname}", known) from None
    if rest:
        raise UserError(f"Unexpected argument {rest[0]!r}. Write flags as --name=value.")


def _describe(options: Flags) -> str:
    lines = []
    for name in options.values:
        flag = options.values[name]
        help = flag.help.split(";\n")[0]
        default = f" Default: {flag.default}." if flag.default not in (None, [], False) else ""
        lines += [f"  --{name}", flags.text_wrap(help + default, 96, " " * 6)]
    return "\n".join(lines)
