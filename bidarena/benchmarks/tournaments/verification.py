"""Reruns stored matches, so that a resume never mixes two versions of a component."""

import json
from functools import partial
from pathlib import Path

import pyarrow as pa

from bidarena.benchmarks.tournaments import storage
from bidarena.benchmarks.tournaments.formats import Arena
from bidarena.benchmarks.tournaments.integrity import find_match_rows, read_verified_parts
from bidarena.benchmarks.tournaments.match import MatchSpec, run_matches
from bidarena.errors import BidarenaError
from bidarena.utils.files import RESTART_HINT
from bidarena.utils.tables import find_rerun_problem

_TIMEOUT_CAUSE = "It took more than"  # Format 1 stores only the text of a forfeit's cause.


def verify_stored_matches(directory: Path, manifest: storage.Manifest, context: bytes) -> None:
    """Raise a `BidarenaError` unless the components in `context` reproduce the stored rows."""

    def rerun_match(spec: MatchSpec) -> pa.Table:
        results = run_matches(context, manifest["time_limit"], [spec])
        return _drop_causes(storage.make_seat_table(results, manifest["format_name"] == "invasion"))

    for spec, stored in _select_matches(directory).items():
        if problem := find_rerun_problem(_drop_causes(stored), partial(rerun_match, spec)):
            raise BidarenaError(
                f"Cannot resume {directory}: a rerun of day {spec.day} with the agents "
                f"{', '.join(map(repr, spec.agents))}, the mechanism {spec.arena.mechanism!r} and "
                f"the scenario {spec.arena.scenario!r} {problem}. {RESTART_HINT}"
            )


def _select_matches(directory: Path) -> dict[MatchSpec, pa.Table]:
    """Return stored matches that cover each agent in each arena, and each agent that fails.

    A timeout depends on the machine's load, so a match with one is the last choice.
    """
    selected: dict[object, tuple[bool, MatchSpec, pa.Table]] = {}
    for _, table, _ in read_verified_parts(directory):
        matches = find_match_rows(table)
        first_rows = table.select([*Arena._fields, "match", "day"]).take([m.start for m in matches])
        for rows, row in zip(matches, first_rows.to_pylist(), strict=True):
            arena = Arena._make(row[name] for name in Arena._fields)
            spec = MatchSpec(arena, tuple(json.loads(row["match"])), row["day"])
            causes: dict[str, str | None] = dict.fromkeys(spec.agents)
            if (column := table["forfeit"][rows]).null_count < len(column):
                causes = dict(
                    zip(table["agent"][rows].to_pylist(), column.to_pylist(), strict=True)
                )
            has_timeout = any(str(cause).startswith(_TIMEOUT_CAUSE) for cause in causes.values())
            for name, cause in causes.items():
                key = name if cause and not has_timeout else (arena, name)
                if key not in selected or selected[key][0] > has_timeout:
                    selected[key] = has_timeout, spec, table.take([*range(rows.start, rows.stop)])
    return {spec: table for _, spec, table in selected.values()}


def _drop_causes(table: pa.Table) -> pa.Table:
    """Replace each forfeit's cause, whose wording depends on the release, with a boolean."""
    return table.drop_columns("forfeit").append_column("forfeit", table["forfeit"].is_valid())
