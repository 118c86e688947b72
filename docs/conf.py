"""The Sphinx configuration. It also appends the generated text of the two reference pages."""

import contextlib
import importlib
import inspect
import io
import os
import re

import bidarena
from bidarena import cli

project = "bidarena"
author = "The bidarena authors"
copyright = f"2027, {author}"
release = bidarena.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
myst_heading_anchors = 4
default_role = "literal"  # Docstrings quote code in single backticks, as Markdown does.
toc_object_entries_show_parents = "hide"

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_use_ivar = True
python_use_unqualified_type_names = True

html_theme = "furo"
html_title = f"bidarena {release}"
html_static_path = ["_static"]
html_css_files = ["custom.css"]
html_copy_source = False

PUBLIC_MODULES = (
    "bidarena",
    "bidarena.agents",
    "bidarena.mechanisms",
    "bidarena.envs",
    "bidarena.envs.sb3",
)
EXAMPLE_LEARNER = "iql"


def list_exports(module):
    """Return `__all__` or, if the module has none, the public names that it defines."""
    return getattr(module, "__all__", None) or [
        name
        for name, member in vars(module).items()
        if name[0] != "_" and getattr(member, "__module__", None) == module.__name__
    ]


def format_directive(module_name, name, exported):
    """Return the reStructuredText that documents one exported object."""
    if inspect.isfunction(exported):
        return f".. autofunction:: {module_name}.{name}"
    if inspect.isclass(exported):
        # `inherited-members` lists the base classes whose members are left out.
        external_bases = [
            base.__name__ for base in exported.__mro__ if not base.__module__.startswith("bidarena")
        ]
        options = f"   :members:\n   :inherited-members: {', '.join(external_bases)}"
        return f".. autoclass:: {module_name}.{name}\n{options}"
    names = ", ".join(f"`{key}`" for key in exported)
    return (
        f".. py:data:: {name}\n   :module: {module_name}\n\n"
        f"   The :class:`~bidarena.registry.Registry` of each {exported.noun}: {names}."
    )


def generate_api_reference():
    """Yield a Markdown section for each public module, with its functions first."""
    for module_name in PUBLIC_MODULES:
        module = importlib.import_module(module_name)
        exports = {name: getattr(module, name) for name in list_exports(module)}
        yield f"## `{module_name}`\n\n{inspect.getdoc(module)}"
        for name in sorted(exports, key=lambda name: (name.isupper(), name[0].isupper(), name)):
            if not inspect.ismodule(exports[name]):
                yield f"```{{eval-rst}}\n{format_directive(module_name, name, exports[name])}\n```"
    yield "## Registries"
    yield "```{eval-rst}\n.. autoclass:: bidarena.registry.Registry\n   :members:\n```"


def capture_help(arguments):
    """Return the output of `bidarena ARGUMENTS --help`, without colors."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            cli.main([*arguments, "--help"])
        except SystemExit as exit_request:
            if exit_request.code:
                raise RuntimeError(f"`--help` failed for the command {arguments}.") from None
    return re.sub(r"\x1b\[[\d;]*m", "", stdout.getvalue()).strip()


def generate_cli_reference():
    """Yield a Markdown section for each command and subcommand."""
    os.environ["COLUMNS"] = "80"
    subcommands = {"dataset": cli.DATASET_COMMANDS, "train": [EXAMPLE_LEARNER]}
    for command in cli.COMMANDS:
        for arguments in [command], *([command, name] for name in subcommands.get(command, ())):
            heading = f"{'#' * (len(arguments) + 1)} `bidarena {' '.join(arguments)}`"
            yield f"{heading}\n\n```text\n{capture_help(arguments)}\n```"


def append_generated_text(app, page_name, source):
    generators = {"reference/api": generate_api_reference, "reference/cli": generate_cli_reference}
    if page_name in generators:
        source[0] = "\n\n".join([source[0], *generators[page_name]()])


def list_outdated_pages(app, environment, added, changed, removed):
    """Rebuild the generated pages every time, because they depend on the package's code."""
    return ["reference/api", "reference/cli"]


def escape_code_suffixes(app, object_type, name, documented_object, options, lines):
    """Escape a suffix after a code span, such as a plural s, which reStructuredText rejects."""
    lines[:] = [re.sub(r"(?<![\w`:])(`[^`\s][^`]*`)(?=\w)", r"\1\\ ", line) for line in lines]


def escape_type_underscores(app, object_type, name, documented_object, options, lines):
    """Escape the last character of a type such as `numpy.object_`, which would start a link."""
    for index, line in enumerate(lines):
        if line.startswith(":vartype"):
            lines[index] = re.sub(r"(?<=[a-z])_(?=[],]|$)", r"\\_", line)


def setup(app):
    app.connect("source-read", append_generated_text)
    app.connect("env-get-outdated", list_outdated_pages)
    # Napoleon converts the docstring sections at the default priority, 500.
    app.connect("autodoc-process-docstring", escape_code_suffixes, priority=400)
    app.connect("autodoc-process-docstring", escape_type_underscores, priority=600)
