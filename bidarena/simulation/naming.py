"""Validates the agents of a benchmark or tournament, and assigns their display names."""

import os
from collections.abc import Mapping
from typing import Any

from bidarena.agents import AGENTS
from bidarena.errors import BidarenaError
from bidarena.simulation.loading import get_display_name
from bidarena.utils.text import deduplicate_names
from bidarena.utils.validation import check_int, to_nonempty_list

MAX_NAME_LENGTH = 200


def name_agent_specs(
    agents: object, names: object, min_count: int, max_count: int
) -> dict[str, Any]:
    """Validate unchecked user input, and return each agent's spec by its unique display name.

    Args:
        agents: One agent spec, a list of specs, or a mapping from names to specs.
        names: One name for each agent. None selects the mapping's keys or the default names.
        min_count: The minimum number of agents.
        max_count: The maximum number of agents.

    Raises:
        BidarenaError: If the number of agents, a name or the type of a spec is invalid.
    """
    if isinstance(agents, Mapping):
        agents, names = list(agents.values()), list(agents) if names is None else names
    specs = [get_spec_text(spec) or spec for spec in to_nonempty_list("agent", agents)]
    check_int("the number of agents", len(specs), min_count, max_count)
    if names is None:
        names = deduplicate_names(get_display_name(spec, AGENTS) for spec in specs)
    names = to_nonempty_list("name", names)
    for name in names:
        is_printable = isinstance(name, str) and name.isprintable()
        if not is_printable or not 0 < len(name.strip()) <= MAX_NAME_LENGTH:
            raise BidarenaError(
                f"Each of `names` must be 1 to {MAX_NAME_LENGTH} printable characters, got "
                f"{name!r:.220}."
            )
    if len(set(names)) != len(names) or len(names) != len(specs):
        raise BidarenaError(f"`names` must be {len(specs)} distinct names, got {names!r:.220}.")
    for name, spec in zip(names, specs, strict=True):
        if isinstance(spec, int | float | list | dict):
            raise BidarenaError(f"Agent {name!r} must be a quoted name or path, got {spec!r:.220}.")
    return dict(zip(names, specs, strict=True))


def get_spec_text(spec: object) -> str | None:
    """Return `spec` as a string if it is a string or a path, and otherwise None."""
    return os.fspath(spec) if isinstance(spec, str | os.PathLike) else None
