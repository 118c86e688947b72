"""`benchmark` and `remake_leaderboard`, on a small suite."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bidarena
from bidarena.benchmarks.suite.definition import RETRAINED_AGENT
from bidarena.benchmarks.suite.leaderboard import Leaderboard
from bidarena.benchmarks.suite.rebuild import remake_leaderboard
from bidarena.benchmarks.suite.results import SuiteResults
from tests.support.suites import RULE_BASED_AGENTS, SMALL_SUITE


def test_leaderboard_estimates_match_evaluate(small_results_path):
    board = Leaderboard(SuiteResults.from_file(small_results_path))
    for trial in SMALL_SUITE.get_agent_trials("tiny")[:2]:
        _, _, protocol, budget_scale, days = trial
        options = {"days": days, "protocol": protocol, "budget_scale": budget_scale}
        evaluation = bidarena.evaluate("pid", "tiny", seed=SMALL_SUITE.seed, **options)
        for measure in ("score", "conversions", "cpa_ratio", "oracle_share"):
            expected = pytest.approx(evaluation.estimate("pid", measure), rel=1e-4)
            assert board.estimate_measure("pid", trial, measure) == expected


def test_new_agent_is_ranked_and_only_published_spec_replaces_its_row(use_small_suite, cli):
    def bid_zero(obs):
        return 0.0

    bid_zero.__name__ = "pacer"
    rows = {row["agent"]: row for row in bidarena.benchmark([bid_zero, "pid"]).rows()}
    published = {row["agent"]: row for row in bidarena.benchmark().rows()}
    assert list(rows) == [*published, "pacer (yours)"] and rows["pacer (yours)"]["rank"] == 5
    assert rows["pacer"] == published["pacer"]
    assert rows["pid"] == published["pid"] | {"entered": True}

    Path("my.py").write_text("def bid(obs):\n    return obs.target_cpa")
    status, out, _ = cli("benchmark", "--agents", "my.py:bid", "--names", "<b>", "--out", "my.md")
    assert status == 0
    assert f"ranks {published['constant']['rank']} of 5, in a tie" in " ".join(out.split())
    assert "<b>" not in Path("my.md").read_text().rpartition("To reproduce")[0]


def test_oracle_share_is_mean_over_training_seeds(use_small_suite):
    board = bidarena.benchmark({"custom": "constant:ratio=1.{seed}"}, seeds=3)
    (row,) = (row for row in board.rows() if row["entered"])
    (truthful_row,) = (row for row in board.rows() if row["agent"] == "constant")
    shares = row["oracle_share_by_seed"]
    assert len(set(shares)) == 3 and shares[0] == truthful_row["oracle_share"]
    assert row["oracle_share"] == pytest.approx(np.mean(shares))
    with pytest.raises(bidarena.BidarenaError, match="pid has no training seeds"):
        bidarena.benchmark("pid", seeds=2)


def test_training_metadata_is_read_only_from_checkpoint_agents(use_small_suite):
    class DescribedAgent:
        trained_for, policy = "tiny", None

        def act(self, obs):
            return obs.target_cpa

    board = bidarena.benchmark({"checkpoint": "bc", "custom": DescribedAgent()}, workers=1)
    rows = {row["agent"]: row for row in board.rows()}
    assert rows["checkpoint"]["learned_from"] == "logs" and rows["checkpoint"]["parameters"] > 0
    assert (rows["custom"]["learned_from"], rows["custom"]["tiny_weights"]) == (None, "tiny")


def test_benchmark_of_rule_based_agent_does_not_import_torch(small_results_path):
    program = f"""
import pathlib, sys, bidarena
from bidarena.benchmarks.suite.results import SuiteResults
SuiteResults.from_file.__func__.__defaults__ = (pathlib.Path({str(small_results_path)!r}),)
bidarena.benchmark("pid", workers=1)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_remake_computes_only_missing_results(small_results_path, tmp_path):
    (path := tmp_path / "copy.parquet").write_bytes(small_results_path.read_bytes())
    agents, mechanisms = [*RULE_BASED_AGENTS, "bc"], ["ugsp", "first-price"]
    options = {"suite": SMALL_SUITE, "agents": agents, "mechanisms": mechanisms}
    results = remake_leaderboard(path, tmp_path, 1, **options)
    original_means = SuiteResults.from_file(small_results_path).daily_means
    retained_means = {key: results.daily_means[key] for key in original_means}
    np.testing.assert_equal(retained_means, original_means)
    board = Leaderboard(SuiteResults.from_file(path))
    assert {row["agent"] for row in board.page_agents()} == {"pacer", RETRAINED_AGENT}
    for row in board.page_markets():
        assert (row["revenue_gain"] > 0) == (row["mechanism"] == "first-price")
    with pytest.raises(bidarena.BidarenaError, match="different suite"):
        remake_leaderboard(path, tmp_path)
