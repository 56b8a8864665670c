"""The error that users see, and help in wording it."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """A fault in the input, the settings or the environment; the message names the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str], remedy: str = "") -> UserError:
    """Return the error for a misspelt name, with the valid one that is close to it, if any is."""
    known = list(known)
    longer = [each for each in known if name and each.startswith(name)]
    if nearest := difflib.get_close_matches(name, known, n=1, cutoff=0.7) or longer:
        remedy = f"Did you mean {nearest[0]!r}? {remedy}".strip()
    elif not remedy:
        remedy = f"Choose among {', '.join(known)}."
    return UserError(f"Unknown {kind} {name!r}. {remedy}")


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {error.name}. Install t2t-sbd with the extra [{extra}]."
        ) from None
