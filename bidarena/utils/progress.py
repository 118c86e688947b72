"""The callback through which long computations report progress."""

from collections.abc import Iterable
from typing import Protocol


class ProgressCallback(Protocol):
    """Yields `items` unchanged, and may display `label` with the number done out of `total`."""

    def __call__[Item](
        self, items: Iterable[Item], total: int | None, label: str, /
    ) -> Iterable[Item]: ...


def no_progress[Item](items: Iterable[Item], total: int | None, label: str) -> Iterable[Item]:
    """Return `items` without reporting progress. This is the default `ProgressCallback`."""
    return items
