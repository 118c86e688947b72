"""Builds the report of a tournament."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bidarena.benchmarks.provenance import Provenance, format_settings
from bidarena.benchmarks.tournaments.config import DEFAULTS
from bidarena.benchmarks.tournaments.ratings import MEAN_RATING, PRIOR_STD
from bidarena.benchmarks.tournaments.standings import ArenaStandings, Standings
from bidarena.reports import model
from bidarena.reports.builders.evaluation import KPI_COLUMNS, KPI_NOTE, SCORE_NOTE
from bidarena.reports.model import Cell, Chart, Column, Report, Row, Section, Series, Table
from bidarena.utils.text import deduplicate_names, format_command, pluralize

_MAX_MATRIX_AGENTS, _MAX_CHART_LINES = 24, 10
_MAX_MATRIX_CELLS = 4000  # The total over all arenas, which limits the size of an HTML report.
_SCORE_COLUMN = Column("score", "score", ",.2f", True)
_RANKING_COLUMNS = (
    Column("agent", "agent"),
    _SCORE_COLUMN,
    Column("expected score", "expected_score", ",.2f", True),
    Column("rating", "rating", ",.0f", True),
    Column("win rate", "win_rate", ".0%"),
    Column("Nash mix", "nash", ".0%"),
    Column("budget used", "budget_used", ".0%"),
    Column("within target CPA", "within_target", ".0%"),
)
_MARKET_COLUMNS = (
    Column("revenue", "revenue", ",.0f", True),
    Column("liquid welfare", "liquid_welfare", ",.0f", True),
)
_INVASION_COLUMNS = (
    Column("resident", "resident"),
    Column("invader", "invader"),
    Column("invading seats", "invaders", "d"),
    Column("gain", "gain", "+,.2f", True),
    Column("expected gain", "expected_gain", "+,.2f", True),
    *_MARKET_COLUMNS,
)
_FORMAT_NOTES = {
    "head-to-head": "In a match, two agents split the seats, and then swap them on the same day.",
    "free-for-all": "In a match, all agents share one market, and each takes each seat once.",
    "invasion": "In a match, some seats switch from a resident agent to an invader.",
}
_INVASION_NOTE = (
    "A gain is a switching seat's score minus its score on the same day when no seat switched. "
    "Forfeited matches are excluded."
)


def build_tournament_report(standings: Standings, brief: bool = False) -> Report:
    """Build the report. A `brief` report, for a terminal, has fewer and smaller tables."""
    manifest, arenas, warnings = standings.manifest, standings.arena_standings, []
    max_agents = min(_MAX_MATRIX_AGENTS, max(int((_MAX_MATRIX_CELLS / len(arenas)) ** 0.5), 4))
    tables = [] if brief and len(manifest["mechanisms"]) == 1 else _make_score_tables(standings)
    tables.append(_make_mechanism_table(standings.mechanisms()))
    if forfeits := standings.forfeits:
        names = ", ".join(dict.fromkeys(row["agent"] for row in forfeits))
        warnings.append(f"Some matches were forfeited, by {names}. See Forfeits.")
        tables.append(_make_forfeit_table(forfeits))
    if not standings.finished:
        warnings.append("The tournament is unfinished. Only its complete days are counted.")
    notes = [
        f"{_FORMAT_NOTES[manifest['format_name']]} Opponents react, as in the live protocol. The "
        "higher summed score wins, and parentheses give 95% intervals over days.",
        f"{SCORE_NOTE} Expected score is its mean over the sampling of conversions. Agents are "
        "ranked by score, since a win can also come from raising an opponent's prices.",
        f"Ratings are Bradley-Terry on the Elo scale, with a normal prior of {MEAN_RATING:,.0f} ± "
        f"{PRIOR_STD:.0f}. The Nash mix is the mixture of agents that none outscores on average. "
        "It describes the differences in score, and is not an equilibrium of the market.",
        *model.format_weights_notes((row["agent"], row["weights"]) for row in standings.rows()),
        "Run with bidarena {bidarena}, on {split} seed {seed}.".format_map(manifest),
    ]
    title = f"{manifest['format_name'].capitalize()} tournament of {len(manifest['agents'])} agents"
    sections = [_make_arena_section(arena, 8 if brief else max_agents) for arena in arenas]
    provenance = _get_provenance(manifest, standings.finished)
    return Report(
        model.format_title(title, provenance.changes), sections, tables, notes, provenance.command,
        standings.rows(), warnings, settings=provenance.settings,
    )  # fmt: skip


def _make_arena_section(standings: ArenaStandings, max_agents: int) -> Section:
    rows, pairs = standings.ranking, standings.compute_pair_rows(max_agents)
    names = [row["agent"] for row in rows[:max_agents]]
    max_difference = max(abs(pair["difference"]) for pair in pairs) or 1

    def make_matrix(title: str, column: Column, get_shade: Callable[[Row], float]) -> Table:
        cells = {name: dict.fromkeys(names, Cell("")) for name in names}
        for pair in pairs:
            cell = model.format_cell(pair, column)._replace(shade=get_shade(pair))
            cells[pair["agent"]][pair["opponent"]] = cell
        return _make_agent_table(title + f", top {max_agents}" * (len(rows) > max_agents), cells)

    def get_difference_shade(pair: Row) -> float:
        """Return a shade from -1 to 1, which is 0 unless the interval excludes 0."""
        difference, low, high = pair["difference"], pair["difference_low"], pair["difference_high"]
        shade = float(np.sign(difference) * (0.25 + 0.75 * abs(difference) / max_difference))
        return shade * (low is not None and low * high > 0)

    wins, differences = Column("", "win_rate", ".0%"), Column("", "difference", "+,.2f", True)
    chart_title, chart_rows = "Score", rows[:_MAX_MATRIX_AGENTS]
    chart_title += f", top {_MAX_MATRIX_AGENTS}" * (len(rows) > _MAX_MATRIX_AGENTS)
    blocks: list[Table | Chart] = [
        _make_ranking_table(rows),
        model.make_interval_chart(
            chart_title, chart_rows, "agent", "score", "mean score per campaign"
        ),
        make_matrix("Win rate of row against column", wins, lambda pair: 2 * pair["win_rate"] - 1),
        make_matrix("Score of row minus column", differences, get_difference_shade),
    ]
    if invasions := standings.compute_invasion_rows(max_invaders := max(max_agents // 3, 4)):
        title = "Gain from switching agents" + f", top {max_invaders}" * (len(rows) > max_invaders)
        blocks.append(Table.from_rows(title, _INVASION_COLUMNS, invasions, _INVASION_NOTE))
    blocks += _make_intraday_charts(standings, names[:_MAX_CHART_LINES])
    market, days = _format_market(rows[0]), pluralize(standings.day_count, "day")
    return Section(f"{market} under {standings.arena.mechanism}, {days}", blocks)


def _make_ranking_table(rows: Sequence[Row]) -> Table:
    has_forfeits = any(row["forfeits"] for row in rows)
    columns = [*_RANKING_COLUMNS, *[Column("forfeits", "forfeits", ",")] * has_forfeits]
    cells = [
        [
            Cell(str(row["rank"]), row["rank"]),
            *(model.format_cell(row, column) for column in columns),
            Cell(model.format_ties(row)),
        ]
        for row in rows
    ]
    headers = ["rank", *(column.header for column in columns), model.TIES_HEADER]
    return Table("Ranking", headers, cells, 2, model.TIES_NOTE)


def _make_agent_table(title: str, cells: Mapping[str, Mapping[str, Cell]]) -> Table:
    """Create a table from `cells`, which is keyed by agent and then by column header."""
    rows = [[Cell(name, name), *row.values()] for name, row in cells.items()]
    return Table(title, ["agent", *next(iter(cells.values()))], rows)


def _format_market(row: Row) -> str:
    return row["scenario"] + f" at {row['budget_scale']:g} x budgets" * (row["budget_scale"] != 1)


def _make_intraday_charts(standings: ArenaStandings, names: Sequence[str]) -> list[Chart]:
    charts: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for name in names:
        budget, spend, welfare, wins = standings.get_curves(name)
        if not budget.any():  # The agent forfeited every match.
            continue
        hours = (24 * np.arange(1, len(budget) + 1) / len(budget)).round(2).tolist()
        spend_steps, win_steps = np.diff([spend, wins], prepend=0)
        for title, y_label, numerators, denominators in (
            ("Spend through a day", "% of budget spent", 100 * spend, budget),
            ("Price through a day", "spend per slot won", spend_steps, win_steps),
            ("CPA through a day", "expected CPA so far / target", spend, welfare),
        ):
            fractions = zip(numerators, denominators, strict=True)
            ratios = [float(f"{a / b:.4g}") if b else None for a, b in fractions]
            charts[title, y_label].append(Series(name, hours, ratios))
    return [Chart(title, "hour", y_label, series) for (title, y_label), series in charts.items()]


def _make_score_tables(standings: Standings) -> list[Table]:
    cells: dict[str, dict[str, dict[str, Cell]]] = defaultdict(lambda: defaultdict(dict))
    for row in standings.rows():
        title = f"Score by agent and mechanism: {_format_market(row)}"
        cells[title][row["agent"]][row["mechanism"]] = model.format_cell(row, _SCORE_COLUMN)
    return [_make_agent_table(title, table_cells) for title, table_cells in cells.items()]


def _make_mechanism_table(rows: Sequence[Row]) -> Table:
    has_pages = any(row["ad_show_ratio"] is not None for row in rows)
    columns = [Column("market", "market"), Column("mechanism", "mechanism"), *_MARKET_COLUMNS]
    columns += [column for column in KPI_COLUMNS if has_pages or column.key == "show_ratio"]
    note = "Means for a day." + f" {KPI_NOTE}" * has_pages
    labeled_rows = ({**row, "market": _format_market(row)} for row in rows)
    return Table.from_rows("Mechanisms, under these bidders", columns, labeled_rows, note)


def _make_forfeit_table(forfeits: Sequence[Row]) -> Table:
    """Create a table of each agent's number of forfeits and their most common cause."""
    rows: dict[str, dict[str, Any]] = {}
    for row in sorted(forfeits, key=lambda row: -row["matches"]):
        rows.setdefault(row["agent"], {**row, "matches": 0})["matches"] += row["matches"]
    columns = [Column("agent", "agent"), Column("matches", "matches")]
    columns.append(Column("most common cause", "cause"))
    note = "A forfeit loses the match and scores 0. The house agent takes its seats."
    return Table.from_rows("Forfeits", columns, rows.values(), note)


