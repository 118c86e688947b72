"""The cache key must change whenever any source that a kernel compiles in changes."""

import ast
import importlib
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType

import pytest
from numba.extending import is_jitted

import bidarena
from bidarena.market.cpu import jit

PACKAGE_DIRECTORY = Path(bidarena.__file__).parent
MODULE_PATHS = {
    ".".join(("bidarena", *path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)): path
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
}
KERNEL_MODULES = [
    name for name, path in MODULE_PATHS.items() if re.search(rb"@(jit\.)?kernel", path.read_bytes())
]


@cache
def find_defined_names(module_name):
    """Return the names that a module assigns or defines at its top level, excluding imports."""
    names = set()
    for statement in ast.parse(MODULE_PATHS[module_name].read_bytes()).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
        else:
            nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            names.update(node.id for node in nodes if isinstance(node.ctx, ast.Store))
    return names


def find_defining_modules(namespace, name):
    """Return the modules of the package that may have defined the global `name` of `namespace`."""
    if namespace["__name__"] in MODULE_PATHS and name in find_defined_names(namespace["__name__"]):
        return {namespace["__name__"]}
    return {
        module_name
        for module_name in MODULE_PATHS.keys() & sys.modules.keys()
        if vars(sys.modules[module_name]).get(name, ...) is namespace[name]
        and name in find_defined_names(module_name)
    }


def find_code_names(code):
    """Return the global and attribute names that `code` and its nested functions use."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(find_code_names, nested))


def find_compiled_globals(dispatcher, visited):
    """Yield (namespace, name) for each global that `dispatcher` or any of its callees reads."""
    visited.add(dispatcher)
    names = find_code_names(dispatcher.py_func.__code__)
    namespaces = [dispatcher.py_func.__globals__]
    for namespace in namespaces:
        for name in names & namespace.keys():
            value = namespace[name]
            if isinstance(value, ModuleType):
                if value.__name__.startswith("bidarena") and vars(value) not in namespaces:
                    namespaces.append(vars(value))
                continue
            yield namespace, name
            if is_jitted(value) and value not in visited:
                yield from find_compiled_globals(value, visited)


@pytest.mark.parametrize("module_name", KERNEL_MODULES)
def test_cache_key_covers_modules_that_define_kernel_globals(module_name):
    members = vars(importlib.import_module(module_name)).values()
    kernels = [x for x in members if is_jitted(x) and x.py_func.__module__ == module_name]
    suffix, dependencies = jit.compute_cache_key(module_name), jit.find_dependencies(module_name)
    assert any(kernel.py_func.__qualname__.endswith(suffix) for kernel in kernels)
    for kernel in kernels:
        for namespace, name in find_compiled_globals(kernel, set()):
            defining_modules = find_defining_modules(namespace, name)
            assert not defining_modules or defining_modules & dependencies, (kernel, name)


@pytest.mark.parametrize(
    "statement",
    [
        "from bidarena.middle import LIMIT",
        "from bidarena import middle",
        "from bidarena import (  # A comment (with parentheses).\n    other,\n    middle,\n)",
        "import bidarena.middle as middle",
    ],
)
def test_cache_key_changes_only_with_transitive_imports(statement, tmp_path, monkeypatch):
    # The test bypasses the in-process caches, because it edits files.
    monkeypatch.setattr(jit, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(jit, "_scan_module", jit._scan_module.__wrapped__)
    (package := tmp_path / "bidarena").mkdir()
    (package / "top.py").write_text(statement)
    (package / "middle.py").write_text("from bidarena.constants import LIMIT")

    def compute_key_after_edit(file_name, source):
        (package / file_name).write_text(source)
        return jit.compute_cache_key.__wrapped__("bidarena.top")

    original_key = compute_key_after_edit("constants.py", "LIMIT = 1")
    assert compute_key_after_edit("unrelated.py", "LIMIT = 2") == original_key
    assert compute_key_after_edit("constants.py", "LIMIT = 2") != original_key


@pytest.mark.slow
def test_editing_imported_constant_invalidates_warm_cache(tmp_path):
    package, cache_directory = tmp_path / "bidarena", tmp_path / "cache"
    ignore = shutil.ignore_patterns("__pycache__", "*.safetensors")
    shutil.copytree(PACKAGE_DIRECTORY, package, ignore=ignore)
    environment = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(cache_directory)}
    script = "import bidarena; print(bidarena.simulate('tiny', 'constant').revenue)"

    def simulate_revenue():
        command = [sys.executable, "-B", "-c", script]
        return float(subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment))

    def read_cache_timestamps():
        return {path: path.stat().st_mtime_ns for path in cache_directory.rglob("*.nb[ic]")}

    revenue, timestamps = simulate_revenue(), read_cache_timestamps()
    assert revenue > 0 and timestamps
    assert simulate_revenue() == revenue
    assert read_cache_timestamps() == timestamps  # The second run compiled nothing.

    # The settlement kernel imports these row indices. A stale copy would write spend as wins.
    totals_path = package / "market" / "totals.py"
    source = totals_path.read_text()
    assert "WINS = 4" in source and "SPEND = 5" in source
    totals_path.write_text(source.replace("WINS = 4", "WINS = 5").replace("SPEND = 5", "SPEND = 4"))
    assert simulate_revenue() == revenue
    assert read_cache_timestamps() != timestamps
