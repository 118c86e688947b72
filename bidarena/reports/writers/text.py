"""Renders a report as Markdown, LaTeX or CSV."""

import csv
import html
import io
import re

from bidarena.reports.model import Report, Table
from bidarena.utils.text import sanitize_text

_LATEX_ESCAPES = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # After `\\`, these would be its arguments.
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$",
}  # fmt: skip


def render_markdown(report: Report) -> str:
    """Render the tables, notes and command of `report` as Markdown."""
    parts = [f"# {_escape_markdown(report.title)}", *map(_escape_markdown, report.warnings)]
    for title, tables in report.get_section_tables():
        parts += [f"## {_escape_markdown(title)}"] if title else []
        parts += map(_render_markdown_table, tables)
    parts += ["## Method", *map(_escape_markdown, report.notes)]
    for heading, lines in report.get_reproduction_blocks():
        parts += [heading, "\n".join(f"    {sanitize_text(line)}" for line in lines)]
    return "\n\n".join(parts) + "\n"


def _escape_markdown(text: str) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]|~#$]", r"\\\g<0>", sanitize_text(text)), quote=False)


def _render_markdown_table(table: Table) -> str:
    alignments = [":--"] * table.text_column_count + ["--:"] * (
        len(table.headers) - table.text_column_count
    )
    rows = [table.headers, alignments, *table.get_cell_texts()]
    lines = "\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)
    title, note = _escape_markdown(table.title), _escape_markdown(table.note)
    return f"**{title}**\n\n{lines}\n\n{note}".strip()


def render_latex(report: Report) -> str:
    """Render the tables of `report` for inclusion in a LaTeX document that uses booktabs."""
    comments = ["Needs booktabs.", report.title, *report.notes]
    for heading, lines in report.get_reproduction_blocks():
        comments += [heading, *lines]
    parts = ["\n".join(f"% {_escape_latex(comment)}" for comment in comments)]
    for title, tables in report.get_section_tables():
        for table in tables:
            note = " ".join([*report.warnings, table.note]).strip()
            caption = ". ".join(filter(None, [table.title, report.title, title, note]))
            parts.append(_render_latex_table(table, caption))
    return "\n\n".join(parts) + "\n"


def _escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", sanitize_text(text).translate(str.maketrans(_LATEX_ESCAPES)))


def _render_latex_table(table: Table, caption: str) -> str:
    cell_rows = [table.headers, *table.get_cell_texts()]
    header, *rows = (" & ".join(map(_escape_latex, cells)) + r" \\" for cells in cell_rows)
    alignments = "l" * table.text_column_count + "r" * (
        len(table.headers) - table.text_column_count
    )
    lines = [r"\begin{table}[ht]", r"\centering\small", rf"\caption{{{_escape_latex(caption)}}}"]
    lines += [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"])


def render_csv(report: Report) -> str:
    """Render the rows of `report` as CSV, with a header line."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerows([report.rows[0], *(map(_escape_formula, row.values()) for row in report.rows)])
    return buffer.getvalue()


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
