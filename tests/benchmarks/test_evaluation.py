"""`evaluate`: its protocols, measures and confidence intervals."""

import json
from dataclasses import replace

import numpy as np
import pytest

from bidarena import Allocation, BidarenaError, Scenario, evaluate, simulate
from bidarena.benchmarks.day_evaluator import DayEvaluator
from bidarena.data.day_source import SimulatedDays
from bidarena.simulation.assignment import SeatAssignment
from bidarena.simulation.market_spec import MarketSpec

PROTOCOLS = ("live", "replay", "threshold")
TINY_OPTIONS = {"scenario": "tiny", "split": "validation"}


def test_live_protocol_matches_simulate_in_each_seat(monkeypatch):
    monkeypatch.setattr("bidarena.benchmarks.day_evaluator._MAX_LIVE_SEAT_TICKS", 3 * 8 * 24)
    result = evaluate(["pid", "online-lp"], seed=4, days=2, mechanism="first-price", **TINY_OPTIONS)
    for campaign, (day, seat) in enumerate(
        zip(result.day.tolist(), result.seat.tolist(), strict=True)
    ):
        expected = simulate(
            agents={seat: "online-lp"}, seed=4, day=day, mechanism="first-price", **TINY_OPTIONS
        )
        assert result.spend[1, campaign] == expected.spend[seat]
        assert result.conversions[1, campaign] == expected.conversions[seat]


def test_house_spend_matches_between_live_and_replay():
    live, replay = (evaluate("house", protocol=p, days=3, **TINY_OPTIONS) for p in PROTOCOLS[:2])
    np.testing.assert_allclose(live.spend, replay.spend, rtol=1e-3)
    np.testing.assert_array_equal(live.oracle.score, replay.oracle.score)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_measures_match_their_definitions(protocol):
    result = evaluate(
        ["constant:ratio=0.1", "pacer", "pacer"],
        protocol=protocol,
        days=3,
        budget_scale=0.5,
        **TINY_OPTIONS,
    )
    first, second, third = result.rows()
    spend, conversions, target = result.spend[0], result.conversions[0], result.target_cpa
    assert (conversions == 0).any()
    assert result.budget[:2].tolist() == [75, 450]
    assert (result.oracle.spend <= result.budget).all() and (result.spend <= result.budget).all()
    scores = [
        n * min(1, (t * n / s) ** 2) if n else 0
        for n, s, t in zip(conversions, spend, target, strict=True)
    ]
    assert first["score"] == pytest.approx(np.mean(scores))
    assert first["conversions"] == pytest.approx(conversions.mean())
    assert first["cpa_ratio"] == pytest.approx(np.mean(spend / np.maximum(conversions, 1) / target))
    assert first["within_target"] == pytest.approx(np.mean(spend <= target * conversions))
    assert first["budget_used"] == pytest.approx(spend.sum() / result.budget.sum())
    assert first["oracle_share"] == pytest.approx(
        first["expected_score"] / result.oracle.score.mean()
    )
    assert second["score_difference"] == pytest.approx(second["score"] - first["score"])
    assert third["agent"] == "pacer#2"
    assert result.difference("pacer", "pacer#2") == (0, 0, 0)
    by_seat = result.rows(per_seat=True)[:8]
    assert np.mean([row["score"] for row in by_seat]) == pytest.approx(first["score"])


def test_budget_scale_does_not_scale_opponent_budgets():
    unscaled, scaled = (
        evaluate("constant:ratio=0.3", days=2, budget_scale=s, **TINY_OPTIONS) for s in (1, 5)
    )
    is_unconstrained = unscaled.spend < unscaled.budget - 1
    assert is_unconstrained.mean() > 0.5
    np.testing.assert_array_equal(unscaled.spend[is_unconstrained], scaled.spend[is_unconstrained])


