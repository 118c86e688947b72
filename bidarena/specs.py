"""The parser of specs: strings such as `gsp:reserve=0.05`, `my.py:Mine` or `runs/iql-sparse`."""

import ast
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from bidarena.errors import BidarenaError, UserCodeError
from bidarena.registry import Entry, Registry
from bidarena.utils.introspection import format_exception, get_signature
from bidarena.utils.validation import check_choice

_PYTHON_FILE = re.compile(r"(.+?\.py)(?::([^:]*)(?::(.*))?)?", re.DOTALL)
_PATH_WITH_ARGUMENTS = re.compile(r"(.+?)(?::([\w-]+\s*=.*))?", re.DOTALL)
_ARGUMENT_SEPARATOR = re.compile(r",\s*(?=[\w-]+\s*=)")


class SpecKind(Enum):
    """What the part of a spec before its arguments refers to."""

    NAME = auto()
    PYTHON_FILE = auto()
    CHECKPOINT = auto()


@dataclass(frozen=True)
class Spec:
    """A parsed spec. It holds its registry entry, so a worker process can resolve it too."""

    text: str
    noun: str
    kind: SpecKind
    location: str  # The registered name, or the path.
    argument_text: str
    attribute: str = ""  # The name to take from a Python file.
    entry: Entry[Any] | None = None

    def parse_arguments(self, target: Callable[..., Any] | None = None) -> dict[str, Any]:
        """Parse `a=1,b=[2,3],c=text`. Values are literals or plain text, and are never executed.

        Args:
            target: The callable that will receive the arguments. None accepts any names.

        Raises:
            BidarenaError: If an argument is malformed, repeated or not a parameter of `target`.
        """
        if not self.argument_text:
            return {}
        parameters = get_signature(target).parameters if callable(target) else {}
        accepts_any_name = target is None or any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        arguments: dict[str, Any] = {}
        for argument in _ARGUMENT_SEPARATOR.split(self.argument_text):
            name, separator, value_text = (part.strip() for part in argument.partition("="))
            name = name.replace("-", "_")
            if not separator or name in arguments:
                hint = f" Its parameters are: {', '.join(parameters)}." if parameters else ""
                raise BidarenaError(
                    f"In {self.text!r}, each parameter must appear once, as name=value, got "
                    f"{argument!r}.{hint}"
                )
            if not accepts_any_name:
                check_choice(f"parameter of {self.text!r}:", name, parameters)
            arguments[name] = self._parse_value(name, value_text)
        return arguments

    def add_argument(self, name: str, value: str) -> str:
        """Return the spec's text with the string argument `name=value` appended."""
        separator = "," if self.argument_text else ":"
        return f"{self.text.removesuffix(':')}{separator}{name}={value!r}"

    def instantiate(self, target: Any) -> Any:
        """Construct the class `target` with the spec's arguments, or bind them to a function."""
        return instantiate_target(target, self.parse_arguments(target), self.noun, self.text)

    def _parse_value(self, name: str, text: str) -> Any:
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            return text
        if isinstance(value, tuple) and not text.startswith("("):  # As in ratio=0,9.
            raise BidarenaError(
                f"In {self.text!r}, {name}={text} is ambiguous. Use a decimal point, or [a,b]."
            )
        return value


def parse_spec(text: str, registry: Registry[Any]) -> Spec:
    """Split a spec into its parts, without importing or reading anything that it refers to.

    Args:
        text: `NAME`, `FILE.py:ATTRIBUTE` or the path of a checkpoint or run directory, each
            optionally followed by `:key=value,key=value`.
        registry: The registry in which a name is looked up.

    Raises:
        BidarenaError: If the name is not registered, or a Python file has no attribute name.
    """
    noun = registry.noun
    if match := _PYTHON_FILE.fullmatch(text):
        path, attribute, argument_text = match.groups("")
        if not attribute:
            raise BidarenaError(f"Name the {noun} to load from the file, as in {path}:Name.")
        return Spec(text, noun, SpecKind.PYTHON_FILE, path, argument_text, attribute)
    name, _, argument_text = text.partition(":")
    if name not in registry and (match := _PATH_WITH_ARGUMENTS.fullmatch(text)):
        path = match[1]
        if path.endswith(".safetensors") or "/" in path or os.path.isdir(path):  # noqa: PTH112
            return Spec(text, noun, SpecKind.CHECKPOINT, path, match[2] or "")
    return Spec(text, noun, SpecKind.NAME, name, argument_text, entry=registry.get_entry(name))


def instantiate_target(target: Any, arguments: dict[str, Any], noun: str, name: str) -> Any:
    """Construct `target` if it is a class, and otherwise bind any `arguments` to it.

    Raises:
        BidarenaError: If the constructor raises. The message names the `noun` and its `name`.
    """
    if not isinstance(target, type):
        return partial(target, **arguments) if arguments else target
    try:
        return target(**arguments)
    except BidarenaError as error:
        raise BidarenaError(f"In {noun} {name!r}: {error}") from error
    except (Exception, SystemExit) as error:
        raise UserCodeError(
            f"The constructor of {noun} {name!r} raised {format_exception(error)}"
        ) from error


def instantiate_registered(text: str, registry: Registry[Any]) -> Any:
    """Construct the registered component that the spec `text` names. No file is ever loaded.

    Raises:
        BidarenaError: If `text` does not name an entry of `registry`, or has invalid arguments.
    """
    spec = parse_spec(text, registry)
    return spec.instantiate((spec.entry or registry.get_entry(text)).load_target())
