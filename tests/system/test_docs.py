"""The examples, and the code blocks of the README and the docs, run as written."""

import re
import runpy

import pytest

import bidarena
from tests.support.markets import assert_same_day
from tests.support.snippets import (
    CODE_BLOCK,
    PAGES,
    ROOT,
    replace_outputs,
    run_page,
    start_snippet_server,
)
from tests.support.suites import SMALL_SUITE

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(name="run_code", scope="session")
def make_code_runner():
    with start_snippet_server() as run_code:
        yield run_code


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    anchors = []
    for heading in re.findall(r"^#+ (.+)", read_prose(page).lower(), re.MULTILINE):
        title = re.sub(r"\]\([^)]*\)", "", heading)
        anchor = stem = re.sub(r"[^\w -]", "", title).replace(" ", "-")
        duplicate_count = 0
        while anchor in anchors:
            duplicate_count += 1
            anchor = f"{stem}-{duplicate_count}"
        anchors.append(anchor)
    return anchors


def find_broken_links(page):
    prose = re.sub(r"`[^`]*`", "", read_prose(page))
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (link or page.name)
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            yield f"{link}#{anchor}".removesuffix("#")


@for_each_page
def test_code_blocks_run_and_print_the_shown_output(page, run_code, small_results_path, tmp_path):
    text = page.read_text("utf-8")
    for block, actual in run_page(text, tmp_path, run_code, small_results_path):
        if block["output_mode"] == "compared":
            assert actual == block["code"], "Run `python -m tests.support.snippets` if intended."


@for_each_page
def test_links_resolve(page):
    assert list(find_broken_links(page)) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    links = "[a](#the-run-command) [b](page.md#comment) [c](missing.md) `x[0](y)`"
    page.write_text(f"# The `run` command\n\n```sh\n# comment\n```\n\n{links}\n")
    assert list(find_broken_links(page)) == ["page.md#comment", "missing.md"]


@pytest.mark.parametrize(
    ("language", "code", "message"),
    [
        ("python", "print(value)", "NameError"),
        ("python", "import gymnasium; gymnasium.make('bidarena/Bidding-v0')", "NamespaceNotFound"),
        ("sh", "bidarena list --help\nbidarena no-such-command", "status 2"),
    ],
)
def test_invalid_block_fails_after_a_valid_block(language, code, message, run_code, tmp_path):
    text = f"```python\nimport bidarena\nvalue = 1\n```\n\n```{language}\n{code}\n```\n"
    with pytest.raises(AssertionError, match=message):
        run_page(text, tmp_path, run_code)


def test_outputs_are_replaced(run_code, tmp_path):
    text = "```python\nprint(6 * 7)\n```\n\n<!-- output: compared -->\n```text\n41\n```\n"
    assert replace_outputs(text, run_page(text, tmp_path, run_code)) == text.replace("41", "42")


def test_snippets_use_the_small_suite(run_code, small_results_path, tmp_path):
    code = "import bidarena; print(bidarena.benchmark().rows()[0]['days'])"
    assert int(run_code(code, tmp_path, small_results_path)) == SMALL_SUITE.live_days


@pytest.mark.parametrize(
    ("name", "lines"), [("custom_agent", 3), ("custom_mechanism", 4), ("pettingzoo_loop", 8)]
)
def test_examples_run(name, lines, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert len(capsys.readouterr().out.splitlines()) == lines


@pytest.mark.parametrize(("weight", "built_in"), [(0, "gsp"), (1, "first-price")])
def test_example_mechanism_matches_built_in(weight, built_in):
    def bid_rounded(obs, impressions):
        return (impressions.values * 8).round(2)

    blend = f"{ROOT}/examples/custom_mechanism.py:Blend:weight={weight}"
    actual, expected = (
        bidarena.simulate("tiny", ["house", bid_rounded], m) for m in (blend, built_in)
    )
    assert_same_day(actual, expected)


@pytest.mark.slow
def test_ppo_example_outperforms_constant():
    example = runpy.run_path(str(ROOT / "examples" / "ppo.py"))
    agent = example["make_agent"](example["train_ppo"](60_000))
    gain = example["compute_scores"](agent) - example["compute_scores"]("constant")
    assert gain.mean() > 3 * gain.std() / len(gain) ** 0.5
