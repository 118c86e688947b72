"""Builds the report on the benchmark suite, which docs/results/leaderboard.md shows."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from bidarena.benchmarks.provenance import Provenance, format_settings
from bidarena.benchmarks.reproductions.cbd.published import CBD_BUDGET_SCALES, CBD_CONVERSIONS
from bidarena.benchmarks.suite.definition import POPULATIONS, RETRAINED_AGENT, SUITE, Suite
from bidarena.benchmarks.suite.leaderboard import Leaderboard
from bidarena.reports import model
from bidarena.reports.builders.evaluation import (
    KPI_NOTE,
    MECHANISM_COLUMNS,
    ORACLE_NOTE,
    SCORE_NOTE,
)
from bidarena.reports.model import Cell, Chart, Column, Report, Row, Section, Table, format_cell
from bidarena.utils.text import pluralize

_AGENT_COLUMN = Column("agent", "agent")
_SHARE_COLUMN = Column("share of oracle", "oracle_share", ".1%", True)
_REMAKE_COMMAND = "bidarena benchmark --remake leaderboard.parquet"


def build_leaderboard_report(board: Leaderboard, brief: bool = False) -> Report:
    """Build the report on `board`.

    A `brief` report has only the ranking and the newly evaluated agents' `threshold` results.
    """
    suite, rows = board.results.suite, board.rows()
    agents = [row["agent"] for row in rows]
    sections = [Section("Agents against live opponents", _build_live_blocks(suite, rows, brief))]
    if not brief:
        sections += [
            Section("The CBD paper's Table 1", _build_cbd_tables(board)),
            Section("All agents under the threshold protocol", _build_share_tables(board, agents)),
            Section("Mechanisms, under truthful bids", _build_mechanism_tables(board)),
            Section("Agents x mechanisms", _build_page_tables(board)),
        ]
    elif board.entered:
        selected_agents = [agent for agent in agents if agent in {*board.entered, agents[0]}]
        sections.append(Section("", _build_share_tables(board, selected_agents)))
    notes = [
        f"Every day is a benchmark day of seed {suite.seed}, published with bidarena "
        f"{board.results.bidarena_version}. Parentheses give 95% intervals over days. Where an "
        "agent has several training seeds, a figure is their mean, and otherwise one checkpoint's.",
        f"{SCORE_NOTE} {ORACLE_NOTE}",
    ]
    rank_summaries = [
        f"{row['agent']}, run with bidarena {row['bidarena']}, has "
        f"{format_cell(row, _SHARE_COLUMN).text} of the oracle, and ranks {row['rank']} of "
        f"{len(rows)}{', in a tie' * bool(row['tied_ranks'])}."
        for row in rows
        if row["entered"]
    ]
    notes, warnings = (notes + rank_summaries, []) if brief else (notes, rank_summaries)
    sections = [section for section in sections if section.blocks]
    changed = {key: value for key, value in asdict(suite).items() if value != getattr(SUITE, key)}
    provenance, settings = (
        board.provenance or Provenance(_REMAKE_COMMAND),
        [*format_settings(changed)],
    )
    title = model.format_title(f"The bidarena leaderboard, {suite.version}", settings)
    command = None if changed and not board.provenance else provenance.command
    return Report(
        title, sections, [], notes, command, rows, warnings,
        has_section_selector=False, settings=[*provenance.settings, *settings],
    )  # fmt: skip


def _build_live_blocks(suite: Suite, rows: Sequence[Row], brief: bool) -> list[Table | Chart]:
    columns = [_AGENT_COLUMN, _SHARE_COLUMN]
    for name in suite.scenarios:
        columns.append(Column(f"{name} score", f"{name}_score", ",.1f", True))
        columns.append(Column(f"{name} share of oracle", f"{name}_oracle_share", ".1%"))
    columns.append(Column("training seeds", "training_seeds", "d"))
    cells = [
        [
            Cell(str(row["rank"]), row["rank"]),
            *(format_cell(row, column) for column in columns),
            Cell(model.format_ties(row)),
            Cell(_format_note(suite, row)),
        ]
        for row in rows
    ]
    headers = ["rank", *(column.header for column in columns), model.TIES_HEADER, "note"]
    note = (
        f"Each agent takes each seat in turn against {suite.rivals}, under {suite.mechanism}, on "
        f"{pluralize(suite.live_days, 'day')} of each scenario. {model.TIES_NOTE}"
    )
    tables = [Table("Ranking", headers, cells, 2, note)]
    if seed_rows := [r for r in rows if r["training_seeds"] > 1 and (r["entered"] or not brief)]:
        tables.append(_build_seed_table(seed_rows))
    if brief:
        return [*tables]
    labeled_rows = [row | {"agent": _format_label(suite, row)} for row in map(dict, rows)]
    title = "How close each bidding agent comes to the best bids in hindsight"
    x_label = "expected score, as % of the best in hindsight (higher is better)"
    chart = model.make_interval_chart(title, labeled_rows, "agent", "oracle_share", x_label, 100)
    chart = chart._replace(
        note=f"{SCORE_NOTE} Each point is a mean over {pluralize(suite.live_days, 'day')} of each "
        f"scenario ({', '.join(suite.scenarios)}). {chart.note}"
    )
    return [chart, *tables, _build_training_table(suite, rows)]


def _format_label(suite: Suite, row: Row) -> str:
    """Format a chart's label: the rank, the name, how the agent learned, and the row's note."""
    source = f"learned from {row['learned_from']}" if row["learned_from"] else ""
    return model.format_title(f"{row['rank']}. {row['agent']}", [source, _format_note(suite, row)])


def _format_note(suite: Suite, row: Row) -> str:
    """Format a ranking row's note, from the stored descriptions of its training markets."""
    markets = {name: row[f"{name}_weights"] or name for name in suite.scenarios}
    transferred = [name for name in markets if not markets[name].startswith((name, "varied"))]
    notes = [f"evaluated here, with bidarena {row['bidarena']}"] if row["entered"] else []
    return "; ".join(notes + [f"not trained for {', '.join(transferred)}"] * bool(transferred))


