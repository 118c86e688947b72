"""Sums a tournament's rows, one part at a time, into the totals that the standings need."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bidarena.benchmarks.tournaments import storage
from bidarena.benchmarks.tournaments.formats import Arena, Pairing
from bidarena.benchmarks.tournaments.integrity import read_verified_parts
from bidarena.benchmarks.tournaments.match import KPIS, MatchSpec
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.outcomes import OUTCOME_FIELDS, CampaignOutcomes

SIDE_SUMS = ("campaigns", "score", "expected_score", "spend", "budget", "within_target", "forfeits")
MARKET_SUMS = ("games", "revenue", "liquid_welfare", *KPIS)
INVASION_SUMS = ("campaigns", "gain", "expected_gain", "games", "revenue", "liquid_welfare")
_KEY_COLUMNS = ("scenario", "mechanism", "budget_scale", "match", "day")


class Schedule:
    """All matches of a manifest. `is_complete`, [arena, matchup, day], marks the stored ones."""

    def __init__(self, manifest: storage.Manifest) -> None:
        self.manifest, self.agents = manifest, list(manifest["agents"])
        self._arena_axes = manifest["scenarios"], manifest["mechanisms"], manifest["budget_scales"]
        self.arenas = list(map(Arena._make, product(*self._arena_axes)))
        self.matchups = Pairing(manifest["format_name"]).list_matchups(self.agents)
        self.is_complete = np.zeros((len(self.arenas), len(self.matchups), manifest["days"]), bool)
        labels = (json.dumps(matchup, ensure_ascii=False) for matchup in self.matchups)
        self._matchup_indices = _index_names(labels)

    def mark_stored_matches(self, directory: Path) -> Self:
        """Mark the matches of every part in `directory` as complete, and return this schedule."""
        for path, table, _ in read_verified_parts(directory, _KEY_COLUMNS):
            self._mark_part(path, table)
        return self

    def generate_missing_matches(self) -> Iterator[MatchSpec]:
        """Yield the incomplete matches by day, so that an interrupted run has complete days."""
        for day in range(self.manifest["days"]):
            for arena, matchup in np.argwhere(~self.is_complete[..., day]):
                yield MatchSpec(self.arenas[arena], self.matchups[matchup], day)

    def trim_manifest(self) -> dict[str, Any]:
        """Return the manifest without the entries that have no rows, and so may still change."""
        arenas, matchups, days = map(np.unique, self.is_complete.nonzero())
        scenarios, mechanisms, scales = zip(*(self.arenas[index] for index in arenas), strict=True)
        agents = {name for index in matchups for name in self.matchups[index]}
        trimmed: dict[str, Any] = dict(self.manifest, days=int(days[-1]) + 1, budget_scales=scales)
        for key, names in ("scenarios", scenarios), ("mechanisms", mechanisms), ("agents", agents):
            trimmed[key] = {name: record for name, record in trimmed[key].items() if name in names}
        return trimmed

    def _mark_part(self, path: Path, table: pa.Table) -> tuple[Int64Array, Int64Array]:
        """Mark the matches of the part `table` as complete.

        Returns:
            Their flat indices in `is_complete`, and each row's index into that array.
        """
        scenarios, mechanisms, budget_scales = self._arena_axes
        try:
            scales, row_scales = np.unique(table["budget_scale"].to_numpy(), return_inverse=True)
            coordinates = (
                _encode_column(table, "scenario", _index_names(scenarios)),
                _encode_column(table, "mechanism", _index_names(mechanisms)),
                np.array([budget_scales.index(scale) for scale in scales], int)[row_scales],
                _encode_column(table, "match", self._matchup_indices),
                table["day"].to_numpy(),
            )
            shape = (*map(len, self._arena_axes), *self.is_complete.shape[1:])
            flat_indices = np.ravel_multi_index(coordinates, shape)
        except (KeyError, ValueError) as error:
            raise BidarenaError(f"{path} contains rows of another tournament.") from error
        matches, row_matches = np.unique(flat_indices, return_inverse=True)
        if self.is_complete.flat[matches].any():
            raise BidarenaError(f"{path} repeats matches of an earlier part.")
        self.is_complete.flat[matches] = True
        return matches, row_matches


class ResultAggregator(Schedule):
    """Sums the rows of each match, so that memory use grows with matches and not with rows.

    Attributes:
        side_sums: [arena, matchup, day, side, `SIDE_SUMS`]
        market_sums: [arena, matchup, day, `MARKET_SUMS`]
        invasion_sums: [arena, matchup, day, `INVASION_SUMS`], by the number of invaders.
        curves: The curves, summed over all parts.
        forfeits: The number of forfeited matches, by agent and cause.
        side_agents: The index of the agent on each side, as [matchup, side].
    """

    def __init__(self, directory: Path, manifest: storage.Manifest) -> None:
        super().__init__(manifest)
        self.side_sums = np.zeros((*self.is_complete.shape, len(self.matchups[0]), len(SIDE_SUMS)))
        self.market_sums = np.zeros((*self.is_complete.shape, len(MARKET_SUMS)))
        self.invasion_sums: dict[int, Float64Array] = {}
        self.curves: storage.Curves = {}
        self.forfeits: Counter[tuple[str, str]] = Counter()
        indices = _index_names(self.agents)
        self.side_agents = np.array([[indices[name] for name in names] for names in self.matchups])
        agent_sides = np.zeros((len(self.matchups), len(self.agents)), np.int64)
        np.put_along_axis(agent_sides, self.side_agents, np.arange(len(self.matchups[0])), 1)
        for path, table, curves in read_verified_parts(directory):
            matches, row_matches = self._mark_part(path, table)
            if self._get_curve_keys(matches) - {*curves}:
                raise BidarenaError(f"{path} has an incomplete match. Delete it, and resume.")
            row_matchups = np.unravel_index(matches, self.is_complete.shape)[1][row_matches]
            row_sides = agent_sides[row_matchups, _encode_column(table, "agent", indices)]
            self._add_rows(table, matches, row_matches, row_sides)
            for key, curve in curves.items():
                self.curves[key] = self.curves.get(key, 0) + curve

    def _get_curve_keys(self, matches: Int64Array) -> set[str]:
        _, matchup_count, day_count = self.is_complete.shape
        pairs = (divmod(index, matchup_count) for index in set(matches // day_count))
        keys = {(arena, name) for arena, matchup in pairs for name in self.matchups[matchup]}
        return {storage.make_curve_key(self.arenas[arena], name) for arena, name in keys}

    def _add_rows(
        self, table: pa.Table, matches: Int64Array, row_matches: Int64Array, row_sides: Int64Array
    ) -> None:
        match_count, side_count = len(matches), self.side_agents.shape[1]
        outcomes = CampaignOutcomes(*(table[name].to_numpy() for name in OUTCOME_FIELDS))
        # The stored scores differ from those of `outcomes`: they are 0 after a forfeit.
        scores = np.array([table[name].to_numpy() for name in ("score", "expected_score")])
        seats, is_forfeit = table["seat"].to_numpy(), table["forfeit"].is_valid().to_numpy()
        spend, is_within_target = outcomes.spend * ~is_forfeit, ~outcomes.over_target & ~is_forfeit
        side_values = [None, *scores, spend, outcomes.budget, is_within_target, is_forfeit]
        groups = row_matches * side_count + row_sides
        sums = _sum_by_group(groups, match_count * side_count, side_values)
        side_shape = (-1, side_count, len(SIDE_SUMS))
        self.side_sums.reshape(side_shape)[matches] = sums.reshape(side_shape)

        is_first_seat = seats == 0  # Selects one row of each game.
        game_values = [is_first_seat, outcomes.spend, outcomes.campaign_liquid_welfare]
        kpis = [table[name].to_numpy() * is_first_seat for name in KPIS]
        sums = _sum_by_group(row_matches, match_count, [*game_values, *kpis])
        self.market_sums.reshape(-1, len(MARKET_SUMS))[matches] = sums

        rows = np.flatnonzero(is_forfeit)[np.unique(groups[is_forfeit], return_index=True)[1]]
        agents, causes = (table[name].take(rows).to_pylist() for name in ("agent", "forfeit"))
        self.forfeits.update(zip(agents, causes, strict=True))

        if self.manifest["format_name"] != "invasion":
            return
        invaders = table["invaders"].to_numpy()
        baselines, is_baseline = np.zeros((2, match_count, seats.max() + 1)), invaders == 0
        baselines[:, row_matches[is_baseline], seats[is_baseline]] = scores[:, is_baseline]
        gains = (scores - baselines[:, row_matches, seats]) * row_sides
        has_no_forfeit = np.bincount(row_matches, is_forfeit, match_count)[:, None] == 0
        for invader_count in np.unique(invaders).tolist():
            values = np.array([row_sides, *gains, *game_values]) * (invaders == invader_count)
            sums = _sum_by_group(row_matches, match_count, values) * has_no_forfeit
            zeros = np.zeros((*self.is_complete.shape, len(INVASION_SUMS)))
            totals = self.invasion_sums.setdefault(invader_count, zeros)
            totals.reshape(-1, len(INVASION_SUMS))[matches] = sums


def _index_names(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}


def _encode_column(table: pa.Table, name: str, codes: Mapping[str, int]) -> Int64Array:
    """Map the dictionary-encoded column `name` to integers, using `codes`."""
    (column,) = table[name].chunks
    return np.array([codes[key] for key in column.dictionary.to_pylist()])[column.indices]


def _sum_by_group(groups: Int64Array, group_count: int, columns: Iterable[Any]) -> Float64Array:
    """Return sums as [group, column]. A column that is None counts the rows."""
    return np.array([np.bincount(groups, column, group_count) for column in columns], float).T
