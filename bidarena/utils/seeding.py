"""Seeds the global random generators, which users' code may draw from."""

import contextlib
import random
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import numpy as np


@contextlib.contextmanager
def use_global_seed(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore their states on exit."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed := seed % 2**32)
        np.random.seed(seed)  # noqa: NPY002
        seeder = _TorchSeeder(seed, stack)
        if torch := sys.modules.get("torch"):
            seeder.seed_generator(torch.default_generator)
        else:
            sys.meta_path.insert(0, seeder)
            stack.callback(sys.meta_path.remove, seeder)
        yield


class _TorchSeeder:
    """An import hook that seeds torch once the user's code imports it, as the import is slow."""

    def __init__(self, seed: int, stack: contextlib.ExitStack) -> None:
        self._seed, self._stack = seed, stack

    def seed_generator(self, generator: Any) -> None:
        self._stack.callback(generator.set_state, generator.get_state())
        generator.manual_seed(self._seed)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "torch" or not (spec := PathFinder.find_spec(name)):
            return None
        loader: Any = spec.loader
        execute_module = loader.exec_module

        def execute_and_seed(module: Any) -> None:
            execute_module(module)
            self.seed_generator(module.default_generator)

        loader.exec_module = execute_and_seed
        return spec
