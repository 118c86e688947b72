"""Titles that name the settings behind a figure."""

import inspect
from collections.abc import Callable
from typing import Any

from bidarena.market.presets import SCENARIOS
from bidarena.market.scenario import Scenario
from bidarena.simulation.loading import load_scenario

_MAX_VALUE_LENGTH = 40


def format_settings(function: Callable[..., Any], scenario: Scenario, **arguments: object) -> str:
    """Name `scenario`, and its fields and the `arguments` of `function` that are not defaults."""
    base = load_scenario(scenario.name) if scenario.name in SCENARIOS else Scenario(scenario.name)
    defaults, values = _flatten_settings(base), _flatten_settings(scenario) | arguments
    parameters = inspect.signature(function).parameters
    defaults |= {name: parameters[name].default for name in arguments}
    texts = {key: str(value) for key, value in values.items() if value != defaults.get(key)}
    changes = (
        f"{key}={text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + '...'}"
        for key, text in texts.items()
    )
    return ", ".join([f"scenario {scenario.name}", *changes])


def _flatten_settings(scenario: Scenario) -> dict[str, Any]:
    settings = scenario.to_dict()
    page = settings.pop("page", {})
    return settings | {f"page.{key}": value for key, value in page.items()}