def _build_seed_table(rows: Sequence[Row]) -> Table:
    cells = []
    for row in rows:
        shares = row["oracle_share_by_seed"]
        std, share_list = 100 * statistics.stdev(shares), ", ".join(f"{s:.1%}" for s in shares)
        cells.append([format_cell(row, _AGENT_COLUMN), Cell(share_list), Cell(f"{std:.2f}", std)])
    headers = ["agent", "share of oracle, by seed", "standard deviation, in points"]
    return Table("The spread over training seeds", headers, cells, 2)


def _build_training_table(suite: Suite, rows: Sequence[Row]) -> Table:
    columns = [
        _AGENT_COLUMN,
        Column("learned from", "learned_from"),
        Column("trained for", "trained_for"),
        Column("parameters", "parameters", ","),
        Column("training seconds", "training_seconds", ",.0f"),
    ]
    keys = [f"{scenario}_weights" for scenario in suite.scenarios]
    learner_rows = (
        {**row, "trained_for": "; ".join(dict.fromkeys(row[key] for key in keys))}
        for row in rows
        if row["learned_from"]
    )
    note = f"Sizes and times are of the weights that play {suite.scenarios[0]}, and leave out "
    return Table.from_rows("The learners", columns, learner_rows, note + "making the data.")


def _build_pivot_table(
    title: str, label_header: str, entries: Iterable[tuple[str, str, Cell]], note: str = ""
) -> Table:
    """Pivot `entries` of (row label, column header, cell), keeping their order of appearance."""
    cells = {(label, header): cell for label, header, cell in entries}
    labels, headers = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    rows = [
        [Cell(label, label), *(cells.get((label, header), Cell("-")) for header in headers)]
        for label in labels
    ]
    return Table(title, [label_header, *headers], rows, 1, note)


def _group_threshold_rows(board: Leaderboard, agents: Sequence[str]) -> dict[str, list[Row]]:
    """Group the `threshold` rows of `agents` by scenario, in the order of `agents`."""
    groups: dict[str, list[Row]] = {}
    rows = (row for row in board.threshold() if row["agent"] in agents)
    for row in sorted(rows, key=lambda row: agents.index(row["agent"])):
        groups.setdefault(row["scenario"], []).append(row)
    return groups


def _format_budget(row: Row) -> str:
    return f"{row['budget_scale']:.0%} budget"


