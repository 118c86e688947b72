"""Every exported name, its public methods and their parameters have documentation."""

import importlib
import inspect
import re
from annotationlib import Format
from functools import cached_property

import pytest

PUBLIC_MODULES = (
    "bidarena",
    "bidarena.agents",
    "bidarena.mechanisms",
    "bidarena.envs",
    "bidarena.envs.sb3",
)
PARAMETER_SECTION = re.compile(
    r"^(?:Args|Keyword Args|Attributes):\n((?:(?: +.*)?\n)+)", re.MULTILINE
)


def list_exports(module):
    """Return `__all__` or, if the module has none, the public names that it defines."""
    return getattr(module, "__all__", None) or [
        name
        for name, member in vars(module).items()
        if name[0] != "_" and getattr(member, "__module__", None) == module.__name__
    ]


def list_documented_parameters(docstring):
    sections = "".join(PARAMETER_SECTION.findall(f"{docstring}\n"))
    return re.findall(r"^    \*{0,2}(\w+)(?: \(.*?\))?:\s+\S", sections, re.MULTILINE)


def find_undocumented_parameters(function, docstring):
    """Yield the public parameters of `function` that no section of `docstring` describes."""
    documented = ("self", "cls", *list_documented_parameters(docstring))
    signature = inspect.signature(function, annotation_format=Format.STRING)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD and "Keyword Args:" in docstring:
            continue
        if name not in documented and not name.startswith("_"):
            yield name


def find_function_problems(name, function, docstring):
    if not docstring:
        yield f"{name} has no docstring."
    for parameter in find_undocumented_parameters(function, docstring or ""):
        yield f"{name} does not document `{parameter}`."


def get_own_docstring(cls):
    """Return the docstring of `cls`, ignoring one that `dataclass` or `NamedTuple` generated."""
    docstring = inspect.cleandoc(cls.__doc__ or "")
    return "" if docstring.startswith(f"{cls.__name__}(") else docstring


def find_class_problems(cls):
    """Yield the problems of `cls`, and of the members that it inherits from the same package."""
    package = cls.__module__.partition(".")[0]
    bases = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == package]
    if not get_own_docstring(cls):
        yield f"{cls.__name__} has no docstring."
    has_constructor = any({"__init__", "__new__"} & vars(base).keys() for base in bases)
    if has_constructor and not getattr(cls, "_is_protocol", False):
        docstrings = "\n".join(map(get_own_docstring, bases))
        for parameter in find_undocumented_parameters(cls, docstrings):
            yield f"{cls.__name__} does not document `{parameter}`."
    owners = {name: base for base in reversed(bases) for name in vars(base) if name[0] != "_"}
    for name, owner in owners.items():
        member, qualified_name = getattr(cls, name), f"{owner.__name__}.{name}"
        inherited = (vars(base)[name].__doc__ for base in cls.__mro__ if name in vars(base))
        docstring = inspect.cleandoc(next(filter(None, inherited), ""))
        if isinstance(member, property | cached_property):
            if not docstring:
                yield f"{qualified_name} has no docstring."
        elif inspect.isfunction(member) or inspect.ismethod(member):
            # A third-party base class documents its interface in its own docstring style.
            is_external = any(name in vars(base) for base in cls.__mro__ if base not in bases)
            if not (is_external and docstring):
                yield from find_function_problems(qualified_name, member, docstring)


def find_problems(name, exported):
    if inspect.isclass(exported):
        yield from find_class_problems(exported)
    elif inspect.isfunction(exported):
        yield from find_function_problems(name, exported, inspect.getdoc(exported))
    elif inspect.ismodule(exported):
        if not exported.__doc__:
            yield f"{name} has no docstring."
    else:  # An instance, such as a registry, is documented by its class.
        yield from find_class_problems(type(exported))


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_exports_are_documented(module_name):
    module = importlib.import_module(module_name)
    problems = set()
    for name in list_exports(module):
        problems.update(find_problems(name, getattr(module, name)))
    assert not problems, "\n".join(sorted(problems))


def test_missing_documentation_is_found():
    class Example:
        """Has a `size`, which only a section may document.

        Args:
            rate: The rate.
        """

        def __init__(self, rate, size):
            pass

        def run_step(self, index):
            """Run a step."""

        @property
        def total(self):
            pass

    assert list(find_problems("Example", Example)) == [
        "Example does not document `size`.",
        "Example.run_step does not document `index`.",
        "Example.total has no docstring.",
    ]
