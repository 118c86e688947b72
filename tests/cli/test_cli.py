"""The `run`, `list` and `speed` commands, and the handling of invalid arguments."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bidarena
from bidarena.perf.run import PARTS

AGENT_SOURCE = """
print("loading")

class MyAgent:
    def __init__(self, ratio=1.0, label="x"):
        self.ratio = ratio

    def act(self, obs):
        print("acting")
        return self.ratio * obs.target_cpa

def shade_bids(obs, ratio=1.0):
    return ratio * obs.target_cpa

def bid_nan(obs):
    return obs.target_cpa * float("nan")
"""


@pytest.fixture(name="agent_file")
def write_agent_file(tmp_path):
    (tmp_path / "agents.py").write_text(AGENT_SOURCE)
    return tmp_path / "agents.py"


def test_run_json_matches_simulate(cli):
    options = "--scenario tiny --agents pid house --mechanism first-price --budget-scale 0.5"
    status, stdout, _ = cli(*f"run {options} --days 2 --seed 3 --split validation --json".split())
    rows = json.loads(stdout)
    day = bidarena.simulate(
        "tiny", ["pid", "house"], "first-price", 3, day=1, budget_scale=0.5, split="validation"
    )
    assert status == 0
    assert [(row["day"], row["advertiser"]) for row in rows] == [
        (index, seat) for index in range(2) for seat in range(8)
    ]
    assert [row["agent"] for row in rows] == ["pid", "house"] * 8
    for key in ("budget", "spend", "conversions", "expected_conversions", "score"):
        assert [row[key] for row in rows[8:]] == getattr(day, key).tolist()


def test_run_table_shows_means_and_does_not_parse_markup(cli, agent_file):
    name = f"{agent_file}:MyAgent:label=[red]x[/red]"
    _, stdout, _ = cli("run", "--scenario", "tiny", "--days", 3, "--agents", name)
    mean = sum(day.score.sum() for day in bidarena.simulate_days("tiny", "constant", days=3)) / 3
    assert name in stdout
    assert f"{mean:,.1f}" in stdout


def test_worker_prints_are_redirected_from_json_output(agent_file):
    agents = [f"{agent_file}:MyAgent:ratio=0.8,label=a", f"{agent_file}:shade_bids:ratio=0.8"]
    command = [sys.executable, "-m", "bidarena", "run", "--scenario", "tiny", "--json"]
    process = subprocess.run(
        [*command, "--days", "40", "--workers", "2", "--agents", *agents],
        capture_output=True,
        check=True,
    )
    expected = bidarena.simulate("tiny", "constant:ratio=0.8", day=39).spend.tolist()
    assert [row["spend"] for row in json.loads(process.stdout)[-8:]] == expected
    assert b"acting" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rnu", "Did you mean 'run'"),
        ("run --scenario sprase", "Did you mean 'sparse'"),
        ("run --scenario missing.toml", "Cannot read missing.toml"),
        ("run --agents onlinelp", "Did you mean 'online-lp'"),
        ("run --agents", "must list 1 to 48 agents"),
        ("run --agents pid:kpp=1", "Did you mean 'kp'"),
        ("run --agents constant:0.9", "name=value"),
        ("run --agents constant:ratio=0,9", "ambiguous"),
        ("run --agents constant:ratio=-1", "ratio must be a number"),
        ("run --agents constant:ratio=__import__('os')", "ratio must be a number"),
        ("run --agents {agent_file}", "agents.py:Name"),
        ("run --agents {agent_file}:myagent", "Did you mean 'MyAgent'"),
        ("run --agents missing.py:A", "Cannot read missing.py"),
        ("run --agents pid {agent_file}:bid_nan", "in seat 1 at tick 0"),
        ("run --mechanism GSP", "Did you mean 'gsp'"),
        ("run --mechanism gsp:reserve=-1", "reserve must be"),
        ("run --agents pid --agents pacer", "--agents is repeated"),
        ("run --days 0", "days must be"),
        ("run --days 99999999999", "above the limit"),
        ("run --seed -1", "seed must be"),
        ("run --budget-scale nan", "budget_scale must be"),
        ("run --workers 0", "workers must be"),
        ("run --dayz 3", "--days"),
        ("dataset imprt", "Did you mean 'import'"),
        ("dataset export data --out a.csv --format minar", "Did you mean 'minari'"),
        ("speed --repeats 0", "repeats must be"),
    ],
)
def test_invalid_argument_exits_with_status_2_and_no_traceback(cli, agent_file, arguments, message):
    status, stdout, stderr = cli(
        *(argument.format(agent_file=agent_file) for argument in arguments.split())
    )
    assert (status, stdout) == (2, "")
    assert message in stderr.replace("`", "")
    assert "Traceback" not in stderr


def test_list_shows_every_registered_name(cli):
    names = [row["name"] for row in json.loads(cli("list", "--json")[1])]
    assert {"sparse", "dense", "tiny", "house", "online-lp", "gsp", "second-price"} <= set(names)
    assert {"auctionnet-generator", "auctionnet", "minari"} <= set(names)
    stdout = cli("list")[1]
    assert all(name in stdout for name in names)


@pytest.mark.parametrize(
    "part", [pytest.param(p, marks=[pytest.mark.slow] * (p != "pages")) for p in PARTS]
)
def test_speed_reports_positive_measurements(cli, part):
    rows = json.loads(cli("speed", "--parts", part, "--repeats", 1, "--json")[1])
    assert rows[0]["name"] == "yardstick" and len(rows) > 2
    assert all(row["value"] > 0 for row in rows)


def test_read_only_install_runs_without_importing_torch(tmp_path):
    # root ignores permissions, so a regular file blocks each cache directory's path instead.
    package = tmp_path / "bidarena"
    shutil.copytree(
        Path(bidarena.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for directory in [path.parent for path in package.rglob("__init__.py")]:
        (directory / "__pycache__").touch()
    home = package / "py.typed"
    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    environment.pop("NUMBA_CACHE_DIR", None)
    script = (
        "import sys, bidarena, gymnasium\n"
        "env = gymnasium.make('bidarena/Bidding-v0', scenario='tiny', rivals='constant', seat=0)\n"
        "env.reset(seed=0)\n"
        "print(bidarena.__file__, env.step([0])[4]['spend'], 'torch' in sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    spend = bidarena.simulate("tiny", "constant").history.spend[0, 0]
    assert process.stdout.split() == [str(package / "__init__.py"), str(spend), "False"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_list_shows_parameter_defaults(cli):
    rows = json.loads(cli("list", "--json")[1])
    parameters = {(row["kind"], row["name"]): row["parameters"] for row in rows}
    assert parameters["agent", "constant"] == {"ratio": 1.0}
    assert parameters["agent", "iql"] == {"weights": None}
    assert parameters["mechanism", "edgenet"] == {"weights": None, "device": "cpu"}
    assert parameters["log format", "minari"] == {"final_observation": False}
