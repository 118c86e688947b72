"""Tournament formats and standings, against `simulate` and known answers."""

import numpy as np
import pytest

import bidarena
from bidarena import PageRules, Scenario
from bidarena.agents import AGENTS
from bidarena.benchmarks.tournaments.formats import Pairing
from bidarena.market.random import DayId
from bidarena.registry import Entry
from tests.support.tournaments import get_rows_by_agent, read_sorted_rows


@pytest.mark.parametrize(("format", "side_count"), [("head-to-head", 2), ("free-for-all", 5)])
def test_each_agent_is_assigned_each_seat_once(format, side_count):
    seating = Pairing(format).assign_seats(side_count, 48, DayId())
    assert (np.sort(seating, 0) == np.arange(side_count)[:, None]).all()
    assert np.ptp(np.bincount(seating[0])) <= 1
    assert (seating != Pairing(format).assign_seats(side_count, 48, DayId(0, 1))).any()


def test_game_matches_simulate(run_tournament, tmp_path):
    standings = run_tournament(mechanisms="first-price", budget_scale=0.5, seed=3, out=tmp_path)
    rows = read_sorted_rows(tmp_path).to_pydict()
    day = bidarena.simulate(
        "tiny", rows["agent"][-8:], "first-price", 3, day=1, split="benchmark", budget_scale=0.5
    )
    assert (rows["spend"][-8:], rows["score"][-8:]) == (list(day.spend), list(day.score))
    scores, is_pid = np.array(rows["score"]), np.array(rows["agent"]) == "pid"
    assert get_rows_by_agent(standings)["pid"]["score"] == pytest.approx(scores[is_pid].mean())
    (pair,) = (row for row in standings.pairs() if row["agent"] == "pid")
    assert pair["difference"] == pytest.approx(scores[is_pid].mean() - scores[~is_pid].mean())
    assert standings.mechanisms()[0]["revenue"] == pytest.approx(sum(rows["spend"]) / 4)


@pytest.mark.parametrize("format", ["head-to-head", "invasion"])
def test_duplicate_agents_tie(run_tournament, format):
    agents = ["online-lp", "constant:ratio=0.2", "online-lp"]
    standings = run_tournament(agents, days=3, format=format)
    first, duplicate, last = standings.rows()
    assert (first["rank"], duplicate["rank"], last["rank"]) == (1, 2, 3)
    assert 2 in first["tied_ranks"] and 1 in duplicate["tied_ranks"]
    assert first["rating"] == pytest.approx(duplicate["rating"])
    assert (first["nash"], duplicate["nash"]) == (0.5, 0.5)
    pair = standings.pairs()[0]
    assert (pair["win_rate"], pair["difference"], pair["difference_high"]) == (0.5, 0, 0)


@pytest.mark.parametrize("format", ["head-to-head", "free-for-all"])
def test_ranking_matches_known_order(run_tournament, format):
    def make_agent(active_fraction):
        return lambda obs: obs.target_cpa * 0.5 * (obs.time_left > 1 - active_fraction)

    agents = {str(fraction): make_agent(fraction) for fraction in (0.5, 1.0, 0.25, 0.75)}
    rows = run_tournament(agents, days=8, format=format, budget_scale=100).rows()
    assert [(row["rank"], row["agent"]) for row in rows] == [*enumerate(sorted(agents)[::-1], 1)]
    assert (np.diff([row["rating"] for row in rows]) < 0).all()
    assert [row["nash"] for row in rows] == [1, 0, 0, 0]


