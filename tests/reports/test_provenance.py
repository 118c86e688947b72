"""Reports state their inputs: commands, settings, titles, chart labels and interval bounds."""

import json
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import bidarena
from bidarena.reports import model
from bidarena.reports.builders.dispatch import build_report
from bidarena.reports.writers.html import render_html
from bidarena.reports.writers.svg import render_svg
from bidarena.reports.writers.text import render_latex, render_markdown

OPTIONS = {"days": 2, "split": "validation", "workers": 1}


class ScaledBidder:
    def __init__(self, ratio):
        self.ratio = ratio

    def act(self, obs):
        return obs.target_cpa * self.ratio


def get_svg_text(report):
    return " ".join(" ".join(ElementTree.fromstring(render_svg(report)).itertext()).split())


def test_modified_scenario_is_named_in_every_format_and_has_no_command():
    scenario = replace(bidarena.load_scenario("tiny"), reserve=0.15)
    report = build_report(bidarena.evaluate("pid", scenario, budget_scale=0.5, **OPTIONS))
    assert report.command is None and "scenario reserve = 0.15" in report.settings
    for render in (render_markdown, render_latex, render_html, get_svg_text):
        text = render(report)
        assert "reserve 0.15, 0.5 x budget" in text and "bidarena evaluate" not in text


def test_agent_object_is_described_instead_of_a_command():
    report = build_report(bidarena.evaluate(ScaledBidder(0.7), "tiny", **OPTIONS))
    assert report.command is None and "agents = <ScaledBidder(ratio=0.7)>" in report.settings


@pytest.mark.parametrize("source", ["object", "file", "log"])
def test_command_of_python_call_reproduces_rows(cli, tmp_path, source):
    (path := tmp_path / "custom.toml").write_text('base = "tiny"\nreserve = 0.15')
    arguments = {"scenario": path if source == "file" else bidarena.load_scenario("tiny")}
    if source == "log":
        bidarena.generate_dataset(tmp_path / "generated", "tiny", days=2, logs=True, workers=1)
        bidarena.import_dataset(tmp_path / "generated", tmp_path / "logs")
        arguments = {"log": iter([tmp_path / "logs"])}
    options = OPTIONS | ({"split": "train", "days": 1} if source == "log" else {})
    result = bidarena.evaluate(["pid", "pid"], oracle=False, **arguments, **options)
    report = build_report(result)
    assert json.loads(cli(*shlex.split(report.command)[1:], "--json")[1]) == result.rows()
    assert ("based on tiny, reserve 0.15" in report.title) == (source == "file")


def test_comparison_names_changed_page_rules():
    scenario = bidarena.load_scenario("page")
    scenario = replace(scenario, page=replace(scenario.page, context=0.25))
    report = build_report(bidarena.compare("ugsp", scenario, pages=50, seeds=1, regret_pages=0))
    assert report.command is None and "page.context 0.25" in get_svg_text(report)


def test_tournament_of_objects_has_no_command_and_its_figure_shows_forfeits(
    shared_supervised_process,
):
    scenario = replace(bidarena.load_scenario("tiny"), reserve=0.15)
    with shared_supervised_process():
        standings = bidarena.tournament({"a": "pid", "b": lambda obs: 1 / 0}, scenario, **OPTIONS)
    text = get_svg_text(report := build_report(standings))
    assert report.command is None
    assert "2 forfeits" in text and "scenario tiny from a Python object" in text


def test_asymmetric_interval_and_violations_are_shown():
    row = {"name": "a", "x": 1.0, "x_low": 0.5, "x_high": 1.0, "violations": 3}
    assert model.format_cell(row, model.Column("", "x", ".0%", True)).text == "100% (50% to 100%)"
    (point,) = model.make_interval_chart("", [row], "name", "x", "", 100).series
    assert (point.remark, point.margins) == ("3 constraint violations", (50, 0))


def test_tied_ranks_are_formatted_as_ranges():
    assert model.format_ties({"tied_ranks": [1, 3, 4, 5, 9]}) == "1, 3-5, 9"
