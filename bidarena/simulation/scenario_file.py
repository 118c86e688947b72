"""Reads a scenario from a TOML file."""

import dataclasses
from pathlib import Path
from typing import Any

from bidarena.errors import BidarenaError
from bidarena.market.page_rules import PageRules
from bidarena.market.presets import SCENARIOS
from bidarena.market.scenario import Scenario
from bidarena.market.traffic_models import TRAFFIC_MODELS
from bidarena.simulation.user_modules import load_user_object
from bidarena.specs import SpecKind, parse_spec
from bidarena.utils.toml import normalize_keys, read_toml
from bidarena.utils.validation import check_choice

FORMAT_VERSION = 1
_KEYS = ("format_version", "base", *(field.name for field in dataclasses.fields(Scenario)))
_PAGE_KEYS = tuple(field.name for field in dataclasses.fields(PageRules))


def read_scenario(path: Path) -> Scenario:
    """Read the scenario in the TOML file `path`, whose settings override those of its `base`.

    Raises:
        BidarenaError: If the file is unreadable or invalid. The message names the file.
    """
    return read_toml(path, "page", FORMAT_VERSION, lambda settings: _build_scenario(settings, path))


def _build_scenario(settings: dict[str, Any], path: Path) -> Scenario:
    for key, value in settings.items():
        if check_choice("key", key, _KEYS) in ("base", "campaigns") and isinstance(value, str):
            settings[key] = value.lower()
    base = SCENARIOS[check_choice("base", settings.pop("base", "sparse"), SCENARIOS)].load_target()
    if "campaigns" in settings:  # The file's campaign table replaces these settings of the base.
        base = {key: base[key] for key in base.keys() - {"budgets", "target_cpas", "base_value"}}
    inherited_keys, seat_count = base.keys() - settings, settings.get("advertisers")
    list_keys = [key for key in ("budgets", "target_cpas", "categories") if key in inherited_keys]
    if list_keys and seat_count not in (None, len(base[list_keys[0]])):
        raise BidarenaError(
            f"`advertisers` must be {len(base[list_keys[0]])} for this `base`, got {seat_count!r}. "
            f"To change it, also set {', '.join(list_keys)}."
        )
    if isinstance(settings.get("page"), dict):
        rules = normalize_keys(settings["page"], "page")
        for key in rules:
            check_choice("key in [page]:", key, _PAGE_KEYS)
        settings["page"] = dataclasses.replace(base.get("page", PageRules()), **rules)
    if "traffic" in settings:
        try:
            spec = parse_spec(str(settings["traffic"]), TRAFFIC_MODELS)
        except BidarenaError as error:
            raise BidarenaError(f'{error} Specify a custom one as "file.py:function".') from error
        if spec.kind is SpecKind.PYTHON_FILE:
            target = load_user_object(path.parent / spec.location, spec.attribute)
            settings["traffic"] = spec.instantiate(target) if spec.argument_text else target
    return Scenario(**{"name": path.stem, **base, **settings})