def test_cyclic_agents_share_nash_mix(run_tournament):
    def make_agent(*ratios):
        return lambda obs: obs.target_cpa * ratios[obs.tick]

    scenario = Scenario(
        ticks=3,
        slots=1,
        budgets=[1e6, 1e6],
        target_cpas=10,
        traffic=lambda request: np.full((2, 1000), 0.5),
    )
    agents = {  # Each of the first three outbids the next in two of three ticks.
        "rock": make_agent(0.3, 0.2, 0.1),
        "scissors": make_agent(0.2, 0.1, 0.3),
        "paper": make_agent(0.1, 0.3, 0.2),
        "idle": make_agent(0, 0, 0),
    }
    standings = run_tournament(agents, scenario, days=4)
    wins = {(row["agent"], row["opponent"]): row["win_rate"] for row in standings.pairs()}
    assert wins["rock", "scissors"] == wins["scissors", "paper"] == wins["paper", "rock"] == 1
    mix = [get_rows_by_agent(standings)[name]["nash"] for name in agents]
    assert mix == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0], abs=0.03)


def test_invasion_revenue_and_gain_match_simulate(run_tournament):
    standings = run_tournament(["pacer", "constant"], days=3, format="invasion", invaders=[1, 8])
    rows = {row["invaders"]: row for row in standings.invasions() if row["invader"] == "pacer"}
    resident_days, invader_days = (
        list(bidarena.simulate_days("tiny", agent, days=3, split="benchmark"))
        for agent in ("constant", "pacer")
    )
    for invader_count, days in ((0, resident_days), (8, invader_days)):
        expected_revenue = np.mean([day.revenue for day in days])
        assert rows[invader_count]["revenue"] == pytest.approx(expected_revenue)
    baseline = np.mean([day.score for day in resident_days])
    assert rows[8]["gain"] == pytest.approx(np.mean([day.score for day in invader_days]) - baseline)
    single_invader_scores = [
        bidarena.simulate(
            "tiny", np.where(is_invader, "pacer", "constant").tolist(), day=day, split="benchmark"
        ).score[is_invader]
        for day in range(3)
        for is_invader in np.eye(8, dtype=bool)
    ]
    assert rows[1]["gain"] == pytest.approx(np.mean(single_invader_scores) - baseline)


def test_arenas_are_product_of_scenarios_mechanisms_and_budget_scales(run_tournament):
    pages = Scenario("pages", 8, 4, impressions=500, base_value=0.05, page=PageRules())
    standings = run_tournament(
        scenario=["tiny", pages], mechanisms=["gsp", "ugsp"], budget_scale=[0.1, 1]
    )
    rows = {(r["scenario"], r["mechanism"], r["budget_scale"]): r for r in standings.mechanisms()}
    assert len(rows) == 8 and len(standings.rows()) == 16
    assert rows["tiny", "gsp", 0.1]["revenue"] <= 370 < rows["tiny", "gsp", 1]["revenue"]
    assert rows["tiny", "gsp", 1]["ad_show_ratio"] is None
    assert 0 < rows["pages", "ugsp", 1]["show_ratio"] <= rows["pages", "ugsp", 1]["ad_show_ratio"]


def test_class_state_and_global_generators_are_reset_between_matches(run_tournament, tmp_path):
    class DecayingAgent:
        call_count = 0

        def act(self, obs):
            DecayingAgent.call_count += 1
            noise = np.random.random()  # noqa: NPY002
            return obs.target_cpa * noise * 0.99**DecayingAgent.call_count

    run_tournament([DecayingAgent(), "pid"], days=1, out=tmp_path / "extended")
    for name in ("extended", "reference"):
        run_tournament([DecayingAgent(), "pid"], days=3, out=tmp_path / name)
    assert read_sorted_rows(tmp_path / "extended") == read_sorted_rows(tmp_path / "reference")


class ScaledAgent:
    def __init__(self, ratio=1.0):
        self.ratio = ratio

    def act(self, obs):
        return self.ratio * obs.target_cpa


def test_agent_registered_in_host_process_runs_in_worker(run_tournament):
    AGENTS.register(Entry("scaled", ScaledAgent))
    try:
        standings = run_tournament({"a": "scaled:ratio=0.5", "b": "pid"})
    finally:
        AGENTS.unregister("scaled")
    assert standings.forfeits == []
    assert standings.manifest["agents"]["a"]["spec"] == "scaled:ratio=0.5"
    assert standings.rows() == run_tournament({"a": "constant:ratio=0.5", "b": "pid"}).rows()
