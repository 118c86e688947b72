"""Builds a command's argument parser and help text from its signature and docstring."""

import argparse
import inspect
import textwrap
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NoReturn, TypeAliasType, Union, get_args, get_origin

import docstring_parser

from bidarena.errors import BidarenaError
from bidarena.utils.validation import check_choice

# The placeholders that differ from the option's name. Other numbers are shown as N or NUMBER.
_METAVARS = {
    "agents": "AGENT",
    "budget_scale": "FACTOR",
    "budget_scales": ("LOWEST", "HIGHEST"),
    "data": "DATASET",
    "files": "FILE",
    "log": "PATH",
    "mechanisms": "MECHANISM",
    "names": "NAME",
    "out": "PATH",
    "parts": "PART",
    "periods": "PERIOD",
    "remake": "FILE",
    "runs": "DIRECTORY",
    "scheduler": "ADDRESS",
    "time_limit": "SECONDS",
}
_TYPE_METAVARS = {int: "N", float: "NUMBER", bool: "{True,False}"}
_TYPE_NOUNS = {int: "an integer", float: "a number"}
_HELP_WIDTH = 80


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    """Shows a list as `AGENT [AGENT ...]`, although the command itself rejects an empty one."""

    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        if action.nargs == "*":
            return f"{action.metavar} [{action.metavar} ...]"
        return super()._format_args(action, default_metavar)

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), width, break_on_hyphens=False)


class CommandParser(argparse.ArgumentParser):
    """The parser of `program`, with one argument for each parameter of `function`.

    Args:
        program: The words that select the command, such as `bidarena dataset import`.
        function: The command. Its docstring has an Args section and an Example section.
    """

    def __init__(self, program: str, function: Callable[..., object]) -> None:
        super().__init__(program, formatter_class=_HelpFormatter, allow_abbrev=False, color=False)
        docstring = docstring_parser.google.parse(function.__doc__)
        paragraphs = f"{docstring.short_description}\n\n{docstring.long_description or ''}"
        self.description = "\n\n".join(
            textwrap.fill(paragraph, _HELP_WIDTH) for paragraph in paragraphs.strip().split("\n\n")
        )
        self.epilog = "".join(f"example:\n  {entry.description}" for entry in docstring.examples)
        descriptions = {entry.arg_name: entry.description or "" for entry in docstring.params}
        self._signature, usage = inspect.signature(function), [program]
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                continue
            annotation, default = parameter.annotation, parameter.default
            options = _make_options(name, annotation, default, descriptions[name])
            is_required = default is parameter.empty
            if parameter.kind is parameter.POSITIONAL_ONLY:
                is_list, metavar = "nargs" in options, options["metavar"]
                options["nargs"] = "+" if is_list else None if is_required else "?"
                self.add_argument(name, **options)
                placeholder = f"{metavar} [{metavar} ...]" if is_list else metavar
                usage.append(placeholder if is_required else f"[{placeholder}]")
            elif annotation is bool:
                self.add_argument(_to_option(name), action="store_true", help=options["help"])
            else:
                self.add_argument(_to_option(name), required=is_required, **options)
                usage += [_to_option(name), options["metavar"]] * is_required
        self.usage = " ".join([*usage, "[OPTIONS]"])

    def add_hyperparameters(self, defaults: object) -> None:
        """Add an option for each field of the dataclass `defaults`, described by its docstring."""
        descriptions: dict[str, str] = {}
        annotations: dict[str, Any] = {}
        for settings_class in reversed(type(defaults).__mro__[:-1]):
            annotations |= inspect.get_annotations(settings_class)
            entries = docstring_parser.parse_from_object(settings_class).params
            descriptions |= {
                entry.arg_name: entry.description for entry in entries if entry.description
            }
        group = self.add_argument_group("hyperparameters")
        for name, default in vars(defaults).items():
            options = _make_options(name, annotations[name], default, descriptions[name])
            if isinstance(default, bool):
                options["help"] += " The default is False." * (not default)
            group.add_argument(_to_option(name), **options)

    def bind_arguments(self, arguments: Sequence[str]) -> inspect.BoundArguments:
        """Convert `arguments` to those of the function, or print the help text and exit."""
        namespace, unknown = self.parse_known_args(arguments)
        for argument in unknown:
            if argument.startswith("-"):
                check_choice("option", argument.partition("=")[0], self._option_string_actions)
        if unknown:
            self.error(f"unexpected argument {unknown[0]!r}")
        values = {name: _to_value(value) for name, value in vars(namespace).items()}
        parameters = self._signature.parameters.values()
        positional = [values.pop(p.name) for p in parameters if p.kind is p.POSITIONAL_ONLY]
        for parameter in parameters:  # `--agents None` selects the default of an optional list.
            if parameter.default is None and values.get(parameter.name) == ("None",):
                values[parameter.name] = None
        return self._signature.bind(*positional, **values)

    def error(self, message: str) -> NoReturn:
        """Raise a `BidarenaError` instead of printing the usage."""
        raise BidarenaError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _to_option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _to_value(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def _unwrap_annotation(annotation: Any) -> Any:
    """Remove type aliases, `Annotated` and `| None` from `annotation`."""
    if isinstance(annotation, TypeAliasType):
        return _unwrap_annotation(annotation.__value__)
    if get_origin(annotation) in (Annotated, Union):
        return _unwrap_annotation(get_args(annotation)[0])
    return annotation


def _make_options(name: str, annotation: Any, default: object, description: str) -> dict[str, Any]:
    """Return the keywords of `add_argument` for one parameter."""
    options: dict[str, Any] = {}
    is_optional, value_type = type(None) in get_args(annotation), _unwrap_annotation(annotation)
    if get_origin(value_type) is tuple:
        elements = get_args(value_type)
        options["nargs"] = "*" if elements[-1] is ... else len(elements)
        is_optional, value_type = False, _unwrap_annotation(elements[0])
    choices = ("True", "False") if value_type is bool else get_args(value_type)

    def convert_value(text: str) -> object:
        if is_optional and text == "None":
            return None
        if choices:
            try:
                check_choice("value", text, choices)
            except BidarenaError as error:
                raise argparse.ArgumentTypeError(str(error).removesuffix(".")) from None
            return text == "True" if value_type is bool else text
        try:
            return value_type(text)
        except ValueError:
            message = f"must be {_TYPE_NOUNS[value_type]}, got {text!r}"
            raise argparse.ArgumentTypeError(message) from None

    metavar = _TYPE_METAVARS.get(
        value_type, f"{{{','.join(choices)}}}" if choices else name.upper()
    )
    if choices and "nargs" in options:
        description += f" The choices are {', '.join(choices)}."
    is_shown = default is not False and default not in (None, (), "", inspect.Parameter.empty)
    if is_shown and "default is" not in description:
        values = default if isinstance(default, tuple) else [default]
        description += f" The default is {' '.join(map(str, values))}."
    return options | {
        "type": convert_value,
        "default": default,
        "metavar": _METAVARS.get(name, metavar),
        "help": description.replace("%", "%%"),
    }
