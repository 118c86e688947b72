"""Rankings, pairwise results and market statistics, computed from a tournament's directory."""

import os
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from bidarena.benchmarks import statistics
from bidarena.benchmarks.statistics import (
    estimate_difference,
    estimate_measure,
    estimate_ratio,
    to_interval_columns,
)
from bidarena.benchmarks.tournaments import aggregation
from bidarena.benchmarks.tournaments.ratings import (
    fit_bradley_terry,
    has_finite_ratings,
    solve_nash_mix,
)
from bidarena.benchmarks.tournaments.storage import make_curve_key, read_manifest
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array
from bidarena.utils.files import expand_path
from bidarena.utils.formats import MANIFEST_NAME

Row = dict[str, Any]


class Standings:
    """The results of a tournament. An arena counts only the days on which all its matches ran.

    Except in `forfeits`, every row has the keys `scenario`, `mechanism`, `budget_scale` and `days`.
    An estimate `x` comes with the bounds `x_low` and `x_high` of its 95% interval over days.

    Args:
        folder: The directory that was passed to `tournament` as `out`.

    Attributes:
        manifest: The content of the directory's `manifest.json`.
        finished: Whether every match has run.
        arena_standings: The results of each arena that has a complete day.

    Raises:
        BidarenaError: If `folder` is not a tournament, is corrupt or has no complete day.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = expand_path(folder)
        self.manifest = read_manifest(path)
        try:
            self._results = aggregation.ResultAggregator(path, self.manifest)
        except (KeyError, TypeError, IndexError) as error:
            raise BidarenaError(f"{path / MANIFEST_NAME} is corrupt: {error!r}") from error
        self.finished = bool(self._results.is_complete.all())
        arena_indices = np.flatnonzero(self._results.is_complete.all(1).any(1)).tolist()
        self.arena_standings = [ArenaStandings(self._results, index) for index in arena_indices]
        if not self.arena_standings:
            raise BidarenaError(f"{path} has no complete day yet. Resume the tournament.")

    def rows(self) -> list[Row]:
        """Get the rankings.

        Returns:
            One row for each arena and agent, in descending order of score within an arena, with
            `rank`, `tied_ranks`, `agent`, `score`, `expected_score`, `rating`, `win_rate`, `nash`,
            `budget_used`, `within_target`, `forfeits` and `weights`.
        """
        return [row for arena in self.arena_standings for row in arena.ranking]

    def pairs(self) -> list[Row]:
        """Compute the pairwise results.

        Returns:
            One row for each arena, `agent` and `opponent`, with the agent's `win_rate` and the
            `difference` in score per campaign.
        """
        return [row for arena in self.arena_standings for row in arena.compute_pair_rows()]

    def mechanisms(self) -> list[Row]:
        """Get the market statistics.

        Returns:
            One row for each arena, with the mean `revenue`, `liquid_welfare` and page KPIs of a
            game. A KPI that requires pages is None in other scenarios.
        """
        return [arena.market_row for arena in self.arena_standings]

    def invasions(self) -> list[Row]:
        """Compute the results of an invasion tournament.

        Returns:
            One row for each arena, `resident`, `invader` and number of `invaders`, with a switching
            seat's `gain` and `expected_gain`, and the market's `revenue` and `liquid_welfare`. The
            list is empty for other formats.
        """
        return [row for arena in self.arena_standings for row in arena.compute_invasion_rows()]

    @property
    def forfeits(self) -> list[Row]:
        """One row for each `agent` and `cause`, with the number of forfeited `matches`."""
        counts = sorted(self._results.forfeits.items())
        return [{"agent": agent, "matches": n, "cause": cause} for (agent, cause), n in counts]


class ArenaStandings:
    """The results of one arena."""

    def __init__(self, results: aggregation.ResultAggregator, index: int) -> None:
        self._results, self._index, self.arena = results, index, results.arenas[index]
        self._day_mask, agent_count = results.is_complete[index].all(0), len(results.agents)
        self.day_count, side_agents = int(self._day_mask.sum()), results.side_agents
        self._labels = {**self.arena._asdict(), "days": self.day_count}
        # [matchup, side, day, sum]
        sums = results.side_sums[index][:, self._day_mask].swapaxes(1, 2)
        self._agent_sums = np.zeros((agent_count, *sums.shape[2:]))
        np.add.at(self._agent_sums, side_agents, sums)

        # [agent, opponent, day, sum]: the agent's totals in its matches against the opponent.
        pair_sums = np.zeros((agent_count, agent_count, self.day_count, 3))
        columns = list(map(aggregation.SIDE_SUMS.index, ("campaigns", "score", "forfeits")))
        for side in range(side_agents.shape[1]):
            pair_indices = side_agents[:, side, None], side_agents
            np.add.at(pair_sums, pair_indices, sums[:, side, None][..., columns])
        self._forfeit_counts = (sums[..., columns[2]] > 0).sum(2)  # [matchup, side]
        campaigns, scores, forfeits = np.moveaxis(pair_sums, 3, 0)
        means, is_forfeit = scores / campaigns, forfeits > 0
        self._pair_means, self._pair_campaigns = means.mean(2), campaigns.sum(2)
        self._differences = statistics.subtract_with_tolerance(means, means.swapaxes(0, 1))
        is_decided_by_score = is_forfeit == is_forfeit.swapaxes(0, 1)
        outcomes = np.where(is_decided_by_score, np.sign(self._differences), 1 - 2.0 * is_forfeit)
        self._wins = (outcomes + 1) / 2 * ~np.eye(agent_count, dtype=bool)[..., None]

    @cached_property
    def ranking(self) -> list[Row]:
        """The agents' rows, in descending order of score.

        Ranks are ordinal, from 1. `tied_ranks` lists those that are not significantly different.
        """
        agents, rows = self._results.manifest["agents"], list[Row]()
        nash_mix = solve_nash_mix(self._differences.mean(2))
        ratings, daily_scores = fit_bradley_terry(np.moveaxis(self._wins, 2, 0)), {}
        if not has_finite_ratings(self._wins):  # Only the prior would bound the intervals.
            ratings = [rating._replace(low=None, high=None) for rating in ratings]
        for index, name in enumerate(agents):
            sums = dict(zip(aggregation.SIDE_SUMS, self._agent_sums[index].T, strict=True))
            daily_scores[name] = sums["score"] / sums["campaigns"]
            row: Row = {"rank": 0, "agent": name, **self._labels}
            for key in ("score", "expected_score"):
                estimate = estimate_measure(
                    sums[key], sums["campaigns"], sums["campaigns"].sum(), is_count=True
                )
                row |= to_interval_columns(key, estimate)
            row |= to_interval_columns("rating", ratings[index])
            row["win_rate"] = float(self._wins[index].mean() * len(agents) / (len(agents) - 1))
            row["nash"] = float(nash_mix[index])
            row["budget_used"] = float(sums["spend"].sum() / sums["budget"].sum())
            row["within_target"] = float(sums["within_target"].sum() / sums["campaigns"].sum())
            row["forfeits"] = int(self._forfeit_counts[self._results.side_agents == index].sum())
            rows.append(row | {"weights": agents[name]["weights"].get(self.arena.scenario)})
        rows.sort(key=lambda row: (-float(f"{row['score']:.9g}"), row["agent"]))
        ranks = statistics.compute_rank_columns([daily_scores[row["agent"]] for row in rows])
        return [row | rank for row, rank in zip(rows, ranks, strict=True)]

    @cached_property
    def market_row(self) -> Row:
        """The means over all games of the arena."""
        games, *market_sums = self._results.market_sums[self._index][:, self._day_mask].sum(0).T
        row, count = dict(self._labels), self._agent_sums[0, :, 0].sum()  # An agent's campaigns.
        for name, sums in zip(aggregation.MARKET_SUMS[1:], market_sums, strict=True):
            is_share, is_missing = name.endswith("show_ratio"), np.isnan(sums).any()
            estimate = None if is_missing else estimate_measure(sums, games, count, is_share)
            row |= to_interval_columns(name, estimate)
        return row

    def compute_pair_rows(self, max_agents: int | None = None) -> list[Row]:
        """Compare each ordered pair of the top `max_agents` agents, by score per campaign."""
        names, rows = self._results.agents, []
        indices = [names.index(row["agent"]) for row in self.ranking[:max_agents]]
        for agent, opponent in permutations(indices, 2):
            row = {"agent": names[agent], "opponent": names[opponent], **self._labels}
            row["win_rate"] = float(self._wins[agent, opponent].mean())
            differences, count = (
                self._differences[agent, opponent],
                self._pair_campaigns[agent, opponent],
            )
            scale = max(self._pair_means[agent, opponent], self._pair_means[opponent, agent])
            terms = differences, np.ones(self.day_count)
            if differences.any() or not scale:
                difference = estimate_difference(*terms, count, scale)
            else:  # The agents act identically.
                difference = estimate_ratio(*terms)
            rows.append(row | to_interval_columns("difference", difference))
        return rows

    def compute_invasion_rows(self, max_agents: int | None = None) -> list[Row]:
        """Compute the invasions among the top `max_agents` agents.

        A gain is relative to the seat's score on the same day, in the game without invaders.
        """
        rows, names = [], {row["agent"] for row in self.ranking[:max_agents]}
        for matchup, (resident, invader, *_) in enumerate(self._results.matchups):
            if not {resident, invader} <= names:
                continue
            for invader_count, totals in sorted(self._results.invasion_sums.items()):
                daily_sums = totals[self._index, matchup, self._day_mask].T
                sums = dict(zip(aggregation.INVASION_SUMS, daily_sums, strict=True))
                if not sums["games"].any():
                    continue
                row: Row = {"resident": resident, "invader": invader, "invaders": invader_count}
                row |= self._labels
                for key in ("gain", "expected_gain"):
                    gain = (
                        estimate_difference(
                            sums[key], sums["campaigns"], sums["campaigns"].sum(), 1
                        )
                        if invader_count
                        else None
                    )
                    row |= to_interval_columns(key, gain)
                for key in ("revenue", "liquid_welfare"):
                    row |= to_interval_columns(key, estimate_measure(sums[key], sums["games"]))
                rows.append(row)
        return rows

    def get_curves(self, agent: str) -> Float64Array:
        """Return [curve, time point], summed over the matches that `agent` did not forfeit."""
        return self._results.curves[make_curve_key(self.arena, agent)].astype(float)
