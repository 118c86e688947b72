"""Registries, which map names to the agents, mechanisms and other components that users select."""

import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bidarena.errors import BidarenaError
from bidarena.utils.validation import check_choice


def resolve_reference[Target](reference: Target | str) -> Target:
    """Import `reference` if it is a `"module:attribute"` string, and otherwise return it."""
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


@dataclass(frozen=True)
class Entry[Target]:
    """One named component of a `Registry`.

    Args:
        name: The name that selects the component in a spec, such as `"gsp"`.
        target: The component's class, or a `"module:attribute"` string that is imported on
            first use.
        description: One sentence for `bidarena list`. The default is the first line of the
            target's docstring.
    """

    name: str
    target: Target | str
    description: str = ""

    def load_target(self) -> Target:
        """Return the target, importing it if necessary."""
        return resolve_reference(self.target)

    def get_description(self) -> str:
        """Return `description`, or the first line of the target's docstring if that is empty."""
        return self.description or (self.load_target().__doc__ or "").partition("\n")[0]


class Registry[EntryType: Entry[Any]](Mapping[str, EntryType]):
    """A mapping from names to entries, in order of registration.

    Args:
        noun: The term for one component in error messages, such as `"agent"`.
        entries: The built-in entries.
    """

    def __init__(self, noun: str, entries: Iterable[EntryType] = ()) -> None:
        self.noun = noun
        self._entries: dict[str, EntryType] = {}
        for entry in entries:
            self.register(entry)

    def __getitem__(self, name: str) -> EntryType:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def register(self, entry: EntryType) -> None:
        """Make `entry` available under its name in this process.

        Args:
            entry: The entry to add.

        Raises:
            BidarenaError: If the name is already registered, or could be read as a path or as
                a name with arguments.
        """
        if not entry.name.replace("-", "").replace("_", "").isalnum():
            raise BidarenaError(
                f"`name` must contain only letters, digits, '-' and '_', got {entry.name!r}."
            )
        if entry.name in self._entries:
            raise BidarenaError(f"The {self.noun} {entry.name!r} is already registered.")
        self._entries[entry.name] = entry

    def unregister(self, name: str) -> None:
        """Remove the entry called `name`.

        Args:
            name: The entry's name.

        Raises:
            BidarenaError: If `name` is not registered.
        """
        del self._entries[self.get_entry(name).name]

    def get_entry(self, name: object) -> EntryType:
        """Return the entry called `name`.

        Args:
            name: The entry's name.

        Raises:
            BidarenaError: If `name` is not registered. The message lists the valid names.
        """
        return self._entries[check_choice(self.noun, name, self._entries)]

    def filter_entries[Subtype](self, entry_type: type[Subtype]) -> dict[str, Subtype]:
        """Return the entries that are instances of `entry_type`, by name.

        Args:
            entry_type: A subclass of `Entry`.
        """
        return {name: entry for name, entry in self.items() if isinstance(entry, entry_type)}

    def find_name(self, target: object) -> str | None:
        """Return the first name under which the object `target` is registered, or None.

        Args:
            target: The object to compare, by identity, with each entry's `target`.
        """
        return next((name for name, entry in self.items() if entry.target is target), None)