class NoisyAgent:
    """Bids with log-normal noise. Every `stream` has the same expected score."""

    def __init__(self, stream):
        self.stream = stream

    def act(self, obs):
        return obs.target_cpa * np.exp(0.3 * obs.normal(self.stream))


@pytest.mark.slow
def test_paired_difference_interval_has_95_percent_coverage():
    scenario = Scenario(
        advertisers=8, ticks=4, impressions=2000, campaigns="dense", base_value=0.02
    )
    evaluation = evaluate(
        [NoisyAgent(0), NoisyAgent(1)],
        scenario,
        days=2400,
        protocol="replay",
        split="validation",
        oracle=False,
        workers=1,
    )
    for days in (4, 10):
        covered = []
        for start in range(0, 2400, days):
            campaigns = slice(8 * start, 8 * (start + days))
            arrays = {
                k: v[..., campaigns]
                for k, v in vars(evaluation).items()
                if isinstance(v, np.ndarray)
            }
            difference = replace(evaluation, **arrays).difference(*evaluation.agents)
            covered.append(difference.low <= 0 <= difference.high)
        assert np.mean(covered) == pytest.approx(0.95, abs=3 * (0.95 * 0.05 / len(covered)) ** 0.5)


def test_results_are_independent_of_worker_count_and_other_agents():
    serial = evaluate(["pid", NoisyAgent(0)], days=4, workers=1, **TINY_OPTIONS)
    parallel = evaluate([NoisyAgent(0)], days=4, workers=2, **TINY_OPTIONS)
    np.testing.assert_array_equal(serial.spend[1], parallel.spend[0])
    np.testing.assert_array_equal(serial.oracle.score, parallel.oracle.score)


def clear_at_half_price(auctions):
    bidders, bids = auctions.rank()
    return Allocation(bidders, bids[:-1] / 2)


def test_custom_mechanism_supports_oracle_only_under_threshold_and_rejects_replay():
    settings = {"mechanism": clear_at_half_price, "days": 2, **TINY_OPTIONS}
    assert evaluate("pid", **settings).rows()[0]["oracle_share"] is None
    assert 0.5 < evaluate("pid", protocol="threshold", **settings).rows()[0]["oracle_share"] <= 1
    with pytest.raises(BidarenaError, match="built-in position auction"):
        evaluate("pid", protocol="replay", **settings)


@pytest.mark.parametrize(
    "extra", ["", "--days 1", "--mechanism gsp:reserve=1000", "--per-seat --no-oracle"]
)
def test_cli_output_has_no_nan_or_infinity(cli, extra):
    arguments = (
        f"evaluate --scenario tiny --split validation --agents constant:ratio=0 pid {extra}".split()
    )
    status, out, _ = cli(*arguments, "--json")
    rows = json.loads(out, parse_constant=pytest.fail)
    assert status == 0
    assert (rows[0]["score"], rows[0]["cpa_ratio"], rows[0]["protocol"]) == (0, 0, "live")
    assert (rows[0]["score_low"] is None) == (extra == "--days 1")
    table = cli(*arguments)[1]
    assert "pid" in table and "nan" not in table and "inf" not in table


def test_day_evaluator_records_its_day_once_and_only_on_demand(monkeypatch):
    source, recorded_indices = SimulatedDays(MarketSpec.load("tiny"), 2), []
    record_day = MarketSpec.record_day

    def record_and_log_day(market, index):
        recorded_indices.append(index)
        return record_day(market, index)

    monkeypatch.setattr(MarketSpec, "record_day", record_and_log_day)
    evaluator, agent = DayEvaluator(source, 1), SeatAssignment("pid", source.market_scale, 1)
    outcomes = evaluator.run_agent(agent, "live", 0.5)
    assert recorded_indices == []
    np.testing.assert_array_equal(outcomes.budget, 0.5 * source.market.scenario.budget)
    for protocol in ("replay", "threshold"):
        evaluator.run_agent(agent, protocol, 0.5)
        evaluator.run_oracle(protocol, 0.5)
    assert recorded_indices == [1]
