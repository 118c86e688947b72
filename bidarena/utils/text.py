"""Formatting of names, counts and command lines."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping


def sanitize_text(text: str) -> str:
    """Replace line breaks and terminal control characters in `text` with spaces."""
    return "".join(char if char.isprintable() else " " for char in text)


def pluralize(quantity: int, noun: str) -> str:
    """Format `quantity` followed by `noun`, with an "s" unless `quantity` is 1."""
    return f"{quantity:,} {noun}{'s' * (quantity != 1)}"


def format_command(name: str, options: Mapping[str, object]) -> str:
    """Format the shell command `bidarena <name>` with `options`.

    A list becomes several arguments, True becomes a bare flag, and None or False is omitted.
    """
    arguments = ["bidarena", name]
    for key, value in options.items():
        if value is not None and value is not False:
            values = [] if value is True else value if isinstance(value, list | tuple) else [value]
            arguments += ["--" + key.replace("_", "-"), *map(str, values)]
    return shlex.join(arguments)


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names` with the suffix "#2", "#3" and so on appended to repeated names."""
    occurrences: Counter[str] = Counter()
    unique_names = []
    for name in names:
        occurrences[name] += 1
        unique_names.append(name if occurrences[name] == 1 else f"{name}#{occurrences[name]}")
    return unique_names
