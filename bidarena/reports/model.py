"""The content of a report, independent of its file format. Every string is plain text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from bidarena.utils.text import pluralize

Row = Mapping[str, Any]
TIES_HEADER = "tied with ranks"
TIES_NOTE = (
    "Tied entries are not significantly different, by t-tests paired by day, with Holm's "
    "correction over all pairs at 5%."
)


class Column(NamedTuple):
    """Specifies how the value under `key` in each row is displayed."""

    header: str
    key: str
    format_spec: str | None = None  # The format of a number, or None for text.
    has_interval: bool = False  # Whether to append the confidence interval.


class Cell(NamedTuple):
    text: str
    value: Any = None  # The sort key.
    shade: float = 0.0  # The background color, from -1 (worst) to 1 (best).


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    text_column_count: int = 1  # The number of leading text columns, which are aligned left.
    note: str = ""

    @classmethod
    def from_rows(
        cls, title: str, columns: Sequence[Column], rows: Iterable[Row], note: str = ""
    ) -> Table:
        """Create a table by formatting each of `columns` in each of `rows`."""
        cells = [[format_cell(row, column) for column in columns] for row in rows]
        text_indices = [index for index, column in enumerate(columns) if column.format_spec is None]
        return cls(title, [column.header for column in columns], cells, text_indices[-1] + 1, note)

    def get_cell_texts(self) -> list[list[str]]:
        """Return the text of each cell, as [row][column]."""
        return [[cell.text for cell in row] for row in self.rows]


class Series(NamedTuple):
    """One point with its interval or, without `margins`, a line whose `x` rises evenly from 0."""

    name: str
    x: Sequence[Any]
    y: Sequence[Any]
    margins: tuple[float, float] | None = None  # The distances to the lower and upper bounds.
    remark: str = ""  # Displayed beside the name.


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    note: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Table | Chart]


@dataclass(frozen=True)
class Report:
    """A report, ready for any writer.

    Attributes:
        title: The title.
        main_sections: The sections of tables and charts.
        summary_tables: The tables that aggregate over all sections.
        notes: The paragraphs that describe the method.
        command: The command that reproduces the results, or None if no command does.
        rows: The rows for CSV and JSON output.
        warnings: The paragraphs to display below the title.
        has_section_selector: Whether an HTML page displays one section at a time.
        settings: One line for each input that `command` does not state.
    """

    title: str
    main_sections: Sequence[Section]
    summary_tables: Sequence[Table]
    notes: Sequence[str]
    command: str | None
    rows: Sequence[Row]
    warnings: Sequence[str] = ()
    has_section_selector: bool = True
    settings: Sequence[str] = ()

    @property
    def charts(self) -> list[Chart]:
        """The charts of every section, in order."""
        blocks = (block for section in self.main_sections for block in section.blocks)
        return [block for block in blocks if isinstance(block, Chart)]

    def get_reproduction_blocks(self) -> list[tuple[str, Sequence[str]]]:
        """Return the heading and the literal lines of the settings and of the command."""
        if self.command is None:
            return [("No command reproduces this report. Its settings are:", self.settings)]
        settings = [("Settings:", self.settings)] if self.settings else []
        return [*settings, ("To reproduce it:", [self.command])]

    def format_caption(self, section: Section, chart: Chart) -> str:
        """Format the text that lets `chart` be read apart from the rest of the report."""
        titles = [f"{title}." for title in (self.title, section.title) if title]
        return " ".join([*titles, *self.warnings, chart.note]).strip()

    def get_section_tables(self) -> list[tuple[str, list[Table]]]:
        """Return each section's title and tables, for a format that has no charts."""
        summary = [Section("", self.summary_tables)] if self.summary_tables else []
        sections = [*self.main_sections, *summary]
        return [(s.title, [b for b in s.blocks if isinstance(b, Table)]) for s in sections]


def format_cell(row: Row, column: Column) -> Cell:
    """Format the value of `column` in `row`. None is displayed as a hyphen."""
    _, key, format_spec, has_interval = column
    if (value := row[key]) is None:
        return Cell("-")
    if format_spec is None:
        return Cell(str(value), value)
    text = f"{value:{format_spec}}"
    if has_interval and row[f"{key}_high"] is not None:
        text += f" ({row[f'{key}_low']:{format_spec}} to {row[f'{key}_high']:{format_spec}})"
    return Cell(text, value)


def format_ties(row: Row) -> str:
    """Format the `tied_ranks` of `row` as ranges, such as "1, 3-5"."""
    runs = groupby(enumerate(row["tied_ranks"]), lambda pair: pair[1] - pair[0])
    ranges = ([str(rank) for _, rank in run] for _, run in runs)
    return ", ".join("-".join(dict.fromkeys([run[0], run[-1]])) for run in ranges) or "none"


def format_title(title: str, changes: Iterable[str]) -> str:
    """Append the nonempty phrases of `changes` to `title`, in parentheses."""
    return f"{title} ({text})" if (text := ", ".join(filter(None, changes))) else title


def _format_remark(row: Row) -> str:
    """Format a row's forfeits and constraint violations for a chart."""
    counts = (("forfeits", "forfeit"), ("violations", "constraint violation"))
    remarks = [pluralize(row[key], noun) for key, noun in counts if row.get(key)]
    if (share := 1 - row.get("within_target", 1)) > 0 and not row.get("forfeits"):
        remarks.append(f"{100 * share:.3g}% over target CPA")
    return ", ".join(remarks)


def make_interval_chart(
    title: str, rows: Sequence[Row], label: str, key: str, x_label: str, scale: float = 1
) -> Chart:
    """Create a chart of each row's `key` x `scale` with its interval, named by its `label`."""
    series = []
    for row in rows:
        if (value := row[key]) is not None:
            low, high, name = row[f"{key}_low"], row[f"{key}_high"], row[label]
            margins = (0, 0) if high is None else (scale * (value - low), scale * (high - value))
            series.append(Series(name, [scale * value], [name], margins, _format_remark(row)))
    note = "Bars are 95% confidence intervals."
    if any(row[f"{key}_high"] is None for row in rows):
        note = "Points without a bar have too little data for a 95% confidence interval."
    if any(row.get("within_target", 1) < 1 for row in rows):
        note += " Over target CPA is the share of campaigns that violate the CPA constraint."
    return Chart(title, x_label, "", series, note)


def format_weights_notes(pairs: Iterable[tuple[str, str | None]]) -> list[str]:
    """Format one note for each training market in `pairs` of (name, training market or None)."""
    groups: dict[str, list[str]] = {}
    for name, trained_for in dict.fromkeys(pairs):
        if trained_for:
            groups.setdefault(trained_for, []).append(name)
    return [f"Trained for {market}: {', '.join(names)}." for market, names in groups.items()]
