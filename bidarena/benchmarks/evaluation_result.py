"""`Evaluation`: the outcome of every campaign, and the estimates that summarize them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bidarena.benchmarks.oracle import OracleResult
from bidarena.benchmarks.provenance import Provenance
from bidarena.benchmarks.statistics import (
    Estimate,
    estimate_difference,
    estimate_measure,
    estimate_ratio,
    to_interval_columns,
)
from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.outcomes import CampaignOutcomes
from bidarena.utils.validation import check_choice

MEASURES = (
    "score", "expected_score", "conversions", "expected_conversions", "spend",
    "budget_used", "cpa_ratio", "within_target", "oracle_share",
)  # fmt: skip
_PAIRED_MEASURES = ("score", "expected_score", "oracle_share")
COUNT_MEASURES = ("score", "expected_score", "conversions", "expected_conversions")
_SHARES = ("budget_used", "within_target", "oracle_share")
_RatioTerms = tuple[Float64Array, Float64Array]  # Each campaign's numerator and denominator.


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of `evaluate`. A campaign is one seat on one day.

    Attributes:
        agents: The agents' distinct display names.
        weights: The market that each learned agent was trained for, and None for other agents.
        settings: The market's names and the options of the evaluation.
        day: The day's index, from 0, as [campaign].
        seat: The advertiser number, as [campaign].
        budget: The budget after scaling, as [campaign].
        target_cpa: The target cost per conversion, as [campaign].
        spend: The total spend, as [agent, campaign].
        conversions: The realized conversions, as [agent, campaign].
        expected_conversions: The sum of conversion probabilities, as [agent, campaign].
        oracle: Each campaign's hindsight optimum, or None if it was not solved.
        provenance: The command or settings that reproduce the evaluation.
    """

    agents: tuple[str, ...]
    weights: tuple[str | None, ...]
    settings: dict[str, Any]
    day: Int64Array = field(repr=False)
    seat: Int64Array = field(repr=False)
    budget: Float64Array = field(repr=False)
    target_cpa: Float64Array = field(repr=False)
    spend: Float64Array = field(repr=False)
    conversions: Float64Array = field(repr=False)
    expected_conversions: Float64Array = field(repr=False)
    oracle: OracleResult | None = field(repr=False)
    provenance: Provenance = field(default=Provenance(), repr=False)

    def estimate(
        self, agent: str, measure: str = "score", seat: int | None = None
    ) -> Estimate | None:
        """Estimate one measure of one agent, with a 95% interval over days.

        Args:
            agent: One of `agents`.
            measure: One of `MEASURES`, such as `score` or `oracle_share`.
            seat: The only seat to include. The default is every seat.

        Returns:
            `(value, low, high)`, or None for `oracle_share` if there is no oracle.

        Raises:
            BidarenaError: If `agent` or `measure` is unknown.
        """
        return self._estimate_measure(measure, self._get_ratio_terms(agent, measure), seat)

    def difference(
        self, agent: str, other: str, measure: str = "score", seat: int | None = None
    ) -> Estimate | None:
        """Estimate a measure of `agent` minus that of `other`, paired by day.

        Args:
            agent: One of `agents`.
            other: The one of `agents` to subtract.
            measure: One of `MEASURES`, such as `score` or `oracle_share`.
            seat: The only seat to include. The default is every seat.

        Returns:
            `(value, low, high)`, or None for `oracle_share` if there is no oracle.

        Raises:
            BidarenaError: If `agent`, `other` or `measure` is unknown.
        """
        terms = self._get_ratio_terms(agent, measure), self._get_ratio_terms(other, measure)
        return self._estimate_difference(measure, *terms, self._act_identically(agent, other), seat)

    def rows(self, per_seat: bool = False) -> list[dict[str, Any]]:
        """Summarize the evaluation as the rows that `bidarena evaluate --json` prints.

        Args:
            per_seat: Whether to return a row for each agent and seat, instead of each agent.

        Returns:
            Rows with the settings, every measure and its interval, and the paired differences
            from the first agent.
        """
        rows = []
        baseline_terms = {
            name: self._get_ratio_terms(self.agents[0], name) for name in _PAIRED_MEASURES
        }
        for agent, weights in zip(self.agents, self.weights, strict=True):
            terms = {name: self._get_ratio_terms(agent, name) for name in MEASURES}
            is_baseline = self._act_identically(agent, self.agents[0])
            for seat in np.unique(self.seat).tolist() if per_seat else [None]:
                row = {"agent": agent, **({"seat": seat} if per_seat else {}), **self.settings}
                row["weights"] = weights
                for name in MEASURES:
                    row |= to_interval_columns(
                        name, self._estimate_measure(name, terms[name], seat)
                    )
                for name, baseline in baseline_terms.items():
                    difference = self._estimate_difference(
                        name, terms[name], baseline, is_baseline, seat
                    )
                    row |= to_interval_columns(f"{name}_difference", difference)
                rows.append(row | self._summarize_oracle(seat))
        return rows

    def _get_ratio_terms(self, agent: str, measure: str) -> _RatioTerms:
        index = self.agents.index(check_choice("agent", agent, self.agents))
        totals = self.spend[index], self.conversions[index], self.expected_conversions[index]
        outcomes = CampaignOutcomes(self.budget, self.target_cpa, *totals)
        ones = np.ones(len(self.budget))
        match check_choice("measure", measure, MEASURES):
            case "oracle_share":
                return outcomes.expected_score, self.oracle.score if self.oracle else 0 * ones
            case "budget_used":
                return outcomes.spend, outcomes.budget
            case "within_target":
                return (~outcomes.over_target).astype(float), ones
            case _:
                return getattr(outcomes, measure), ones

    def _act_identically(self, agent: str, other: str) -> bool:
        """Return whether two agents spent the same in every campaign, so that they are equal."""
        return np.array_equal(*(self.spend[self.agents.index(name)] for name in (agent, other)))

    def _sum_by_day(
        self, terms: _RatioTerms, seat: int | None
    ) -> tuple[Float64Array, Float64Array, int]:
        """Return the daily numerators and denominators of `seat`, and its number of campaigns."""
        selection = slice(None) if seat is None else self.seat == seat
        days = np.unique(self.day[selection], return_inverse=True)[1]
        numerators, denominators = (np.bincount(days, term[selection]) for term in terms)
        return numerators.astype(float), denominators.astype(float), len(days)

    def _estimate_measure(
        self, measure: str, terms: _RatioTerms, seat: int | None
    ) -> Estimate | None:
        sums = self._sum_by_day(terms, seat)
        return (
            estimate_measure(*sums, measure in _SHARES, measure in COUNT_MEASURES)
            if sums[1].sum() > 0
            else None
        )

    def _estimate_difference(
        self,
        measure: str,
        terms: _RatioTerms,
        other_terms: _RatioTerms,
        is_same_agent: bool,
        seat: int | None,
    ) -> Estimate | None:
        differences = terms[0] - other_terms[0]
        numerators, denominators, count = self._sum_by_day((differences, terms[1]), seat)
        if not (total := denominators.sum()) > 0:
            return None
        if is_same_agent:
            return estimate_ratio(numerators, denominators)
        levels = [self._sum_by_day(side, seat)[0].sum() / total for side in (terms, other_terms)]
        scale = 1.0 if measure == "within_target" else max(levels) + (measure in COUNT_MEASURES)
        value, low, high = estimate_difference(numerators, denominators, count, scale)
        if low is not None and high is not None and measure in _SHARES and max(levels) <= 1:
            low, high = max(low, -1.0), min(high, 1.0)
        return Estimate(value, low, high)

    def _summarize_oracle(self, seat: int | None) -> dict[str, float | None]:
        keys = ("oracle_score", "best_constant_score", "best_constant_ratio")
        if (oracle := self.oracle) is None:
            return dict.fromkeys(keys)
        selection = slice(None) if seat is None else self.seat == seat
        arrays = (oracle.score, oracle.constant_score, oracle.constant_multiplier / self.target_cpa)
        return dict(zip(keys, (float(array[selection].mean()) for array in arrays), strict=True))
