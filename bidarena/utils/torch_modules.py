"""Runs the torch modules of a user's agent or mechanism in eval mode, without importing torch."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any


def find_training_modules(owner: object) -> list[Any]:
    """Return the modules in training mode among `owner` and the objects that it references."""
    if (nn := sys.modules.get("torch.nn")) is None:
        return []
    roots = [item for item in _list_references(owner) if isinstance(item, nn.Module)]
    return [module for root in roots for module in root.modules() if module.training]


@contextmanager
def use_eval_mode(modules: Sequence[Any]) -> Iterator[None]:
    """Clear the `training` flag of `modules`, and set it again on exit.

    `Module.eval` is not used, because a module from `torch.export` raises in that method.
    """
    for module in modules:
        module.training = False
    try:
        yield
    finally:
        for module in modules:
            module.training = True


def _list_references(owner: object) -> list[object]:
    """Return `owner`, its attributes or, for a function, its variables."""
    if isinstance(owner, partial):
        return [*_list_references(owner.func), *owner.args, *owner.keywords.values()]
    if isinstance(owner, MethodType):
        return _list_references(owner.__self__)
    references = [owner, *getattr(owner, "__dict__", {}).values()]
    if isinstance(owner, FunctionType):
        references += map(owner.__globals__.get, owner.__code__.co_names)
        references += owner.__defaults__ or ()
        for cell in owner.__closure__ or ():
            with suppress(ValueError):  # The variable is not yet assigned.
                references.append(cell.cell_contents)
    return references
