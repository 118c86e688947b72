"""Reads a tournament's parts, and rejects any that changed after they were written."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bidarena.benchmarks.tournaments import storage
from bidarena.benchmarks.tournaments.formats import Pairing
from bidarena.errors import BidarenaError
from bidarena.market.outcomes import OUTCOME_FIELDS, CampaignOutcomes
from bidarena.market.random import DayId
from bidarena.utils.files import compute_checksum


def read_verified_parts(
    directory: Path, columns: Sequence[str] = storage.SEAT_SCHEMA.names
) -> Iterator[tuple[Path, pa.Table, storage.Curves]]:
    """Yield each part's path, a table with at least `columns`, and its curves."""
    # A running tournament stores a checksum before its part, so the parts are listed first.
    paths, manifest = storage.list_parts(directory), storage.read_manifest(directory)
    for path in paths:
        if "checksums" in manifest:
            table, curves = storage.read_part(path, columns)
            is_intact = manifest["checksums"].get(path.name) == compute_checksum(path)
        else:  # Releases 0.1.0 and 0.2.0 stored no checksums.
            table, curves = storage.read_part(path)
            try:
                is_intact = _has_expected_seats(table, manifest) and _has_valid_sums(table, curves)
            except TypeError, ValueError, IndexError:
                is_intact = False
        if not is_intact:
            raise BidarenaError(
                f"{path} is corrupt: it was edited, or is not a part of this tournament. Delete "
                "it, and resume the tournament."
            )
        yield path, table, curves


def find_match_rows(table: pa.Table) -> list[slice]:
    """Return the rows of each match in a part."""
    starts = np.flatnonzero((table["game"].to_numpy() == 0) & (table["seat"].to_numpy() == 0))
    return [slice(*bounds) for bounds in pairwise([*starts.tolist(), len(table)])]


def _has_expected_seats(table: pa.Table, manifest: storage.Manifest) -> bool:
    """Return whether each match has the games and the seat assignment of its day."""
    pairing = Pairing(manifest["format_name"], manifest["invaders"])
    games, seats, days, agents, labels = (
        table[name].to_numpy() for name in ("game", "seat", "day", "agent", "match")
    )
    split: Any = manifest["split"]
    for rows in (matches := find_match_rows(table)):
        names, seat_count = json.loads(labels[rows.start]), int(seats[rows].max()) + 1
        if seat_count > len(seats[rows]):
            return False
        day = DayId(manifest["seed"], int(days[rows.start]), split)
        sides = pairing.assign_seats(len(names), seat_count, day)
        expected = [*np.indices(sides.shape), np.array(names, object)[sides]]
        actual = games[rows], seats[rows], agents[rows]
        if not all(map(np.array_equal, map(np.ravel, expected), actual, strict=True)):
            return False
    return matches[0].start == 0


def _has_valid_sums(table: pa.Table, curves: storage.Curves) -> bool:
    """Return whether the rows agree with their own scores, and with the totals in `curves`."""
    table = table.filter(table["forfeit"].is_null())
    outcomes = CampaignOutcomes(*(table[name].to_numpy() for name in OUTCOME_FIELDS))
    totals = [outcomes.budget.sum(), outcomes.spend.sum(), outcomes.campaign_welfare.sum()]
    curve_totals = np.sum([curve[:3, -1] for curve in curves.values()], 0) / storage.CURVE_SCALE
    rounding_error = len(table) / storage.CURVE_SCALE
    return np.allclose(totals, curve_totals.astype(float), 1e-9, rounding_error) and all(
        np.allclose(table[name].to_numpy(), getattr(outcomes, name), 1e-6, 0)
        for name in ("score", "expected_score")
    )
