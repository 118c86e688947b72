"""Records the finished parts of `ablate`, so that an interrupted run keeps them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

from bidarena.errors import BidarenaError
from bidarena.utils import formats
from bidarena.utils.files import RESTART_HINT, atomic_path

ABLATION_FORMAT = formats.FileFormat("bidarena-ablation", 1, "ablation")


class _PartRecord(TypedDict):
    settings: dict[str, Any]
    rows: list[dict[str, Any]]


class PartStore:
    """The parts in `directory`. The manifest records a part before the part's files are written.

    Args:
        directory: The output directory.
        settings: The JSON values on which the results of a part depend.
    """

    def __init__(self, directory: Path, settings: dict[str, Any]) -> None:
        self._directory, self._settings = directory, settings
        self._records: dict[str, _PartRecord] = {}
        if (path := directory / formats.MANIFEST_NAME).exists():
            parts = formats.load_manifest(directory, ABLATION_FORMAT).get("parts")
            self._records = formats.convert_document(parts, dict[str, _PartRecord], path)

    def is_finished(self, part: str) -> bool:
        """Return whether `part` has all its files. Delete the files of an interrupted part.

        Raises:
            BidarenaError: If a file of `part` exists, but was not written with these settings.
        """
        if not (paths := self._list_files(part)):
            return False
        if part not in self._records or self._records[part]["settings"] != self._settings:
            raise BidarenaError(f"{paths[0]} already exists, with other settings. {RESTART_HINT}")
        if self._records[part]["rows"] and self._directory / f"{part}.json" not in paths:
            paths[0].unlink()
            return False
        return True

    def record_part(self, part: str, rows: list[dict[str, Any]]) -> None:
        """Record the results of `part`, unless another program has created one of its files."""
        self._records[part] = {"settings": self._settings, "rows": rows}
        if self._list_files(part):
            del self._records[part]
        formats.save_manifest(self._directory, ABLATION_FORMAT, {"parts": self._records})

    def write_rows(self, part: str, rows: list[dict[str, Any]]) -> None:
        """Write the JSON file of `part`, which is its last file."""
        with atomic_path(self._directory / f"{part}.json", overwrite=False) as temporary_path:
            temporary_path.write_text(json.dumps(rows, indent=1) + "\n")

    def get_rows(self, part: str) -> list[dict[str, Any]]:
        """Return the rows of the finished `part`."""
        return self._records[part]["rows"]

    def remove_parts(self, parts: Iterable[str]) -> None:
        """Delete the files of `parts`, and of every recorded part."""
        for part in {*parts, *self._records}:
            for path in self._list_files(part):
                path.unlink()

    def _list_files(self, part: str) -> list[Path]:
        suffixes = (".svg", ".json") if part.startswith("figure") else (".json",)
        paths = (self._directory / f"{Path(part).name}{suffix}" for suffix in suffixes)
        return [path for path in paths if path.is_file()]
