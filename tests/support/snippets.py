"""Parses and runs the code blocks of the docs. `docs/development/testing.md` has the rules.

`python -m tests.support.snippets [PAGE ...]` rewrites the outputs that the pages show.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TIMEOUT_SECONDS = 900
CODE_BLOCK = re.compile(
    r"^(?:<!-- output: (?P<output_mode>\w+) -->\n+)?"
    r"(?P<fence> *`{3,})(?P<language>.*)\n(?P<code>(?s:.*?))^(?P=fence)$",
    re.MULTILINE,
)


class ShownOutput(NamedTuple):
    """A marked text block, and what the code block before it printed."""

    block: re.Match
    actual: str


@contextmanager
def start_snippet_server():
    """Yield a function that runs Python code in a new process and returns its standard output."""
    command = [sys.executable, "-m", "tests.support.snippet_server"]
    environment = os.environ | {"COLUMNS": "100", "NO_COLOR": "1", "PYTHONUTF8": "1"}
    environment["PYTHONPATH"] = str(ROOT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as script_directory,
        subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as server,
    ):
        script_path = Path(script_directory) / "snippet.py"

        def run_code(code, directory, results_path=None):
            script_path.write_text(code, "utf-8")
            request = {
                "script_path": script_path,
                "directory": directory,
                "results_path": results_path,
                "timeout_seconds": TIMEOUT_SECONDS,
            }
            print(json.dumps(request, default=str), file=server.stdin, flush=True)
            status = int(server.stdout.readline())
            stderr = script_path.with_suffix(".stderr").read_text("utf-8")
            assert status == 0, f"This snippet exited with status {status}:\n{code}\n{stderr}"
            return script_path.with_suffix(".stdout").read_text("utf-8")

        yield run_code


def convert_shell_block(code):
    """Return Python code that runs the block's `bidarena` commands, or None if it has none."""
    lines = code.replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("bidarena ")]
    commands = [words[1:] for words in commands if words[1] != "speed"]  # It has its own test.
    if not commands:
        return None
    return f"""\
from bidarena.cli import main

for arguments in {commands!r}:
    try:
        main(arguments)
    except SystemExit as exit_request:  # `--help` exits with status 0.
        if exit_request.code:
            raise
"""


def run_page(text, directory, run_code, results_path=None):
    """Run the code blocks of `text` in `directory`, and return a `ShownOutput` per marked block."""
    shown_outputs, stdout = [], None
    for block in CODE_BLOCK.finditer(text):
        language, code = block["language"], textwrap.dedent(block["code"])
        if block["output_mode"]:
            assert block["output_mode"] in ("compared", "sample"), block[0]
            assert stdout is not None, f"No code block precedes this output:\n{block[0]}"
            actual = "".join(f"{line.rstrip()}\n" for line in stdout.strip("\n").splitlines())
            shown_outputs.append(ShownOutput(block, actual))
        elif file_header := re.match(r"# (\w+\.(?:py|toml))\n", code):
            (directory / file_header[1]).write_text(code, "utf-8")
        elif language in ("python", "sh"):
            script = code if language == "python" else convert_shell_block(code)
            stdout = script and run_code(script, directory, results_path)
    return shown_outputs


def replace_outputs(text, shown_outputs):
    """Return `text` with the actual output in each marked block."""
    for block, actual in reversed(shown_outputs):
        text = text[: block.start("code")] + actual + text[block.end("code") :]
    return text


def refresh_outputs(pages):
    """Rewrite the marked blocks of `pages`. `benchmark` runs on the published suite."""
    with start_snippet_server() as run_code:
        for page in pages:
            text = page.read_text("utf-8")
            if any(block["output_mode"] for block in CODE_BLOCK.finditer(text)):
                print(page, flush=True)
                with tempfile.TemporaryDirectory() as directory:
                    shown_outputs = run_page(text, Path(directory), run_code)
                page.write_text(replace_outputs(text, shown_outputs), "utf-8")


if __name__ == "__main__":
    refresh_outputs([Path(argument) for argument in sys.argv[1:]] or PAGES)
