"""The three names of an experiment: its problem, its model and its hyperparameter set."""

import importlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from t2t_sbd.errors import UserError, unknown_name

Entry = TypeVar("Entry", bound=Callable[..., Any])


class Registry:
    """Classes or functions by name. The built-in ones are imported at the first look-up."""

    def __init__(self, kind: str, package: str) -> None:
        self._kind = kind
        self._package = package
        self._entries: dict[str, Any] = {}

    def register(self, entry: Entry) -> Entry:
        """A decorator: registers `entry` under its name in snake case."""
        name = registered_name(entry)
        if name in self._entries:
            raise UserError(f"Two {self._kind}s are named {name!r}. Rename yours.")
        self._entries[name] = entry
        return entry

    def names(self) -> list[str]:
        package = importlib.import_module(self._package)
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        return sorted(self._entries)

    def __getitem__(self, name: str) -> Any:
        if name not in self.names():
            raise unknown_name(self._kind, name, self._entries)
        return self._entries[name]


problems = Registry("problem", "t2t_sbd.problems")
models = Registry("model", "t2t_sbd.models")
hparams_sets = Registry("hparams set", "t2t_sbd.hparams")

register_problem = problems.register
register_model = models.register
register_hparams = hparams_sets.register


def registered_name(entry: Callable[..., Any]) -> str:
    """TranslateEndeWmt14 is translate_ende_wmt14, by tensor2tensor's rule."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z0-9])", "_", entry.__name__).lower()


def import_user_directory(folder: Path) -> None:
    """Imports a package for its registrations, as --t2t_usr_dir asks."""
    init = folder.resolve() / "__init__.py"
    if not init.is_file():
        raise UserError(f"{folder} has no __init__.py. Add one that imports your modules.")
    # A name of our own, so that a folder called "data" or "json" shadows nothing.
    name = "t2t_usr_" + re.sub(r"\W", "_", str(init.parent))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, init)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
