"""Help texts, the conversion of arguments, and failures that any command can have."""

import os
import re
import shlex
import subprocess
import sys
from typing import Literal

import pytest

from bidarena.cli import COMMANDS, DATASET_COMMANDS
from bidarena.cli.parsing import CommandParser
from bidarena.training.recipes import list_trainable_entries

COMMAND_LINES = ["", *COMMANDS, *(f"dataset {name}" for name in DATASET_COMMANDS)]
COMMAND_LINES += [f"train {name}" for name in list_trainable_entries()]


class _ParsedError(Exception):
    pass


@pytest.mark.parametrize("command", COMMAND_LINES)
def test_help_is_readable_and_its_example_parses(cli, monkeypatch, command):
    status, stdout, _ = cli(*command.split(), "--help")
    assert status == 0
    assert not re.search(r"\bNone\b|\bSTR\b|\(default", stdout)
    example = shlex.split(stdout.partition("\nexample:\n")[2])
    assert example[: len(command.split()) + 1] == ["bidarena", *command.split()]
    bind_arguments = CommandParser.bind_arguments

    def stop_after_parsing(parser, arguments):
        raise _ParsedError(bind_arguments(parser, arguments))

    monkeypatch.setattr(CommandParser, "bind_arguments", stop_after_parsing)
    with pytest.raises(_ParsedError):
        cli(*example[1:])


def test_arguments_have_annotated_types():
    def run_command(
        file: str | None = None,
        /,
        sizes: tuple[int, ...] | None = None,
        bounds: tuple[float, float] = (0, 1),
        mode: Literal["a", "b"] | None = "a",
        json: bool = False,
    ):
        """Run.

        Args:
            file: A file.
            sizes: Sizes, up to 100%.
            bounds: Bounds.
            mode: A mode.
            json: A flag.
        """

    parser = CommandParser("program", run_command)
    arguments = "--sizes 1 2 --bounds -1e-3 2 --mode None --json x"
    assert parser.bind_arguments(arguments.split()).args == ("x", (1, 2), (-0.001, 2), None, True)
    assert parser.bind_arguments([]).args == (None, None, (0, 1), "a", False)
    assert "--sizes N [N ...]" in parser.format_help()


def test_option_may_have_underscores(cli):
    assert cli("run", "--scenario=tiny", "--budget_scale", "0.5", "--json")[0] == 0


def test_characters_outside_console_encoding_are_escaped(tmp_path):
    (tmp_path / "出价.py").write_text(
        "def bid(obs):\n    print('\\u51fa')\n    return obs.target_cpa"
    )
    arguments = "evaluate --scenario tiny --days 1 --agents 出价.py:bid --out 出价.md"
    process = subprocess.run(
        [sys.executable, "-m", "bidarena", *arguments.split()],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert process.returncode == 0, process.stderr
    assert rb"Wrote \u51fa\u4ef7.md" in process.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "run --scenario ~nouser/a.toml",
        "run --scenario tiny --agents ~nouser/a.py:A",
        "run --scenario tiny --agents ~nouser/run",
        "evaluate --log ~nouser/log",
        "tournament ~nouser/a.toml",
        "leaderboard ~nouser/cup",
        "leaderboard ~nouser/a.parquet",
        "dataset import ~nouser/a.csv --out ~nouser/out",
        "dataset export ~nouser/data --out ~nouser/a.csv",
        "train bc --preset smoke --data ~nouser/data --out ~nouser/run",
    ],
)
def test_home_of_unknown_user_is_missing_path(cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    status, _, stderr = cli(*arguments.split())
    assert status == 2 and "~nouser" in stderr


def test_exit_in_user_code_gives_status_2(cli, tmp_path):
    (tmp_path / "agent.py").write_text("import sys\nsys.exit()\n")
    status, stdout, stderr = cli("run", "--scenario", "tiny", "--agents", f"{tmp_path}/agent.py:A")
    assert (status, stdout, stderr.count("bidarena: ")) == (2, "", 1)
    assert "agent.py" in stderr


def test_results_are_printed_if_report_cannot_be_written(cli, tmp_path):
    source = (
        f"def bid(obs):\n    open({str(tmp_path / 'a')!r}, 'w').close()\n    return obs.target_cpa"
    )
    (tmp_path / "agent.py").write_text(source)
    options = ["--agents", f"{tmp_path}/agent.py:bid", "--out", tmp_path / "a" / "report.md"]
    status, stdout, stderr = cli("evaluate", "--scenario", "tiny", "--days", 1, *options)
    assert status == 2 and "Cannot write" in stderr
    assert "score" in stdout and "Wrote" not in stdout
