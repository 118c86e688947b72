"""Builds the reports on the results of `evaluate` and `compare`."""

from bidarena.benchmarks.comparison import DEFAULT_REGRET_PAGES, Comparison
from bidarena.benchmarks.evaluation_result import Evaluation
from bidarena.reports import model
from bidarena.reports.model import Chart, Column, Report, Section, Table
from bidarena.utils.text import pluralize

KPI_COLUMNS = (
    Column("relevant ads", "positive_ads", ".2f"),
    Column("irrelevant ads", "negative_ads", ".2f"),
    Column("slots filled", "show_ratio", ".1%"),
    Column("pages with ads", "ad_show_ratio", ".1%"),
)
KPI_NOTE = "Relevant and irrelevant ads are the positively and negatively relevant ads per page."
SCORE_NOTE = "Score is a campaign's conversions, with a penalty if its CPA exceeds the target."
ORACLE_NOTE = "Share of oracle is the expected score divided by that of the best bids in hindsight."
MECHANISM_COLUMNS = (
    Column("mechanism", "mechanism"),
    Column("welfare", "welfare", ",.0f", True),
    Column("share of VCG welfare", "welfare_share", ".1%", True),
    Column("revenue", "revenue", ",.0f"),
    *KPI_COLUMNS,
    Column("constraint violations", "violations", ","),
    Column("regret", "regret", ".1%"),
)
_MEASURE_COLUMNS = (
    Column("score", "score", ",.2f", True),
    Column("share of oracle", "oracle_share", ".1%", True),
    Column("conversions", "conversions", ",.1f"),
    Column("expected conversions", "expected_conversions", ",.1f"),
    Column("CPA / target", "cpa_ratio", ".2f"),
    Column("budget used", "budget_used", ".0%"),
    Column("within target CPA", "within_target", ".0%"),
)
_DIFFERENCE_COLUMNS = (
    Column("score", "score_difference", "+,.2f", True),
    Column("expected score", "expected_score_difference", "+,.2f", True),
    Column("share of oracle", "oracle_share_difference", "+.1%", True),
)


def build_evaluation_report(evaluation: Evaluation, per_seat: bool = False) -> Report:
    """Build the report on `evaluation`."""
    rows = evaluation.rows(per_seat)
    first, days = rows[0], pluralize(rows[0]["days"], "day")
    labels = [Column("agent", "agent"), *[Column("seat", "seat", "d")] * per_seat]
    provenance, scale = evaluation.provenance, first["budget_scale"]
    days += f" of {first['split']} seed {first['seed']}"
    source = f"{first['scenario']} under {first['mechanism']} against {first['rivals']}"
    source = "logs" if first["rivals"] == "log" else source
    changes = [*provenance.changes, f"{scale:g} x budget" * (scale != 1)]
    changes.append("no oracle" * (evaluation.oracle is None))
    title = model.format_title(
        f"{first['protocol'].capitalize()} protocol: {source}, {days}", changes
    )

    blocks: list[Table | Chart] = [Table.from_rows("Scores", [*labels, *_MEASURE_COLUMNS], rows)]
    if not per_seat:
        blocks.append(
            model.make_interval_chart("Score", rows, "agent", "score", "mean score per campaign")
        )
    if other_rows := [row for row in rows if row["agent"] != first["agent"]]:
        heading = f"Difference from {first['agent']}, paired by day"
        blocks.append(Table.from_rows(heading, [*labels, *_DIFFERENCE_COLUMNS], other_rows))
    note = (
        "Parentheses give 95% intervals over days."
        if first["days"] > 1
        else "One day gives no interval."
    )
    notes = [
        f"Means per campaign. {note}",
        f"{SCORE_NOTE} {ORACLE_NOTE}",
        "In CPA / target, a campaign with no conversions counts as having one.",
        *model.format_weights_notes(zip(evaluation.agents, evaluation.weights, strict=True)),
    ]
    if first["oracle_score"] and not per_seat:
        notes.append(
            f"The oracle expects {first['oracle_score']:,.2f}. Each campaign's best constant "
            f"multiplier gets {first['best_constant_score'] / first['oracle_score']:.1%}."
        )
    command = provenance.command and provenance.command + " --per-seat" * per_seat
    sections = [Section("", blocks)]
    return Report(title, sections, [], notes, command, rows, settings=provenance.settings)


def build_comparison_report(rows: Comparison) -> Report:
    """Build the report on a comparison."""
    first, columns = (
        rows[0],
        [*MECHANISM_COLUMNS, Column("pages per second", "pages_per_second", ",.0f")],
    )
    table = Table.from_rows("Mechanisms, under truthful bids", columns, rows)
    x_label = "welfare, as % of exact VCG's"
    chart = model.make_interval_chart("Welfare", rows, "mechanism", "welfare_share", x_label, 100)
    notes = [KPI_NOTE, "Parentheses give 95% intervals over seeds."]
    notes += model.format_weights_notes((row["mechanism"], row["weights"]) for row in rows)
    seeds, provenance = pluralize(first["seeds"], f"{first['split']} seed"), rows.provenance
    changes = [*provenance.changes, f"first seed {first['seed']}" * (first["seed"] != 0)]
    changes.append(f"context {first['context']}" * (first["context"] is not None))
    is_default = first["regret_pages"] == DEFAULT_REGRET_PAGES
    changes.append(f"regret on {pluralize(first['regret_pages'], 'page')}" * (not is_default))
    title = f"{first['scenario']}, {first['pages']:,} pages for each of {seeds}"
    title, sections = model.format_title(title, changes), [Section("", [table, chart])]
    return Report(
        title, sections, [], notes, provenance.command, rows, settings=provenance.settings
    )
