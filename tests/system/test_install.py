"""The package installs from a wheel and from git, and then works with no checkout or network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import bidarena

ROOT = Path(__file__).parents[2]
# Python runs this as it starts, in the command and in its workers.
OFFLINE = """
import sys
def reject_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise SystemExit("The program tried to use the network.")
sys.addaudithook(reject_network)
"""


@pytest.mark.slow
def test_installed_package_runs_offline(tmp_path):
    def run_program(*arguments, **environment):
        variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | environment
        process = subprocess.run(
            arguments, cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr[-3000:]
        return process.stdout

    run_program("git", "clone", ROOT, "clone")
    run_program(sys.executable, "-m", "venv", "fresh")
    pip, command = tmp_path / "fresh/bin/pip", tmp_path / "fresh/bin/bidarena"
    run_program(pip, "wheel", "--no-deps", "./clone")
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(OFFLINE)

    def run_offline(line):
        return run_program(command, *line.split(), PYTHONPATH=str(tmp_path / "hook"))

    (wheel,) = tmp_path.glob("bidarena-*.whl")
    for index, source in enumerate((wheel, f"git+{ROOT.as_uri()}")):
        run_program(
            pip, "uninstall", "--yes", "bidarena"
        )  # Torch takes minutes to install, so it stays.
        run_program(pip, "install", "--no-compile", source)
        rows = json.loads(run_offline("run --json"))
        assert sum(row["spend"] for row in rows) == pytest.approx(bidarena.simulate().revenue)
        run_offline(f"tournament --scenario tiny --agents apex cbd pacer --days 2 --out cup{index}")
        for name, results in (("cup", f"cup{index}"), ("published", "")):
            run_offline(f"leaderboard {results} --out {name}{index}.html")
            assert "apex" in (tmp_path / f"{name}{index}.html").read_text()