def _format_cbd_cell(row: Row) -> Cell:
    """Format a row's conversions, followed by the CBD paper's figure."""
    cell = format_cell(row, Column("", "conversions", ",.1f", True))
    scale_index = CBD_BUDGET_SCALES.index(row["budget_scale"])
    published = CBD_CONVERSIONS[row["scenario"]][row["agent"]][scale_index]
    return cell._replace(text=f"{cell.text} / {published:.1f}")


def _build_cbd_tables(board: Leaderboard) -> list[Table]:
    days, tables = pluralize(board.results.suite.threshold_days, "day"), []
    note = (
        f"Conversions under the threshold protocol, on {days}. "
        "The paper's figure follows the slash. The data differ: it plays Alibaba's logs, and we "
        "play simulated days with our own, smaller networks. Compare the order, not the numbers. "
        "Conversions ignore the target CPA, so bidding too much raises them."
    )
    for scenario, rows in _group_threshold_rows(board, list(CBD_CONVERSIONS["sparse"])).items():
        if scenario in CBD_CONVERSIONS:
            entries = ((row["agent"], _format_budget(row), _format_cbd_cell(row)) for row in rows)
            tables.append(_build_pivot_table(f"Conversions on {scenario}", "agent", entries, note))
    return tables


def _build_share_tables(board: Leaderboard, agents: Sequence[str]) -> list[Table]:
    days, tables = pluralize(board.results.suite.threshold_days, "day"), []
    for scenario, rows in _group_threshold_rows(board, agents).items():
        title = f"Share of the oracle on {scenario}, under the threshold protocol, over {days}"
        entries = ((r["agent"], _format_budget(r), format_cell(r, _SHARE_COLUMN)) for r in rows)
        tables.append(_build_pivot_table(title, "agent", entries))
    return tables


def _build_mechanism_tables(board: Leaderboard) -> list[Table]:
    suite, tables = board.results.suite, []
    seeds = pluralize(suite.compare_seeds, "seed")
    note = (
        f"No budgets. {suite.compare_pages:,} pages for each of {seeds}, "
        f"over which the intervals are, and regret on {suite.regret_pages} of each. A learned "
        f"mechanism is one checkpoint, trained for that market. {KPI_NOTE}"
    )
    for scenario in suite.page_scenarios:
        if rows := [row for row in board.results.mechanisms if row["scenario"] == scenario]:
            rows.sort(key=lambda row: -row["welfare"])
            tables.append(Table.from_rows(scenario, MECHANISM_COLUMNS, rows, note))
    return tables


def _build_page_tables(board: Leaderboard) -> list[Table]:
    suite, tables = board.results.suite, []
    market_rows = sorted(board.page_markets(), key=lambda row: POPULATIONS.index(row["protocol"]))
    if not market_rows:
        return []
    agent_order = [*suite.page_agents, RETRAINED_AGENT]
    agent_rows = sorted(board.page_agents(), key=lambda row: agent_order.index(row["agent"]))
    note = (
        f"A free-for-all on {suite.page_scenarios[0]}: {pluralize(suite.page_days, 'day')} of "
        f"{suite.pages:,} pages, with budgets to match, and each agent in each seat. "
        f"{RETRAINED_AGENT} learned from {pluralize(suite.retraining_days, 'day')} of logs under "
        "that mechanism. The other learners are transferred. Each is one checkpoint."
    )
    for key in ("score", "expected_score"):
        title, column = key.replace("_", " ").capitalize(), Column("", key, ".2f", True)
        entries = ((row["mechanism"], row["agent"], format_cell(row, column)) for row in agent_rows)
        tables.append(_build_pivot_table(title, "mechanism", entries, note * (key == "score")))
    note = (
        "All have budgets, on the same days. Truthful: every seat bids its target CPA until its "
        f"money ends. Adaptive: half are pacer and half {RETRAINED_AGENT}. Liquid welfare caps "
        "each advertiser's part at its budget."
    )
    for key in ("welfare", "liquid_welfare", "revenue"):
        title = f"{key.replace('_', ' ').capitalize()}, relative to ugsp's, by bidder population"
        column = Column("", f"{key}_gain", "+.1%", True)
        entries = ((r["mechanism"], r["protocol"], format_cell(r, column)) for r in market_rows)
        tables.append(_build_pivot_table(title, "mechanism", entries, note * (key == "welfare")))
    return tables
