"""Serializes objects that may contain user code, for other processes and other machines."""

import contextlib
import io
import marshal
import pickle
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from bidarena.errors import BidarenaError
from bidarena.utils.introspection import is_user_source_file

CACHED_FUNCTION_TYPE = type(cache(len))
# Code from these packages has no module state that a new worker process would lack.
_STATELESS_PACKAGES = ("bidarena", "numpy", "builtins", "pathlib", "functools", "cloudpickle")


class SerializationError(BidarenaError):
    """An object that a worker needs cannot be pickled."""


class Payload(NamedTuple):
    """A serialized object.

    Attributes:
        data: The bytes for `pickle.loads`.
        has_user_code: Whether the object refers to a class or function from outside bidarena.
        error: The reason why `try_serialize` failed, or None.
    """

    data: bytes
    has_user_code: bool
    error: str | None = None


def serialize(value: object, description: str, *, embed_modules: bool = False) -> Payload:
    """Pickle `value`, including lambdas, closures and classes that cannot be imported.

    Args:
        value: The object to pickle.
        description: The name of `value` in an error message, such as `"The work function"`.
        embed_modules: Whether to copy the code and globals that `value` uses from modules that are
            not installed, so that the receiver needs none of the user's files. Otherwise the
            receiver imports those modules, and their data stays out of the payload.

    Raises:
        SerializationError: If `value` cannot be pickled.
    """
    with contextlib.ExitStack() as stack:
        registered_names = cloudpickle.list_registry_pickle_by_value()
        for name, module in [*sys.modules.items()] if embed_modules else ():
            if name not in registered_names and _is_user_module(name, module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler = _Pickler(buffer := io.BytesIO(), embed_modules)
        try:
            pickler.dump(value)
        except Exception as error:
            message = f"{description} cannot be pickled for worker processes: {error}."
            raise SerializationError(message) from error
    return Payload(buffer.getvalue(), pickler.has_user_code)


def try_serialize(work: object) -> Payload:
    """Serialize the work function `work`, and report a failure in the payload's `error`."""
    try:
        return serialize(work, "The work function")
    except SerializationError as error:
        return Payload(b"", True, str(error))


def is_installed_module(name: str) -> bool:
    """Return whether module `name` is imported, and is part of Python, bidarena or a library."""
    is_imported = name != "__main__" and name in sys.modules
    return is_imported and not _is_user_module(name, sys.modules[name])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, buffer: io.BytesIO, embed_modules: bool) -> None:
        super().__init__(buffer, pickle.HIGHEST_PROTOCOL)
        self._embed_modules, self.has_user_code = embed_modules, False

    def reducer_override(self, value: Any) -> Any:
        """Detect user code, and embed cached functions, which otherwise pickle as their names."""
        if isinstance(value, type | FunctionType):
            self.has_user_code |= str(value.__module__).partition(".")[0] not in _STATELESS_PACKAGES
        elif isinstance(value, CodeType):  # cloudpickle drops the file name, which errors show.
            return marshal.loads, (marshal.dumps(value),)
        elif "__reduce_ex__" in getattr(value, "__dict__", ()):  # Set by `ensure_copyable`.
            self.has_user_code = True
        is_cached = isinstance(value, CACHED_FUNCTION_TYPE)
        if self._embed_modules and is_cached and not is_installed_module(str(value.__module__)):
            return _make_cached_function, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _make_cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _is_user_module(name: str, module: object) -> bool:
    attributes = vars(module) if type(module) is ModuleType else {}
    if attributes.get("__name__") != name or name.partition(".")[0] == "bidarena":
        return False
    return isinstance(path := attributes.get("__file__"), str) and is_user_source_file(path)
