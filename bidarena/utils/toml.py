"""Reads hand-written TOML settings, ignoring key case and a byte order mark."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bidarena.errors import BidarenaError
from bidarena.utils.validation import check_int

Settings = dict[str, Any]
MAX_FILE_BYTES = 4 * 2**20


def read_toml[Result](
    path: Path, table: str, version: int, parse: Callable[[Settings], Result]
) -> Result:
    """Read the settings in `path`, and return `parse(settings)`.

    Args:
        path: The TOML file.
        table: The name of the only table that the file may contain.
        version: The latest supported `format_version`.
        parse: The function that converts the normalized settings.

    Raises:
        BidarenaError: If the file is unreadable or invalid. The message names `path`.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BidarenaError(f"the file exceeds the limit of {MAX_FILE_BYTES // 2**20} MiB.")
        settings = normalize_keys(tomllib.loads(path.read_text("utf-8-sig")), table)
        if not settings:
            raise BidarenaError("the file contains no settings.")
        file_version = check_int("format_version", settings.pop("format_version", 1), 1)
        if file_version > version:
            raise BidarenaError(f"`format_version` {file_version} requires a newer bidarena.")
        return parse(settings)
    except OSError as error:
        raise BidarenaError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise BidarenaError(
            f"{path}: the encoding must be UTF-8. Save the file as UTF-8."
        ) from error
    except RecursionError as error:
        raise BidarenaError(f"{path}: lists are nested too deeply.") from error
    except ValueError as error:  # Both BidarenaError and TOMLDecodeError.
        raise BidarenaError(f"{path}: {error}") from error


def normalize_keys(raw_settings: Settings, table: str) -> Settings:
    """Convert keys to lowercase snake case. Reject duplicates, and any table except `table`."""
    settings: Settings = {}
    for raw_key, value in raw_settings.items():
        key = raw_key.lower().replace("-", "_")
        if isinstance(value, dict) and key != table:
            raise BidarenaError(f"unknown table [{raw_key}]. Move its keys to the top level.")
        if key in settings:
            raise BidarenaError(f"`{key}` is set twice.")
        settings[key] = value
    return settings
