"""The registry of training recipes, and the lookup of trainable methods."""

from typing import Any

from bidarena.agents import AGENTS
from bidarena.learning.entry import LearnedEntry
from bidarena.mechanisms import MECHANISMS
from bidarena.registry import Entry, Registry
from bidarena.training.recipe import Recipe
from bidarena.utils.validation import check_choice

RECIPES: Registry[Entry[type[Recipe]]] = Registry(
    "training recipe",
    [
        Entry("offline", "bidarena.training.recipes.offline:OfflineRecipe"),
        Entry("rollouts", "bidarena.training.recipes.online:RolloutRecipe"),
        Entry("oracle", "bidarena.training.recipes.online:OracleRecipe"),
        Entry("sb3", "bidarena.training.recipes.online:SB3Recipe"),
        Entry("surrogate", "bidarena.training.recipes.apex:SurrogateRecipe"),
        Entry("page-clicks", "bidarena.training.recipes.page_mechanism:PageClickRecipe"),
    ],
)


def list_trainable_entries() -> dict[str, LearnedEntry]:
    """Return the learned agents and mechanisms by name."""
    return AGENTS.filter_entries(LearnedEntry) | MECHANISMS.filter_entries(LearnedEntry)


def get_trainable_entry(name: str) -> LearnedEntry:
    """Return the learned agent or mechanism called `name`, or raise a `BidarenaError`."""
    entries = list_trainable_entries()
    return entries[check_choice("learned agent or mechanism", name, entries)]


def load_recipe(entry: LearnedEntry) -> Recipe:
    """Instantiate the recipe that `entry` names."""
    return RECIPES.get_entry(entry.recipe).load_target()()


def get_default_settings(entry: LearnedEntry, preset: str, options: dict[str, Any]) -> Any:
    """Return the hyperparameters of `preset`, as the recipe adapts them to `options`."""
    settings = entry.load_target().settings_type.from_preset(preset)
    return load_recipe(entry).adjust_defaults(settings, options)
