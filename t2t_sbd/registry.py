"""The three names of an experiment: its problem, its model and its hyperparameter set."""

import dataclasses
import importlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from t2t_sbd.errors import UserError, unknown_name
from t2t_sbd.runtime import start_tensorflow
from t2t_sbd.settings import Options, setting

Entry = TypeVar("Entry", bound=Callable[..., Any])


class Registry:
    """Classes or functions by name. The built-in ones are imported at the first look-up."""

    def __init__(self, kind: str, package: str) -> None:
        self._kind = kind
        self._package = package
        self._entries: dict[str, Any] = {}
        self._imported = False

    def register(self, entry: Entry) -> Entry:
        """Register a class or function under its name in snake case. Use it as a decorator.

        Running the same definition again, as a notebook does, replaces the earlier one.
        """
        name = registered_name(entry)
        if not entry.__module__.startswith("t2t_sbd."):
            self.names()  # A clash with a built-in name is reported here, at its cause.
        if self._entries.get(name, entry).__module__ != entry.__module__:
            raise UserError(f"Two {self._kind}s are named {name!r}. Rename yours.")
        self._entries[name] = entry
        return entry

    def names(self) -> list[str]:
        """Return every registered name."""
        if not self._imported:
            package = importlib.import_module(self._package)
            for module in pkgutil.iter_modules(package.__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._imported = True
        return sorted(self._entries)

    def __getitem__(self, name: str) -> Any:
        if name not in self.names():
            remedy = "--registry_help lists them; one from a plug-in needs --t2t_usr_dir."
            raise unknown_name(self._kind, name, self._entries, remedy)
        return self._entries[name]


problems = Registry("problem", "t2t_sbd.problems")
models = Registry("model", "t2t_sbd.models")
hparams_sets = Registry("hparams set", "t2t_sbd.hparams")

register_problem = problems.register
register_hparams = hparams_sets.register


def register_model(model: Entry) -> Entry:
    """Register a model class here and with Keras, which loads a saved one by its name."""
    import keras

    return keras.saving.register_keras_serializable("t2t_sbd")(models.register(model))


def registered_name(entry: Callable[..., Any]) -> str:
    """Return the name in snake case, as tensor2tensor does: translate_ende_wmt14."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z0-9])", "_", entry.__name__).lower()


@dataclasses.dataclass(frozen=True)
class PlugInOptions(Options):
    """The base of the options of every command that may meet a plug-in."""

    t2t_usr_dir: Path | None = setting(
        None, "A Python package to import, for the problems, models and sets that it registers."
    )

    def import_plug_in(self) -> None:
        """Import the package that --t2t_usr_dir names, if it names one."""
        if self.t2t_usr_dir:
            import_user_directory(self.t2t_usr_dir)


def import_user_directory(folder: Path) -> None:
    """Import a package for its registrations, as --t2t_usr_dir asks."""
    init = folder.resolve() / "__init__.py"
    if not init.is_file():
        raise UserError(f"{folder} has no __init__.py. Add one that imports your modules.")
    # A name of our own, so that a folder called "data" or "json" shadows nothing.
    name = "t2t_usr_" + re.sub(r"\W", "_", str(init.parent))
    if name in sys.modules:
        return
    start_tensorflow()  # The package may import it, without our settings.
    spec = importlib.util.spec_from_file_location(name, init)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
