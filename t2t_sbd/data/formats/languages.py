"""Languages as files name them: en, EN-us, en_US, eng, eng_Latn or English."""

import functools
import re

_CODE = re.compile(r"[a-z]{2,3}(-[a-z]{4})?(-[a-z]{2}|-\d{3})?")


@functools.lru_cache(maxsize=1024)
def language_code(name: str) -> str:
    """Return the usual code for a language's code or English name, in lower case."""
    name = name.strip().lower().replace("_", "-")
    language, dash, rest = name.partition("-")
    return _codes().get(name) or _codes().get(language, language) + dash + rest


def names_a_language(name: str) -> bool:
    """Return whether a column's name is that of a language."""
    code = language_code(name) if len(name) < 40 else ""
    return bool(_CODE.fullmatch(code)) and without_region(code) in _codes()


def without_region(code: str) -> str:
    """Return en for en-us."""
    return code.partition("-")[0]


def is_language(code: str, wanted: str) -> bool:
    """Return whether a code will do: en-us is English, and so is en; en-gb is not en-us."""
    return code == wanted or code.startswith(f"{wanted}-") or wanted.startswith(f"{code}-")


@functools.cache
def _codes() -> dict[str, str]:
    """Return, from Unicode's locale data, the usual code under each of a language's names."""
    import babel.core

    names = {k: v for k, v in babel.Locale("en").languages.items() if "_" not in k}
    aliases = babel.core.get_global("language_aliases")
    return (
        {name.lower(): code for code, name in names.items()}
        | {code: code for code in names}
        | {alias: code for alias, code in aliases.items() if code in names and len(alias) == 3}
    )
