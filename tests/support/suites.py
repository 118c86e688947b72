"""A small benchmark suite, which tests use instead of the published suite."""

from dataclasses import replace

import pytest

from bidarena.benchmarks.suite.definition import SUITE
from bidarena.benchmarks.suite.rebuild import remake_leaderboard
from bidarena.benchmarks.suite.results import SuiteResults

RULE_BASED_AGENTS = ("constant", "pid", "pacer", "online-lp")
SMALL_SUITE = replace(
    SUITE, scenarios=("tiny",), live_days=3, threshold_days=2, page_scenarios=("page",),
    compare_seeds=2, compare_pages=200, regret_pages=1, pages=2000, page_days=2,
    page_agents=("pacer",), retraining_days=2, retraining_steps=5,
)  # fmt: skip


@pytest.fixture(scope="session")
def small_results_path(tmp_path_factory):
    """Return the path of a file with the rule-based agents' results on `SMALL_SUITE`."""
    directory = tmp_path_factory.mktemp("small_suite")
    options = {"suite": SMALL_SUITE, "agents": RULE_BASED_AGENTS, "mechanisms": []}
    remake_leaderboard(directory / "small.parquet", directory, 1, **options)
    return directory / "small.parquet"


@pytest.fixture
def use_small_suite(small_results_path, monkeypatch, tmp_path):
    """Replace the published results with those on `SMALL_SUITE`, and run in `tmp_path`."""
    monkeypatch.setattr(SuiteResults.from_file.__func__, "__defaults__", (small_results_path,))
    monkeypatch.chdir(tmp_path)
