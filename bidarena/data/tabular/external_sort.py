"""Groups rows on disk, so that memory use does not depend on their order in the input."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bidarena.market.arrays import Int64Array


class ExternalSorter:
    """Keeps one file of `dtype` records in `directory` for each integer key."""

    def __init__(self, directory: Path, dtype: DTypeLike) -> None:
        directory.mkdir(exist_ok=True)
        self._directory, self._dtype = directory, dtype

    def append_rows(self, key: int, rows: NDArray[Any]) -> None:
        with (self._directory / str(key)).open("ab") as file:
            file.write(rows.data)

    def pop_rows(self, key: int) -> NDArray[Any]:
        """Return the rows of `key`, and delete their file."""
        rows = np.fromfile(path := self._directory / str(key), self._dtype)
        path.unlink()
        return rows


def group_indices(keys: Int64Array) -> Iterator[tuple[int, Int64Array]]:
    """Yield each distinct value of `keys`, in ascending order, with the indices where it occurs."""
    order = np.argsort(keys, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield int(keys[indices[0]]), indices
