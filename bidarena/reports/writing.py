"""Writes a report as HTML, Markdown, CSV, LaTeX or SVG. Each format escapes users' names."""

from pathlib import Path
from typing import TYPE_CHECKING

from bidarena.errors import BidarenaError
from bidarena.reports.model import Report
from bidarena.reports.writers.html import render_html
from bidarena.reports.writers.svg import render_svg
from bidarena.reports.writers.text import render_csv, render_latex, render_markdown
from bidarena.utils.files import PathLike, atomic_path, check_output_path

if TYPE_CHECKING:
    from bidarena.reports.builders import dispatch

type Result = dispatch.Result  # A `type` alias is lazy, so `inspect.signature` needs no import.

_RENDERERS = {".html": render_html, ".md": render_markdown, ".csv": render_csv}
_RENDERERS |= {".tex": render_latex, ".svg": render_svg}


def check_report_path(out: PathLike | None, overwrite: bool = False) -> Path | None:
    """Validate `out` as the path of a report, and return it as a `Path`. None is returned as is."""
    return check_output_path(out, "report", _RENDERERS, overwrite)


def save_report(report: Report, path: Path, *, overwrite: bool = False) -> None:
    """Write `report` atomically, in the format that the suffix of `path` selects."""
    with atomic_path(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(_RENDERERS[path.suffix.lower()](report), "utf-8")


def write_report(result: Result, out: PathLike, *, overwrite: bool = False) -> None:
    """Write a report on a result.

    Args:
        result: The return value of `evaluate`, `compare`, `benchmark` or `tournament`.
        out: The output file, whose suffix is `.html`, `.md`, `.csv`, `.tex` or `.svg`.
        overwrite: Whether to replace `out` if it exists.

    Raises:
        BidarenaError: If `result` has any other type, or `out` has an unknown suffix, is not
            writable, or exists without `overwrite`.
    """
    from bidarena.reports.builders.dispatch import build_report  # The simulator is slow to import.

    if (path := check_report_path(out, overwrite)) is None:
        raise BidarenaError("`out` must be the path of the report file, got None.")
    save_report(build_report(result), path, overwrite=overwrite)
