"""`bidarena list`."""

import textwrap
from collections.abc import Iterator
from typing import Any

from bidarena.cli.output import print_json, print_table
from bidarena.registry import Entry, Registry
from bidarena.utils.introspection import get_signature

_DESCRIPTION_WIDTH = 64
type _Row = dict[str, Any]


def list_names(json: bool = False) -> None:
    """List the scenarios, agents, mechanisms, traffic models and log formats.

    Args:
        json: Print a JSON array with one row per name, including its parameters' defaults.

    Example:
        bidarena list
    """
    from bidarena.agents import AGENTS
    from bidarena.data.formats import LOG_FORMATS
    from bidarena.market.presets import SCENARIOS
    from bidarena.market.traffic_models import TRAFFIC_MODELS
    from bidarena.mechanisms import MECHANISMS

    # The second argument is the parameters that the registry's checkpoint loader accepts.
    rows = {
        "scenario": _describe_entries(SCENARIOS, {}),
        "agent": _describe_entries(AGENTS, {"weights": None}),
        "mechanism": _describe_entries(MECHANISMS, {"weights": None, "device": "cpu"}),
        "traffic model": _describe_entries(TRAFFIC_MODELS, {"weights": None}),
        "log format": _describe_entries(LOG_FORMATS, {}),
    }
    if json:
        return print_json({"kind": noun, **row} for noun in rows for row in rows[noun])
    for noun in rows:
        cells = ([row["name"], _format_description(row)] for row in rows[noun])
        print_table(f"{noun.capitalize()}s", ["name", "description"], cells, left=2)


def _describe_entries(registry: Registry[Any], learned_defaults: _Row) -> Iterator[_Row]:
    """Yield each entry's row. Learned targets are not loaded, because they import torch."""
    from bidarena.learning.entry import LearnedEntry

    for name, entry in registry.items():
        defaults = learned_defaults if isinstance(entry, LearnedEntry) else _get_defaults(entry)
        yield {"name": name, "description": entry.get_description(), "parameters": defaults}


def _get_defaults(entry: Entry[Any]) -> _Row:
    parameters = get_signature(target).parameters if callable(target := entry.load_target()) else {}
    return {name: p.default for name, p in parameters.items() if p.default is not p.empty}


def _format_description(row: _Row) -> str:
    defaults = ", ".join(f"{name}={value}" for name, value in row["parameters"].items())
    texts = filter(None, (row["description"], defaults))
    return "\n".join(textwrap.fill(text, _DESCRIPTION_WIDTH) for text in texts)
