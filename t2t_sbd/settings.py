"""Frozen dataclasses of settings: declared once, then parsed, checked and documented from that."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from t2t_sbd.errors import UserError, unknown_name

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


def setting(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    below: float | None = None,
    choices: tuple[str, ...] = (),
    architecture: bool = False,
) -> Any:
    """Declares a field. Its type is the default's. A run cannot change its `architecture`."""
    metadata = {
        "help": help,
        "least": least,
        "below": below,
        "choices": choices,
        "architecture": architecture,
    }
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of every group of settings. An instance is always valid."""

    KIND: ClassVar[str]
    """What an error message calls one of these settings."""
    REMEDIES: ClassVar[Mapping[str, str]] = {}
    """For tensor2tensor's names that do not exist here, what to do instead."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            _check(field, getattr(self, field.name))

    def replace(self, **changes: Any) -> Self:
        """A copy with some values changed."""
        for name in changes:
            self._field(name)
        return dataclasses.replace(self, **changes)

    @classmethod
    def parse(cls, assignments: Iterable[str]) -> dict[str, Any]:
        """Turns texts such as "hidden_size=64" into typed changes for `replace`."""
        changes = {}
        for assignment in assignments:
            name, equals, text = (part.strip() for part in assignment.partition("="))
            if not equals:
                raise UserError(f"Expected name=value, not {assignment!r}.")
            kind: Any = type(cls._field(name).default)
            try:
                changes[name] = _BOOLEANS[text.lower()] if kind is bool else kind(text)
            except (KeyError, ValueError):
                raise UserError(f"{name} must be {_TYPE_NAMES[kind]}, not {text!r}.") from None
        return changes

    @classmethod
    def reference_table(cls) -> str:
        """The Markdown table of these settings, as it stands in the docs."""
        rows = ["| name | default | meaning |", "|---|---|---|"]
        for field in dataclasses.fields(cls):
            choices = ", ".join(f"`{choice}`" for choice in field.metadata["choices"])
            meaning = field.metadata["help"] + (f" One of {choices}." if choices else "")
            rows.append(f"| `{field.name}` | `{field.default}` | {meaning} |")
        return "\n".join(rows)

    @classmethod
    def _field(cls, name: str) -> dataclasses.Field:
        fields = {field.name: field for field in dataclasses.fields(cls)}
        if name in cls.REMEDIES:
            raise UserError(f"There is no {cls.KIND} {name!r} here: {cls.REMEDIES[name]}.")
        if name not in fields:
            raise unknown_name(cls.KIND, name, fields)
        return fields[name]


def split_items(texts: Iterable[str]) -> list[str]:
    """The comma-separated items of a flag that may be repeated."""
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _check(field: dataclasses.Field, value: Any) -> None:
    kind, rules = type(field.default), field.metadata
    right_type = type(value) is kind or (kind is float and type(value) is int)
    if not right_type or (kind is float and not math.isfinite(value)):
        raise UserError(f"{field.name} must be {_TYPE_NAMES[kind]}, not {value!r}.")
    if rules["least"] is not None and value < rules["least"]:
        raise UserError(f"{field.name} must be at least {rules['least']}, not {value}.")
    if rules["below"] is not None and value >= rules["below"]:
        raise UserError(f"{field.name} must be below {rules['below']}, not {value}.")
    if rules["choices"] and value not in rules["choices"]:
        raise unknown_name(field.name, value, rules["choices"])
