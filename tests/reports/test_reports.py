"""Reports: escaping in every format, reproduction commands and the HTML page."""

import csv
import inspect
import json
import re
import shlex
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import bidarena
from bidarena.perf.tournaments import measure_tournaments
from tests.support.tournaments import (
    SPECIAL_CHARACTER_NAMES,
)

NAMES = (*SPECIAL_CHARACTER_NAMES, "[red]*x*</b> & 100% {{7*7}} \\input")


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory, shared_supervised_process):
    out, agents = tmp_path_factory.mktemp("tournament"), ("pid", "pacer", "online-lp", "constant")
    with shared_supervised_process():
        bidarena.tournament(
            agents, "tiny", ["gsp", "first-price"], names=NAMES, days=4, workers=1, out=out
        )
    return out


@pytest.fixture
def write_standings(cli, results_directory, tmp_path):
    def write_file(suffix):
        path = tmp_path / f"board{suffix}"
        assert cli("leaderboard", results_directory, "--out", path)[0] == 0
        return path

    return write_file


def test_names_are_literal_in_terminal_and_json_output(cli, results_directory):
    assert all(name in cli("leaderboard", results_directory)[1] for name in NAMES)
    rows = json.loads(cli("leaderboard", results_directory, "--json")[1])
    assert {row["agent"] for row in rows} == set(NAMES)


def test_names_are_escaped_in_markdown(write_standings):
    tokens = MarkdownIt().enable("table").parse(write_standings(".md").read_text())
    parts = [part for token in tokens for part in token.children or [token]]
    assert not {"html_inline", "html_block", "em_open"} & {part.type for part in parts}
    assert set(NAMES) <= {part.content for part in parts}


def test_csv_matches_rows_and_escapes_formulas(write_standings, results_directory):
    rows = list(csv.DictReader(write_standings(".csv").read_text().splitlines()))
    assert {row["agent"] for row in rows} == set(NAMES) - {"=1+1"} | {"'=1+1"}
    expected_rows = bidarena.Standings(results_directory).rows()
    assert [float(row["rating"]) for row in rows] == [row["rating"] for row in expected_rows]


def test_names_are_escaped_in_latex(write_standings):
    text = write_standings(".tex").read_text()
    assert r"\textless{}script\textgreater{}alert(1)" in text and r"a\_b\textbar{}c" in text
    assert r"\& 100\% \{\{7{*}7\}\} \textbackslash{}input" in text
    for columns, body in re.findall(r"\\begin{tabular}{(\w+)}(.*?)\\end{tabular}", text, re.DOTALL):
        assert {row.count(" & ") + 1 for row in body.split("\\\\\n")[:-1]} == {len(columns)}


def test_names_are_escaped_in_svg(write_standings):
    assert set(NAMES) <= set(ElementTree.parse(write_standings(".svg")).getroot().itertext())


def test_out_path_is_validated_and_replaced_only_with_overwrite(
    cli, results_directory, write_standings
):
    path = write_standings(".md")
    assert "already exists" in cli("leaderboard", results_directory, "--out", path)[2]
    assert cli("leaderboard", results_directory, "--out", path, "--overwrite")[0] == 0
    assert "Unknown report format" in cli("leaderboard", results_directory, "--out", "board.doc")[2]
    assert (
        "not a writable directory"
        in cli("leaderboard", results_directory, "--out", path / "board.md")[2]
    )


def read_report_command(path):
    return shlex.split(path.read_text().splitlines()[-1])[1:]


def test_report_command_reproduces_tournament(
    cli, results_directory, write_standings, shared_supervised_process
):
    with shared_supervised_process():
        reproduced = cli(*read_report_command(write_standings(".md")), "--workers", 1, "--json")
    assert reproduced == cli("leaderboard", results_directory, "--json")


