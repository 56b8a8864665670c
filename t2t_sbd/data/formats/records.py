"""Records with named fields, flat or in Hugging Face's form: {"translation": {"en": ...}}."""

from collections.abc import Sequence
from pathlib import Path

from t2t_sbd.data.formats.selection import Selection, no_direction

NESTED = "translation"
"""The field that holds a text for each language."""

Field = tuple[str, ...]
"""The keys that lead to a text."""

REMEDY = "Name the fields of the source and the target, as in --columns=question,answer."


def choose_fields(
    path: Path, selection: Selection, flat: Sequence[str], nested: Sequence[str], ordered: bool
) -> list[Field] | None:
    """Return the fields of a record's source and of its target, if it has both.

    `flat` are its own fields, and `nested` those under "translation". The order of those means
    nothing, and that of the flat ones only if they are `ordered`.
    """
    fields: list[Field] = [*((name,) for name in flat), *((NESTED, name) for name in nested)]
    names = [field[-1] for field in fields]
    found = selection.by_number(len(names))
    found = found or selection.by_name(path, names, ordered and not nested)
    if not found and len(nested) > 1 and not selection.columns:
        raise (selection.lacking if selection.languages else no_direction)(path, nested)
    if not found or max(found) >= len(fields):
        return None
    selection.settle([names[index] for index in found])
    return [fields[index] for index in found]
