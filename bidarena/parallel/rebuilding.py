"""Rebuilds objects that cannot be pickled or deep-copied, such as TorchScript models."""

import copy
import io
import pickle
import warnings
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from bidarena.parallel.serialization import serialize

type Builder = Callable[[], Any]


def ensure_copyable(load_builder: Callable[[], Builder], build: Builder) -> Any:
    """Return `build()`. If it cannot be copied, copying or unpickling it builds a new object.

    Args:
        load_builder: A picklable function that returns a builder which shares no state with others.
        build: A function that returns the object in its initial state.
    """
    value = build()
    return value if _is_copyable(value) else _install_hooks(value, load_builder, build)


def remove_rebuild_hooks(value: Any) -> Any:
    """Return `value` without the hooks, for a caller whose changes a rebuilt copy would lack."""
    attributes = getattr(value, "__dict__", {})
    if attributes.pop("__reduce_ex__", None):
        attributes.pop("__deepcopy__", None)
    return value


def _is_copyable(value: object) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            if serialize(value, "The object").has_user_code:
                serialize(value, "The object", embed_modules=True)
                copy.deepcopy(value)
                _check_unpickling(value)
    except Exception:
        return False
    return True


def _check_unpickling(value: object) -> None:
    """Pickle and unpickle the data of `value`. Unpickling its classes would redefine them."""
    definitions: dict[int, object] = {}

    class DataPickler(pickle.Pickler):
        def persistent_id(self, item: object) -> int | None:
            if not isinstance(item, type | FunctionType | ModuleType):
                return None
            definitions[id(item)] = item
            return id(item)

    class DataUnpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> object:
            return definitions[key]

    try:
        DataPickler(buffer := io.BytesIO()).dump(value)
    except Exception:
        return  # Only cloudpickle supports this value, and it has pickled it.
    DataUnpickler(io.BytesIO(buffer.getvalue())).load()


def _install_hooks(value: Any, load_builder: Callable[[], Builder], build: Builder) -> Any:
    """Set the hooks of `pickle` and `copy` on the instance, which keeps its type and members."""
    if isinstance(value, FunctionType | MethodType):  # pickle ignores the hooks of a function.
        function, value = value, partial(value)
        vars(value).update(vars(function))
    value_id = id(value)

    def copy_value(_memo: object) -> Any:
        clone = build()
        if id(clone) == value_id:  # A module-level instance needs a new module.
            return _rebuild(load_builder)
        return _install_hooks(clone, load_builder, build)

    hooks = {"__reduce_ex__": lambda _: (_rebuild, (load_builder,)), "__deepcopy__": copy_value}
    getattr(value, "__dict__", {}).update(hooks)
    return value


def _rebuild(load_builder: Callable[[], Builder]) -> Any:
    build = load_builder()
    return _install_hooks(build(), load_builder, build)
