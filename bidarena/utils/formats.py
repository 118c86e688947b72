"""Versioned JSON manifests, which identify a directory's content, and schema validation."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bidarena import __version__
from bidarena.errors import BidarenaError
from bidarena.utils.files import atomic_path

MANIFEST_NAME = "manifest.json"


class FileFormat(NamedTuple):
    """A stored format: its identifier, its latest version, and its name in error messages."""

    format: str
    version: int
    noun: str


def load_manifest(directory: Path, file_format: FileFormat) -> dict[str, Any]:
    """Read the manifest of `directory`.

    Raises:
        BidarenaError: If the manifest is missing, corrupt, of another format or of a newer version.
    """
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
    except OSError as error:
        message = f"{directory} is not a {file_format.noun}: it has no readable {MANIFEST_NAME}."
        raise BidarenaError(message) from error
    except ValueError as error:
        raise BidarenaError(f"{directory / MANIFEST_NAME} is corrupt: {error}") from error
    if not isinstance(manifest, dict) or manifest.get("format") != file_format.format:
        raise BidarenaError(f"{directory} is not a bidarena {file_format.noun}.")
    if (version := manifest.get("format_version")) not in range(1, file_format.version + 1):
        raise BidarenaError(f"{directory} has format {version}, which requires a newer bidarena.")
    return manifest


def save_manifest(directory: Path, file_format: FileFormat, content: dict[str, Any]) -> None:
    """Atomically write `content` and a format header as the manifest of `directory`."""
    header = {"format": file_format.format, "format_version": file_format.version}
    manifest = header | {"bidarena": __version__} | content
    with atomic_path(directory / MANIFEST_NAME) as temporary:
        temporary.write_text(json.dumps(manifest, indent=1) + "\n")


def convert_document[Schema](value: object, schema: type[Schema], source: object) -> Schema:
    """Validate decoded JSON against `schema`, any type that msgspec supports, and convert it.

    Raises:
        BidarenaError: If `value` does not match. The message names `source` and the field.
    """
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise BidarenaError(f"{source} is corrupt: {error}") from error
