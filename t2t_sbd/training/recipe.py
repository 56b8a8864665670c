"""The hyperparameters that a command names: a set, changes to it, or both."""

import dataclasses
import inspect

from t2t_sbd import registry
from t2t_sbd.budget import Budget
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.settings import split_assignments, split_items
from t2t_sbd.training.options import RecipeOptions

DEFAULT_SET = "transformer_auto"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The flags --hparams_set, --hparams and --model, taken apart."""

    set_name: str | None = None
    changes: dict[str, str] = dataclasses.field(default_factory=dict)
    """They stay texts until the model is known, whose class gives them their types."""

    @classmethod
    def of(cls, options: RecipeOptions) -> "Recipe":
        """Read the recipe in a command's options."""
        items = split_items(options.hparams)
        names = {item for item in [options.hparams_set, *items] if item and "=" not in item}
        if len(names) > 1:
            raise UserError(f"Name one hparams set, not {' and '.join(sorted(names))}.")
        changes = split_assignments(item for item in items if "=" in item)
        return cls(
            min(names, default=None), changes | ({"model": options.model} if options.model else {})
        )

    @property
    def is_automatic(self) -> bool:
        """Whether the set chooses its values from a `Budget`."""
        function = registry.hparams_sets[self.set_name or DEFAULT_SET]
        return bool(inspect.signature(function).parameters)

    def set_values(self, budget: Budget = Budget()) -> HParams:
        """Return what the named set, or else the default one, holds in this release."""
        function = registry.hparams_sets[self.set_name or DEFAULT_SET]
        if "model" in self.changes:
            budget = dataclasses.replace(budget, cost=registry.models[self.changes["model"]].cost)
        return (function(budget) if self.is_automatic else function()).replace()

    def resolve(self) -> HParams:
        """Return the named set with the changes."""
        return self.set_values().with_changes(self.changes)
