"""Agents that raise, bid invalidly, hang or crash."""

import json

import pytest

from tests.support.tournaments import get_rows_by_agent

FAULTY_AGENTS = """
import os, sys

def raise_error(obs):
    raise RuntimeError("two\\nlines")

def return_nan(obs):
    return obs.target_cpa * (float("nan") if obs.tick == 3 else 1)

def call_exit(obs):
    sys.exit(0)

def loop_forever(obs):
    while True:
        pass

def kill_process(obs):
    os._exit(7)
"""


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("raise_error", "At tick 0, it raised RuntimeError: two lines"),
        ("return_nan", "At tick 3, it returned a multiplier of nan"),
        ("call_exit", "At tick 0, it raised SystemExit"),
        ("loop_forever", "It took more than 1 s"),
        ("kill_process", "It ended its process, with status 7"),
        ("syntax_error", "SyntaxError"),
    ],
)
def test_faulty_agent_forfeits_and_is_replaced_by_house(run_tournament, tmp_path, name, cause):
    (tmp_path / "faulty.py").write_text(FAULTY_AGENTS + "def (" * (name == "syntax_error"))
    agents = {"faulty": f"{tmp_path}/faulty.py:{name}", "valid": "constant"}
    standings = run_tournament(agents, days=1, time_limit=1 if name == "loop_forever" else 60)
    (forfeit,) = standings.forfeits
    assert forfeit["agent"] == "faulty" and cause in forfeit["cause"]
    assert str(tmp_path) not in forfeit["cause"]
    valid, faulty = standings.rows()
    assert (faulty["score"], faulty["forfeits"]) == (0, 1)
    assert (valid["win_rate"], valid["forfeits"]) == (1, 0)
    reference = run_tournament({"faulty": "house", "valid": "constant"}, days=1)
    assert valid["score"] == get_rows_by_agent(reference)["valid"]["score"]


def test_forfeit_cause_is_independent_of_agent_name(run_tournament, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY_AGENTS)
    agents = {"x in seat 1 at tick 9": f"{tmp_path}/faulty.py:return_nan", "valid": "constant"}
    (forfeit,) = run_tournament(agents, days=1).forfeits
    assert forfeit["cause"].startswith("At tick 3, it returned")


def test_cli_resolves_paths_from_toml_file_and_exits_3_on_forfeit(cli, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY_AGENTS)
    (path := tmp_path / "config.toml").write_text(
        'scenarios = ["tiny"]\ndays = 9\nout = "results"\n'
        '[agents]\nann = "pid"\nbo = "faulty.py:return_nan"'
    )
    status, stdout, stderr = cli("tournament", path, "--days=2", "--workers=1", "--json")
    assert status == 3 and "bo forfeited. At tick 3" in stderr
    assert [(row["agent"], row["days"]) for row in json.loads(stdout)] == [("ann", 2), ("bo", 2)]
    assert "At tick 3" in cli("leaderboard", tmp_path / "results")[1]
