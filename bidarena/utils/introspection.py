"""Inspection of the exceptions, files and signatures of user code."""

import annotationlib
import csv
import inspect
import math
import sysconfig
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

USER_CODE_ERRORS = (Exception, SystemExit)  # A `sys.exit()` in user code must not end the run.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def format_exception(error: BaseException) -> str:
    """Format `error` with its innermost location in the user's files.

    Without one, use the innermost location in the first file that bidarena called.
    """
    frames = traceback.extract_tb(error.__traceback__)[1:]
    frames = [f for f in frames if _PACKAGE_DIRECTORY not in Path(f.filename).parents] or frames
    user_frames = [frame for frame in frames if is_user_source_file(frame.filename)]
    frames = user_frames or [frame for frame in frames if frame.filename == frames[0].filename]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


@cache
def is_user_source_file(path: str) -> bool:
    """Return whether `path` is a Python file that is not part of Python or an installed library."""
    is_installed = "-packages" in path or path.startswith(sysconfig.get_path("stdlib"))
    if is_installed or not path.endswith(".py"):
        return False
    file = Path(path)  # `pip install --target` installs into a directory of any name.
    return not any(
        file.relative_to(parent).as_posix() in _list_installed_files(parent)
        for parent in file.parents
    )


@cache
def _list_installed_files(directory: Path) -> set[str]:
    """Return the relative paths of the files that an installer recorded in `directory`."""
    records = (file.read_text("utf-8", "replace") for file in directory.glob("*.dist-info/RECORD"))
    return {row[0] for record in records for row in csv.reader(record.splitlines()) if row}


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, even if its annotations name undefined types."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def find_definition_depth(instance: object, name: str) -> float:
    """Return 0 if `instance` itself defines `name`, 1 if its class does, and so on up the MRO."""
    namespaces = (getattr(instance, "__dict__", {}), *map(vars, type(instance).__mro__))
    return next((depth for depth, names in enumerate(namespaces) if name in names), math.inf)
