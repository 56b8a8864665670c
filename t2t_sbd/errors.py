"""The error that users see, and help in wording it."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A fault in the input, the settings or the environment; the message names the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, with the nearest valid one."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return UserError(f"Unknown {kind} {name!r}. The nearest valid name is {nearest[0]!r}.")
