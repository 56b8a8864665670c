"""The error that users see, and help in wording it."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """A fault in the input, the settings or the environment; the message names the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, with the nearest valid one."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return UserError(f"Unknown {kind} {name!r}. The nearest valid name is {nearest[0]!r}.")


def import_extra(module: str, extra: str) -> Any:
    """Imports an optional dependency, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {error.name}. Install t2t-sbd with the extra [{extra}]."
        ) from None
