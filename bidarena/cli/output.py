"""Prints tables and JSON to standard output, and progress bars to standard error."""

import contextlib
import json
import os
import sys
import textwrap
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bidarena.errors import UserCodeError
from bidarena.utils.text import sanitize_text

if TYPE_CHECKING:
    from bidarena.reports.model import Report


@contextlib.contextmanager
def redirect_prints() -> Iterator[None]:
    """Redirect standard output to standard error, including that of workers started meanwhile.

    This keeps the output of users' code out of the results. If that code calls `sys.exit`, a
    `UserCodeError` is raised, so that the command cannot appear to have succeeded.
    """
    sys.stdout.flush()
    stdout_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except SystemExit as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        call = f"sys.exit({'' if error.code is None else repr(error.code)})"
        raise UserCodeError(f"{frame.filename}, line {frame.lineno}, called {call}.") from error
    finally:
        os.dup2(stdout_descriptor, 1)
        os.close(stdout_descriptor)


def show_progress[Item](items: Iterable[Item], total: int | None, label: str, /) -> Iterator[Item]:
    """Yield `items`, with a transient progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        yield from progress.track(items, total, description=label)


def print_choices(usage: str, description: str, summaries: Mapping[str, str], example: str) -> None:
    """Print the help text of a command whose first argument is a key of `summaries`."""
    print(f"usage: {usage} [OPTIONS]\n\n{description} Run `{usage} --help` for its options.\n")
    print(*(f"  {name:17}{summary}" for name, summary in summaries.items()), sep="\n")
    print(f"\nexample:\n  {example}")


def print_json(rows: Iterable[Mapping[str, object]]) -> None:
    """Print `rows` as one JSON array, with one row on each line."""
    sys.stdout.write("[")
    for index, row in enumerate(rows):
        sys.stdout.write(("," if index else "") + "\n" + json.dumps(row, allow_nan=False))
    sys.stdout.write("\n]\n")


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1, note: str = ""
) -> None:
    """Print a table. Cells are never truncated or parsed, and control characters become spaces.

    Args:
        title: The line above the table.
        header: The column names.
        rows: The formatted cells, which may contain line breaks.
        left: The number of leading columns to align left. The others are aligned right.
        note: A paragraph to print below the table.
    """
    from tabulate import tabulate

    cells = [list(map(sanitize_text, header))]
    cells += [["\n".join(map(sanitize_text, cell.split("\n"))) for cell in row] for row in rows]
    alignments = ["left" if index < left else "right" for index in range(len(header))]
    # The header is passed as a row, because tabulate widens each column of `headers` by 2.
    text = tabulate(cells, disable_numparse=True, colalign=alignments)
    rule, header_line, *lines, _ = text.split("\n")
    print(sanitize_text(title), header_line, rule, *lines, sep="\n")
    print(_wrap_text(note) + "\n" * bool(note))


def emit_report(
    report: Report,
    path: Path | None,
    json: bool,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    saved_report: Report | None = None,
) -> None:
    """Save and print `report`. It is printed even if it cannot be saved.

    Args:
        report: The report.
        path: The file to write, or None.
        json: Whether to print the rows as JSON instead of the tables.
        overwrite: Whether to replace `path` if it exists.
        quiet: Whether to omit the tables if the file was written.
        saved_report: A longer report to save instead of `report`.
    """
    is_saved = False
    try:
        if path is not None:
            from bidarena.reports.writing import save_report

            save_report(saved_report or report, path, overwrite=overwrite)
            is_saved = True
    finally:
        if json:
            print_json(report.rows)
        elif not (quiet and is_saved):
            _print_report(report)
    if is_saved and not json:
        print(f"Wrote {path}.")


def _print_report(report: Report) -> None:
    print(report.title, *report.warnings, "", sep="\n")
    for title, tables in report.get_section_tables():
        for table in tables:
            heading = f"{table.title}: {title}" if title and table is tables[0] else table.title
            cells = table.get_cell_texts()
            print_table(heading, table.headers, cells, table.text_column_count, table.note)
    print(*map(_wrap_text, report.notes), sep="\n")


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)