def _get_provenance(manifest: Mapping[str, Any], is_finished: bool) -> Provenance:
    """Read the provenance from `manifest`, which has only the name of an agent object."""

    def get_specs(key: str) -> list[str]:
        return [record["spec"] or f"<{name}>" for name, record in manifest[key].items()]

    specs, names = get_specs("agents"), list(manifest["agents"])
    options = {"agents": specs, "names": names != deduplicate_names(specs) and names}
    options |= {"scenario": get_specs("scenarios"), "mechanisms": get_specs("mechanisms")}
    options |= {"budget_scale": manifest["budget_scales"], "format": manifest["format_name"]}
    options |= {key: manifest[key] for key in ("invaders", "days", "seed", "split", "time_limit")}
    changes = [
        f"{key.replace('_', ' ')} {options[key]}"
        for key in ("split", "seed", "time_limit")
        if options[key] != DEFAULTS[key]
    ]
    changes.append(f"invading seats {options['invaders']}" * bool(options["invaders"]))
    settings, has_objects = [], False
    for key in ("scenarios", "mechanisms", "agents"):
        for name, record in manifest[key].items():
            has_objects |= (spec := record["spec"]) is None
            if spec is None or (key == "scenarios" and spec.lower().endswith(".toml")):
                origin = f"{key[:-1]} {name} from {spec or 'a Python object'}"
                stored_settings = (record.get("settings") or {}).items()
                details = [
                    f"{name} = {value}" for name, value in stored_settings if value is not None
                ]
                settings.append(", ".join([origin, *details]))
                changes.append(origin * (key != "agents"))
    if has_objects or not is_finished:
        return Provenance(None, (*format_settings(options), *settings), tuple(changes))
    return Provenance(format_command("tournament", options), tuple(settings), tuple(changes))
