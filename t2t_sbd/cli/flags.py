"""From a class of options to a command line's flags and their help."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.settings import Options, Setting, Settings

Given = TypeVar("Given", bound=Options)

_OWNERS = {"decode_hparams": " for t2t-sbd-decoder", "hparams": " for t2t-sbd-trainer"}


def parse(options: type[Given], arguments: Sequence[str]) -> Given:
    """Return the options that a command line gives, in absl's syntax as tensor2tensor's was."""
    values, declared = flags.FlagValues(), options.declared()
    values.set_gnu_getopt()
    for name, each in declared.items():
        kind = "bool" if each.kind is bool else "multi_string"
        getattr(flags, f"DEFINE_{kind}")(name, None, each.help, flag_values=values)
    try:
        _, *rest = values(["", *arguments])
    except flags.UnrecognizedFlagError as error:
        raise _unknown_flag(options, error.flagname) from None
    except flags.Error as error:
        raise UserError(error) from None
    if rest:
        raise UserError(f"Unexpected argument {rest[0]!r}. Write flags as --name=value.")
    given: dict[str, Any] = {}
    for name, each in declared.items():
        if (value := values[name].value) is not None:
            given[name] = value if each.kind is bool else _value(each, value)
    return options.of(**given)


def _value(declared: Setting, texts: Sequence[str]) -> Any:
    """Return a flag's value. A later number or name replaces an earlier, but no file is lost."""
    if declared.repeats:
        return [*map(declared.parse, texts)]
    if declared.kind is Path and len(set(texts)) > 1:
        raise UserError(f"{declared.label} takes one path, not {' and '.join(texts)}.")
    return declared.parse(texts[-1])


def describe(options: type[Options]) -> str:
    """Return the help on every flag."""
    lines = []
    for each in options.declared().values():
        default = f" Default: {each.default}." if each.default else ""
        text = each.description.replace("`", "") + default
        lines += [f"  {each.label}", flags.text_wrap(text, 96, " " * 6)]
    return "\n".join([*lines, "  --version", "      Print the version."])


def _unknown_flag(options: type[Options], name: str) -> UserError:
    """Say where a name belongs that is a setting and no flag; else suggest a flag like it."""
    groups: dict[str, type[Settings]] = {"decode_hparams": DecodeOptions, "hparams": HParams}
    homes = [flag for flag, group in groups.items() if name in {*group.declared(), *group.REMEDIES}]
    if homes and name not in options.REMEDIES:
        flag = next((flag for flag in homes if flag in options.declared()), homes[0])
        if remedy := groups[flag].REMEDIES.get(name):
            return UserError(f"There is no --{name}: in --{flag}, {remedy}.")
        whose = "" if flag in options.declared() else _OWNERS[flag]
        return UserError(f"There is no --{name}. Write --{flag}={name}=VALUE{whose}.")
    return options.unknown(name)
