"""The packages form layers, and no two files import each other, directly or through others."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "bidarena").rglob("*.py")
}


def find_imports(module):
    """Include the imports inside functions and under `TYPE_CHECKING`."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def test_packages_import_only_from_lower_layers():
    page = (ROOT / "docs" / "development" / "architecture.md").read_text()
    layers = re.findall(r"^\| `(\w+)(?:\.py|/)` \|", page, re.MULTILINE)
    layer_indices = {f"bidarena.{name}": index for index, name in enumerate(layers)}
    layer_indices |= {"bidarena": -1, "bidarena.__main__": len(layers)}

    def get_layer_index(module):
        return layer_indices[".".join(module.split(".")[:2])]

    upward_imports = [
        (module, imported)
        for module in MODULES
        for imported in find_imports(module)
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert upward_imports == []


def test_imports_have_no_cycle():
    graph = {module: set(find_imports(module)) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
