"""Frozen dataclasses of settings, each declared once.

Flags, keywords, checks, saved JSON and the reference pages all come from the declaration.
"""

import dataclasses
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from t2t_sbd.errors import UserError, unknown_name
from t2t_sbd.paths import local_path

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_KINDS: dict[type, tuple[str, Any]] = {
    bool: ("True or False", bool),
    int: ("a whole number", numbers.Integral),
    float: ("a number", numbers.Real),
    str: ("text", str),
    Path: ("a path", str | os.PathLike),
}
"""For each type, what a message calls it and which values stand for one."""


def setting(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    below: float | None = None,
    choices: tuple[str, ...] = (),
    required: bool = False,
    architecture: bool = False,
    training_only: bool = False,
    inherited: bool = True,
    remembered: bool = False,
) -> Any:
    """Declare a field of a `Settings` class.

    Its annotation is bool, int, float, str or Path; one of those or None; or a tuple of one of
    those, which makes a flag repeat.

    Args:
        least: the smallest value allowed.
        below: a value that it must stay under.
        required: whether None is refused.
        architecture: whether it decides what the weights mean, so that a run cannot change it.
        training_only: whether those weights are all in parts that translation does not read.
        inherited: whether a run that starts from another takes that one's value.
        remembered: whether a run stores this option for later commands.
    """
    rules = Setting(
        help, least, below, choices, required, architecture, training_only, inherited, remembered
    )
    return dataclasses.field(default=default, metadata={Setting: rules})


class Setting(NamedTuple):
    """One declaration: the arguments of `setting`, and what its field adds."""

    help: str
    least: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    required: bool = False
    architecture: bool = False
    training_only: bool = False
    inherited: bool = True
    remembered: bool = False
    label: str = ""
    """Its name in a message."""
    default: Any = None
    kind: type = str
    repeats: bool = False

    def parse(self, text: str) -> Any:
        """Return the value that a text on the command line stands for."""
        try:
            if self.kind is bool:
                return _BOOLEANS[text.lower()]
            return text if self.kind is Path else self.kind(text)
        except (KeyError, ValueError):
            raise self._wrong_type(text) from None

    def check(self, value: Any) -> Any:
        """Return the value as this setting's own type, or refuse it."""
        if self.required and value in (None, ()):
            raise UserError(f"{self.label} is required. {self.help}")
        if self.repeats:
            values = value if isinstance(value, list | tuple) else [] if value is None else [value]
            return tuple(map(self._check_one, values))
        return None if value is None and self.default is None else self._check_one(value)

    def _check_one(self, value: Any) -> Any:
        right_type = isinstance(value, _KINDS[self.kind][1])
        if not right_type or isinstance(value, bool) != (self.kind is bool):
            raise self._wrong_type(value)
        value = local_path(value) if self.kind is Path else self.kind(value)
        if self.kind is float and not math.isfinite(value):
            raise self._wrong_type(value)
        if self.least is not None and value < self.least:
            raise UserError(f"{self.label} must be at least {self.least}, not {value}.")
        if self.below is not None and value >= self.below:
            raise UserError(f"{self.label} must be below {self.below}, not {value}.")
        if self.choices and value not in self.choices:
            raise unknown_name(self.label, value, self.choices)
        return value

    def _wrong_type(self, value: Any) -> UserError:
        return UserError(f"{self.label} must be {_KINDS[self.kind][0]}, not {value!r:.80}.")

    @property
    def description(self) -> str:
        """The help, followed by the choices."""
        choices = ", ".join(f"`{choice}`" for choice in self.choices)
        return self.help + (f" One of {choices}." if choices else "")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of every group of settings. An instance is always valid."""

    KIND: ClassVar[str] = "option"
    """What an error message calls one of these settings."""
    PREFIX: ClassVar[str] = ""
    """What a message puts before a name: two dashes, for flags."""
    REMEDIES: ClassVar[Mapping[str, str]] = {}
    """For other toolkits' names that do not exist here, what to do instead."""

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            object.__setattr__(self, name, declared.check(getattr(self, name)))

    @classmethod
    @functools.cache
    def declared(cls) -> dict[str, Setting]:
        """Return every setting by name, in the order of declaration."""
        hints, found = typing.get_type_hints(cls), {}
        for field in dataclasses.fields(cls):
            hint = hints[field.name]
            wrapper = typing.get_origin(hint)
            kind = typing.get_args(hint)[0] if wrapper else hint
            if kind not in _KINDS or wrapper not in (None, tuple, types.UnionType, typing.Union):
                raise TypeError(f"{cls.__name__}.{field.name} has a type that no setting may have.")
            found[field.name] = field.metadata.get(Setting, Setting(""))._replace(
                label=cls.PREFIX + field.name,
                default=field.default,
                kind=kind,
                repeats=wrapper is tuple,
            )
        return found

    @classmethod
    def lookup(cls, name: str) -> Setting:
        """Return one declaration, or refuse the name."""
        if name not in cls.declared():
            raise cls.unknown(name)
        return cls.declared()[name]

    @classmethod
    def unknown(cls, name: str) -> UserError:
        """Return the error for a name that is not declared."""
        if name in cls.REMEDIES:
            return UserError(f"There is no {cls.KIND} {cls.PREFIX}{name}: {cls.REMEDIES[name]}.")
        labels = [declared.label for declared in cls.declared().values()]
        where = "--help lists them." if cls.PREFIX else "docs/hparams.md lists them."
        return unknown_name(cls.KIND, cls.PREFIX + name, labels, where)

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Make an instance from a user's keywords, which may be misspelt."""
        for name in values:
            cls.lookup(name)
        return cls(**values)

    @classmethod
    def parse(cls, texts: Mapping[str, str]) -> dict[str, Any]:
        """Turn texts by name into typed values, for `of` or `replace`."""
        return {name: cls.lookup(name).parse(text) for name, text in texts.items()}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some values changed."""
        return self.of(**self.values() | changes)

    def values(self) -> dict[str, Any]:
        """Return every value by name, in a form that JSON can hold and that `of` takes."""
        return {name: _plain(getattr(self, name)) for name in self.declared()}

    def remembered(self) -> dict[str, Any]:
        """Return the values that a run stores for later commands."""
        return {name: v for name, v in self.values().items() if self.declared()[name].remembered}

    @classmethod
    def reference_table(cls, without: Iterable[str] = ()) -> str:
        """Return the Markdown table of these settings, as it stands in the docs."""
        rows = ["| name | default | meaning |", "|---|---|---|"]
        for name, declared in cls.declared().items():
            if name not in without:
                default = "" if declared.default in (None, ()) else f"`{declared.default}`"
                rows.append(f"| `{declared.label}` | {default} | {declared.description} |")
        return "\n".join(rows)


@dataclasses.dataclass(frozen=True)
class Options(Settings):
    """A command's flags, which are also the keywords of its Python function."""

    KIND: ClassVar[str] = "flag"
    PREFIX: ClassVar[str] = "--"


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def split_items(texts: Iterable[str]) -> list[str]:
    """Return the comma-separated items of a flag that may be repeated."""
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def split_assignments(texts: Iterable[str]) -> dict[str, str]:
    """Return the texts by name in items such as "beam_size=4,alpha=0.6"."""
    found = {}
    for item in split_items(texts):
        name, equals, text = item.partition("=")
        if not equals:
            raise UserError(f"Expected name=value, not {item!r}.")
        found[name.strip()] = text.strip()
    return found