@pytest.mark.parametrize(
    "command",
    [
        "evaluate --scenario custom.toml --agents pid pid pacer --days 2 --no-oracle",
        "compare --scenario custom.toml --mechanisms vcg ugsp ugsp --pages 50 --regret-pages 1",
    ],
)
def test_report_command_reproduces_evaluation_and_comparison(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "custom.toml").write_text('base = "page"\nadvertisers = 8\nimpressions = 500')
    rows = json.loads(cli(*command.split(), "--out", "report.md", "--json")[1])
    reproduced = json.loads(cli(*read_report_command(tmp_path / "report.md"), "--json")[1])
    for row, reproduced_row in zip(rows, reproduced, strict=True):
        assert row | {"pages_per_second": 0} == reproduced_row | {"pages_per_second": 0}


def test_write_report_dispatches_on_result_type(results_directory, tmp_path):
    comparison = bidarena.compare("ugsp", pages=50, seeds=1, regret_pages=0)
    results = {
        "compare": comparison,
        "evaluate": bidarena.evaluate("pid", "tiny", days=1, oracle=False),
        "benchmark": bidarena.benchmark(),
        "tournament": bidarena.Standings(results_directory),
    }
    for command, result in results.items():
        bidarena.write_report(result, path := tmp_path / f"{command}.md")
        assert read_report_command(path)[0] == command
    (row,) = comparison
    assert json.loads(json.dumps(comparison)) == [row]


@pytest.mark.parametrize("result", [None, [], [{"agent": "pid"}], "results"])
def test_write_report_rejects_other_types(result, tmp_path):
    with pytest.raises(bidarena.BidarenaError, match=f"of type {type(result).__name__}"):
        bidarena.write_report(result, tmp_path / "report.md")
    assert list(tmp_path.iterdir()) == []


def test_write_report_signature_can_be_inspected():
    assert "result" in inspect.signature(bidarena.write_report).parameters


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


def open_page(browser, path):
    """Open `path` in a mobile viewport. Return the page and a live list of unexpected events."""
    page, unexpected_events = browser.new_page(viewport={"width": 390, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: unexpected_events.append(payload))
    page.on(
        "request", lambda request: request.url == path.as_uri() or unexpected_events.append(request)
    )
    page.goto(path.as_uri())
    return page, unexpected_events


def test_tournament_page_renders_and_sorts_in_chromium(browser, write_standings):
    page, unexpected_events = open_page(browser, path := write_standings(".html"))
    assert path.stat().st_size < 6e6
    for index in (0, 1):
        page.select_option("select", index=index)
        section = page.locator(".main-section:visible")
        assert section.locator(".point").count() == section.locator(".errorbar").count() == 4
        assert section.locator(".scatterlayer .js-line").count() == 3 * 4
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert set(SPECIAL_CHARACTER_NAMES) <= set(section.locator(".legendtext").all_text_contents())

    ranking = section.locator("table").first
    assert set(ranking.locator("td:nth-child(2)").all_text_contents()) == set(NAMES)
    for is_descending in (True, False):
        ranking.get_by_role("button", name="rating").click()
        cells = ranking.locator("td:nth-child(5)").all_text_contents()
        ratings = [int(cell.split()[0].replace(",", "")) for cell in cells]
        assert ratings == sorted(ratings, reverse=is_descending) and ratings[0] != ratings[-1]
    assert not unexpected_events


@pytest.mark.slow
def test_evaluation_page_renders_in_chromium(browser, tmp_path):
    result = bidarena.evaluate(["pid", "pacer"], "tiny", days=3)
    bidarena.write_report(result, path := tmp_path / "page.html")
    page, unexpected_events = open_page(browser, path)
    assert page.locator(".point").count() == 2
    assert f"{result.rows()[0]['score']:.2f}" in page.locator("table").first.inner_text()
    assert not unexpected_events


@pytest.mark.slow
def test_page_for_million_row_tournament_meets_size_target():
    measurements = {
        measurement.name: measurement for measurement in measure_tournaments(1, full=False)
    }
    assert measurements["leaderboard, its page"].met
    assert {"leaderboard of 1,002,624 rows", "tournament, Dask"} <= measurements.keys()
