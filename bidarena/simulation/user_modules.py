"""Loads a function or class from a user's Python file."""

import contextlib
import hashlib
import importlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from bidarena.agents.auctionnet import BaseBiddingStrategy
from bidarena.errors import BidarenaError, UserCodeError
from bidarena.parallel.serialization import is_installed_module
from bidarena.utils.files import expand_path
from bidarena.utils.introspection import format_exception
from bidarena.utils.torchscript import supply_jit_load
from bidarena.utils.validation import check_choice

_SOURCES: dict[Path, bytes] = {}  # The source of the loaded files that import from each directory.
_ADDED_DIRECTORIES: dict[Path, Path] = {}  # The loaded file that added each one to `sys.path`.
_STUB_NAMES = {
    package + submodule
    for package in ("bidding_train_env", "simul_bidding_env")
    for submodule in ("", ".strategy", ".strategy.base_bidding_strategy")
}


def load_user_object(path: Path, name: str) -> Any:
    """Return attribute `name` of the Python file `path`, which is re-executed only if it changes.

    Raises:
        BidarenaError: If the file is unreadable, raises an exception or does not define `name`.
    """
    module = _load_module(*read_user_file(path))
    if not hasattr(module, name):
        origins = {key: getattr(value, "__module__", None) for key, value in vars(module).items()}
        defined_names = [key for key, origin in origins.items() if origin == module.__name__]
        check_choice(f"name in {path}:", name, defined_names)
    return getattr(module, name)


def read_user_file(path: Path) -> tuple[Path, bytes]:
    """Return the absolute path and the source of `path`, or raise a `BidarenaError`."""
    path = expand_path(path)
    try:
        return path.resolve(), path.read_bytes()
    except OSError as error:
        raise BidarenaError(f"Cannot read {path}: {error.strerror}.") from error


@cache
def _load_module(path: Path, source: bytes) -> ModuleType:
    return execute_module(path, source)


def execute_module(path: Path, source: bytes) -> ModuleType:
    """Execute `source` as a new module, and raise a `UserCodeError` if it fails.

    It can import its parent package, its sibling files and those of the working directory.
    """
    name = f"bidarena_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    packages = list(takewhile(lambda parent: (parent / "__init__.py").exists(), path.parents))
    module.__file__ = str(path)
    module.__package__ = ".".join(package.name for package in reversed(packages))
    directories = [path.parents[len(packages)], path.parent]
    search_path = [*directories, Path.cwd()]
    _unload_conflicting_modules(search_path, source)
    for directory, owner in _ADDED_DIRECTORIES.items():  # This file may add its own versions.
        for module_name in _list_modules(directory) if owner != path else ():
            if not is_installed_module(module_name):
                _unload_module(module_name, directory)
    with _prepend_to_sys_path(search_path), _stub_auctionnet_modules():
        old_entries = set(sys.path)
        try:
            _execute_source(source, module)
        except (Exception, SystemExit) as error:
            raise UserCodeError(f"Loading {path} raised {format_exception(error)}") from error
        _ADDED_DIRECTORIES.update({Path(entry): path for entry in set(sys.path) - old_entries})
    _SOURCES.setdefault(search_path[-1], b"")
    for directory in directories:
        if source not in _SOURCES.setdefault(directory, b""):
            _SOURCES[directory] += source
    cloudpickle.register_pickle_by_value(module)  # Workers cannot import the generated name.
    return module


def _execute_source(source: bytes, module: ModuleType) -> None:
    """Execute `source` in `module` with `torch.jit.load` defined, but import torch only if used."""
    code = compile(source, str(module.__file__), "exec")
    if b"torch.jit" in source:
        importlib.import_module("torch")
    supply_jit_load()
    try:
        exec(code, vars(module))
    except (AttributeError, ImportError) as error:
        # A module that `source` imports may have imported torch and loaded a model at once.
        if "torch.jit" not in str(error) or not supply_jit_load():
            raise
        exec(code, vars(module))
    supply_jit_load()


def _unload_conflicting_modules(directories: list[Path], source: bytes) -> None:
    """Remove from `sys.modules` loaded user modules whose names also exist in `directories`.

    For example, two agents' files may each import a different sibling `utils.py`.

    Raises:
        BidarenaError: If a conflicting module has a non-top-level import, which may execute
            after both files are loaded.
    """
    providers = {name: entry for entry in reversed(directories) for name in _list_modules(entry)}
    for other, other_source in _SOURCES.items():
        for name in _list_modules(other) & providers.keys():
            if providers[name] == other:
                continue
            nested_import = re.compile(rb"^[ \t]+(from|import) +%b\b" % name.encode(), re.MULTILINE)
            is_ambiguous = other_source and other not in directories[:-1]
            is_ambiguous = is_ambiguous and providers[name] in directories[:-1]
            if is_ambiguous and nested_import.search(source + b"\n" + other_source):
                raise BidarenaError(
                    f"{other} and {providers[name]} both have a module {name}, which is imported "
                    "in an indented block. Import it at the top level, or rename either module."
                )
            _unload_module(name, other)


def _unload_module(name: str, directory: Path) -> None:
    """Remove module `name` and its submodules from `sys.modules`, if it is from `directory`."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    locations = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
    if any(location and Path(location).parent == directory for location in locations):
        for module_name in [key for key in sys.modules if key.partition(".")[0] == name]:
            del sys.modules[module_name]


def _list_modules(directory: Path) -> set[str]:
    """Return the names of the modules and packages that can be imported from `directory`."""
    packages = {file.parent.name for file in directory.glob("*/*.py")}
    return set(filter(str.isidentifier, packages | {file.stem for file in directory.glob("*.py")}))


@contextlib.contextmanager
def _prepend_to_sys_path(directories: list[Path]) -> Iterator[None]:
    """Search `directories` first. On exit they move to the end, so that they shadow no module."""
    entries = list(map(str, directories))
    sys.path[:0] = entries
    try:
        yield
    finally:
        for entry in entries:
            sys.path.remove(entry)
        sys.path += [entry for entry in dict.fromkeys(entries) if entry not in sys.path]


class _StubImporter:
    """Imports the modules in `_STUB_NAMES` as packages that contain only the base class."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in _STUB_NAMES else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Select the default module type."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["BaseBiddingStrategy"] = BaseBiddingStrategy


@contextlib.contextmanager
def _stub_auctionnet_modules() -> Iterator[None]:
    """Provide the base class that an AuctionNet strategy imports, if no real module is found."""
    sys.meta_path.append(importer := _StubImporter())
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
        for name in _STUB_NAMES:
            if getattr(sys.modules.get(name), "__loader__", None) is importer:
                del sys.modules[name]
