"""The published results. Names come from the results, so new registry entries need no run."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from bidarena.agents import AGENTS
from bidarena.benchmarks.suite.definition import POPULATIONS, SUITE
from bidarena.benchmarks.suite.leaderboard import Leaderboard
from bidarena.benchmarks.suite.rebuild import ABLATIONS, TRAINING_SEED_COUNTS
from bidarena.benchmarks.suite.results import MEASURES, ORACLE, Run, SuiteResults
from bidarena.benchmarks.suite.trials import run_missing_trials
from bidarena.mechanisms import MECHANISMS
from bidarena.reports.builders.leaderboard import build_leaderboard_report
from bidarena.reports.writers.text import render_markdown
from tests.support.suites import RULE_BASED_AGENTS

ROOT = Path(__file__).parents[3]
EXPECTED_SCORE = MEASURES.index("expected_score")
# The CRC-32 of each version's definition, and the total expected score of `constant` and `pid`.
# Add an entry for a new version, and never change an existing entry.
VERSION_FINGERPRINTS = {"suite-v1": (930007462, 33576.06)}


def test_published_results_match_version_fingerprint():
    published = SuiteResults.from_file()
    assert published.suite == SUITE
    total_score = sum(
        means[EXPECTED_SCORE]
        for (run, *_), means in published.daily_means.items()
        if run.agent in ("constant", "pid")
    )
    fingerprint = zlib.crc32(json.dumps(asdict(SUITE)).encode()), round(total_score, 2)
    assert fingerprint == VERSION_FINGERPRINTS[SUITE.version], "The suite needs a new version."


def assert_day_is_reproduced(agents, scenario):
    """Delete day 1 of `agents` from the published results, recompute it, and compare."""
    published, recomputed = SuiteResults.from_file(), SuiteResults.from_file()
    for run, trial, day in published.daily_means:
        if run in map(Run, (*agents, ORACLE)) and (trial.scenario, day) == (scenario, 1):
            del recomputed.daily_means[run, trial, day]
    specs = {Run(name): dict.fromkeys(SUITE.scenarios, name) for name in agents}
    assert len(list(run_missing_trials(recomputed, specs, ABLATIONS, workers=1))) == 1
    for key, means in published.daily_means.items():
        # A network's rounding depends on the processor, and the difference grows over a day.
        is_exact = key[0].agent in (*RULE_BASED_AGENTS, ORACLE)
        index, tolerance = (slice(None), 1e-5) if is_exact else (EXPECTED_SCORE, 5e-3)
        actual, expected = recomputed.daily_means[key][index], means[index]
        if not np.array_equal(actual, expected):
            np.testing.assert_allclose(actual, expected, tolerance, err_msg=str(key))


@pytest.mark.parametrize(("agent", "scenario"), [("online-lp", "sparse"), ("iql", "dense")])
def test_published_day_is_reproduced(agent, scenario):
    assert_day_is_reproduced([agent], scenario)


@pytest.mark.slow
def test_published_day_is_reproduced_for_every_agent():
    assert_day_is_reproduced(list(SuiteResults.from_file().agents), "sparse")


def test_published_results_are_complete_for_every_published_name():
    board = Leaderboard(results := SuiteResults.from_file())
    seed_counts = {row["agent"]: row["training_seeds"] for row in board.rows()}
    assert seed_counts == dict.fromkeys(results.agents, 1) | TRAINING_SEED_COUNTS
    mechanisms = {row["mechanism"] for row in results.mechanisms}
    assert len(results.mechanisms) == len(SUITE.page_scenarios) * len(mechanisms)
    assert len(board.page_markets()) == len(POPULATIONS) * len(mechanisms)
    assert len(seed_counts) >= 30 and seed_counts.keys() <= AGENTS.keys()
    assert len(mechanisms) >= 10 and mechanisms <= MECHANISMS.keys()


def test_leaderboard_doc_matches_published_results():
    report = build_leaderboard_report(Leaderboard(SuiteResults.from_file()))
    assert (ROOT / "docs/results/leaderboard.md").read_text("utf-8") == render_markdown(report)
