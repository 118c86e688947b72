"""`Leaderboard`: a suite's results as means over training seeds, with intervals over days."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from bidarena import __version__
from bidarena.benchmarks import statistics
from bidarena.benchmarks.evaluation_result import COUNT_MEASURES
from bidarena.benchmarks.provenance import Provenance
from bidarena.benchmarks.statistics import Estimate, estimate_ratio, to_interval_columns
from bidarena.benchmarks.suite.definition import POPULATIONS, Trial
from bidarena.benchmarks.suite.results import ORACLE, Run, SuiteResults
from bidarena.market.arrays import Float64Array
from bidarena.simulation.loading import load_scenario

Row = dict[str, Any]
_MARKET_MEASURES = {"welfare": "welfare", "liquid_welfare": "liquid_welfare", "revenue": "spend"}
_THRESHOLD_MEASURES = ("conversions", "score", "cpa_ratio", "oracle_share")


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """The result of `benchmark`.

    Attributes:
        results: The daily results of the published and the newly evaluated agents.
        entered: The names of the newly evaluated agents.
        provenance: The command or settings that reproduce their results, if there are any.
    """

    results: SuiteResults
    entered: Collection[str] = ()
    provenance: Provenance | None = None

    @property
    def command(self) -> str | None:
        """The command that reproduces the newly evaluated agents' results, if there is one."""
        return self.provenance.command if self.provenance else None

    def rows(self) -> list[Row]:
        """Rank the agents by their mean oracle share over the `live` trials.

        Returns:
            A row for each agent, best first, with the keys in docs/guides/benchmark.md.
        """
        suite, rows, daily_scores = self.results.suite, [], {}
        trials = [suite.get_live_trial(scenario) for scenario in suite.scenarios]
        for agent, metadata in self.results.agents.items():
            if not all(self.results.has_trial(Run(agent), trial) for trial in trials):
                continue
            scores, oracle_scores = self._compute_weighted_scores(agent, trials)
            daily_scores[agent] = scores.mean(0)
            oracle_share = statistics.estimate_measure(
                daily_scores[agent], oracle_scores, _count_campaigns(trials), is_share=True
            )
            row: Row = {"rank": 0, "agent": agent, "suite": suite.version, "days": suite.live_days}
            row |= {"entered": agent in self.entered, "training_seeds": len(scores)}
            row["bidarena"] = __version__ if row["entered"] else self.results.bidarena_version
            row |= to_interval_columns("oracle_share", oracle_share)
            row["oracle_share_by_seed"] = (scores.sum(1) / oracle_scores.sum()).tolist()
            for trial in trials:
                prefix = f"{trial.scenario}_"
                row |= self._estimate_columns(agent, trial, ("score", "oracle_share"), prefix)
                row[f"{prefix}weights"] = metadata["weights"][trial.scenario]
            rows.append(row | {key: metadata[key] for key in metadata if key != "weights"})
        rows.sort(key=lambda row: (-row["oracle_share"], row["agent"]))
        ranks = statistics.compute_rank_columns([daily_scores[row["agent"]] for row in rows])
        return [row | rank for row, rank in zip(rows, ranks, strict=True)]

    def estimate_measure(self, agent: str, trial: Trial, measure: str) -> Estimate | None:
        """Estimate `measure` over days, or return None if `agent` has not completed `trial`.

        Args:
            agent: The agent's display name.
            trial: The market, protocol and budget scale.
            measure: The key of the measure, such as "score" or "oracle_share".
        """
        if not self.results.has_trial(Run(agent), trial):
            return None
        if measure == "oracle_share":
            scores, oracle_scores = self._compute_weighted_scores(agent, [trial])
            return statistics.estimate_measure(
                scores.mean(0), oracle_scores, _count_campaigns([trial]), is_share=True
            )
        daily_values = self.results.get_daily_values(agent, trial, measure)
        terms = daily_values.mean(0), np.ones(trial.days), _count_campaigns([trial])
        return statistics.estimate_measure(*terms, is_count=measure in COUNT_MEASURES)

    def threshold(self) -> list[Row]:
        """Summarize the trials under the `threshold` protocol.

        Returns:
            A row for each agent, scenario and budget scale, with `conversions`, `score`,
            `cpa_ratio`, `oracle_share` and their intervals.
        """
        return [
            self._make_trial_row(agent, trial, _THRESHOLD_MEASURES)
            for agent in self.results.agents
            for scenario in self.results.suite.scenarios
            for trial in self.results.suite.get_threshold_trials(scenario)
            if self.results.has_trial(Run(agent), trial)
        ]

    def page_agents(self) -> list[Row]:
        """Summarize the agents in the page market's free-for-all.

        Returns:
            A row for each mechanism and agent, with `score`, `expected_score` and their intervals.
        """
        return [
            self._make_trial_row(agent, trial, ("score", "expected_score"))
            for trial, agents in self._group_page_agents().items()
            for agent in agents
            if trial.protocol == POPULATIONS[-1]
        ]

    def page_markets(self, baseline: str = "ugsp") -> list[Row]:
        """Summarize the page market's welfare and revenue under each mechanism.

        Args:
            baseline: The mechanism to which the gains are relative.

        Returns:
            A row for each mechanism and bidder population, with `budget_used`, `welfare_gain`,
            `liquid_welfare_gain` and `revenue_gain`. The gains are None without `baseline`'s trial.
        """
        agents, rows = self._group_page_agents(), []

        def average_agents(trial: Trial, measure: str) -> Float64Array:
            values = [self.results.get_daily_values(a, trial, measure)[0] for a in agents[trial]]
            return np.mean(values, 0)

        for trial in agents:
            row, baseline_trial = trial._asdict(), trial._replace(mechanism=baseline)
            spend, budget = (average_agents(trial, name).sum() for name in ("spend", "budget"))
            row["budget_used"] = float(spend / budget)
            for name, measure in _MARKET_MEASURES.items():
                gain = None
                if baseline_trial in agents:
                    reference = average_agents(baseline_trial, measure)
                    gain = estimate_ratio(average_agents(trial, measure) - reference, reference)
                row |= to_interval_columns(f"{name}_gain", gain)
            rows.append(row)
        return rows

    def _group_page_agents(self) -> dict[Trial, list[str]]:
        """Return the agents of each page trial, with trials and agents in sorted order."""
        agents: dict[Trial, list[str]] = {}
        for trial, agent in sorted({(t, run.agent) for run, t, _ in self.results.daily_means}):
            if trial.protocol in POPULATIONS:
                agents.setdefault(trial, []).append(agent)
        return agents

    def _make_trial_row(self, agent: str, trial: Trial, measures: Collection[str]) -> Row:
        return {"agent": agent, **trial._asdict(), **self._estimate_columns(agent, trial, measures)}

    def _estimate_columns(
        self, agent: str, trial: Trial, measures: Collection[str], prefix: str = ""
    ) -> Row:
        row: Row = {}
        for name in measures:
            row |= to_interval_columns(prefix + name, self.estimate_measure(agent, trial, name))
        return row

    def _compute_weighted_scores(
        self, agent: str, trials: list[Trial]
    ) -> tuple[Float64Array, Float64Array]:
        """Sum the expected scores of `agent`, as [seed, day], and of the oracle, as [day].

        Each trial is divided by the oracle's mean score, so that all trials have equal weight.
        """
        get_values = self.results.get_daily_values
        scores = [get_values(agent, trial, "expected_score") for trial in trials]
        oracle_scores = np.array([get_values(ORACLE, t, "expected_score")[0] for t in trials])
        weights, seed_count = 1 / oracle_scores.mean(1), min(map(len, scores))
        return np.tensordot(weights, [s[:seed_count] for s in scores], 1), weights @ oracle_scores


def _count_campaigns(trials: list[Trial]) -> int:
    return sum(trial.days * load_scenario(trial.scenario).advertisers for trial in trials)
