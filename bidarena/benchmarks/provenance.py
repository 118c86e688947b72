"""`Provenance`: the command or the settings from which a result can be reproduced."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from bidarena.market.presets import SCENARIOS
from bidarena.market.scenario import Scenario
from bidarena.simulation.loading import load_scenario
from bidarena.simulation.naming import get_spec_text
from bidarena.utils.text import format_command

_MAX_TITLE_VALUE_LENGTH, _MAX_OBJECT_LENGTH = 40, 1000


@dataclasses.dataclass(frozen=True)
class Provenance:
    """The inputs of a result.

    Attributes:
        command: The command that reproduces the result, or None if no command does.
        settings: One line for each input that `command` does not state.
        changes: Short phrases for a title, which name the inputs that differ from the defaults.
    """

    command: str | None = None
    settings: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()


def record_provenance(
    command_name: str, options: Mapping[str, Any], scenario: Scenario | None = None
) -> Provenance:
    """Record a call. There is a command only if all of `options` can be written as arguments.

    Args:
        command_name: The name of the command, such as `evaluate`.
        options: Its options, with the specs or objects that the user passed.
        scenario: The scenario that `options["scenario"]` loaded, if any.
    """
    options, settings, changes = dict(options), list[str](), list[str]()
    if scenario is not None:
        base_name, fields = _compare_with_presets(scenario)
        if base_name != scenario.name:
            changes.append(f"based on {base_name}")
        for name, text in fields.items():
            changes.append(f"{name} {text if len(text) <= _MAX_TITLE_VALUE_LENGTH else 'changed'}")
        settings += [f"scenario base = {base_name}"] * bool(changes)
        settings += [f"scenario {name} = {text}" for name, text in fields.items()]
        if isinstance(options["scenario"], Scenario) and not changes:
            options["scenario"] = base_name
    arguments, has_objects = dict[str, Any](), False
    for name, value in options.items():
        if value is None or isinstance(value, bool):
            arguments[name] = value
            continue
        items = value if isinstance(value, list | tuple) else [value]
        texts = [str(x) if isinstance(x, int | float) else get_spec_text(x) for x in items]
        has_objects |= None in texts
        arguments[name] = [text or _describe(x) for text, x in zip(texts, items, strict=True)]
    if has_objects:
        return Provenance(None, (*format_settings(arguments), *settings), tuple(changes))
    return Provenance(format_command(command_name, arguments), tuple(settings), tuple(changes))


def format_settings(options: Mapping[str, Any]) -> Iterable[str]:
    """Format one line for each of `options` that is neither None nor False."""
    for name, value in options.items():
        if value is not None and value is not False:
            yield f"{name} = {', '.join(map(str, value)) if isinstance(value, list) else value}"


def _compare_with_presets(scenario: Scenario) -> tuple[str, dict[str, str]]:
    """Return the preset of the same name, or else the closest, and the fields that differ."""
    actual, differences = _get_fields(scenario), {}
    for name in [scenario.name] if scenario.name in SCENARIOS else SCENARIOS:
        base = _get_fields(load_scenario(name))
        differences[name] = {
            key: _describe(value)
            for key, value in actual.items()
            if key != "name" and value is not base.get(key) and value != base.get(key)
        }
    return min(differences.items(), key=lambda item: len(item[1]))


def _get_fields(scenario: Scenario) -> dict[str, Any]:
    """Return the fields of `scenario`, with those of its page rules as `page.NAME`."""
    fields = {field.name: getattr(scenario, field.name) for field in dataclasses.fields(scenario)}
    if (page := fields["page"]) is not None:
        del fields["page"]
        fields |= {f"page.{f.name}": getattr(page, f.name) for f in dataclasses.fields(page)}
    return fields


def _describe(value: Any) -> str:
    """Format a setting in full, or a Python object with its public attributes."""
    if value is None or isinstance(value, str | int | float | tuple):
        return str(value)
    if isinstance(value, Scenario):
        return f"<Scenario {value.name}>"
    if isinstance(value, partial):
        text = f"{_describe(value.func)} with {value.args} and {value.keywords}"
    elif inspect.ismethod(value):
        return _describe(value.__self__)
    elif inspect.isroutine(value) or inspect.isclass(value):
        text = value.__qualname__
    else:
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        pairs = (f"{n}={getattr(value, n, None)!r}" for n in names if not n.startswith("_"))
        text = f"{type(value).__qualname__}({', '.join(pairs)})"
    text = " ".join(re.sub(" at 0x[0-9a-fA-F]+", "", text).split())
    return f"<{text[:_MAX_OBJECT_LENGTH]}{'...' * (len(text) > _MAX_OBJECT_LENGTH)}>"
