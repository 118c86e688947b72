"""Formatting of names, counts and command lines."""

from bidarena.utils.text import deduplicate_names, format_command, pluralize, sanitize_text


def test_sanitize_text_replaces_control_characters():
    assert sanitize_text("a\n\x1b[2Jé") == "a  [2Jé"


def test_pluralize_omits_suffix_only_for_one():
    assert [pluralize(n, "day") for n in (0, 1, 1200)] == ["0 days", "1 day", "1,200 days"]


def test_format_command_handles_flags_lists_and_quoting():
    options = {"agents": ["pid", "a b.py:f"], "json": True, "seed": 0, "out": None, "log": False}
    command = format_command("run", options | {"budget_scale": 2})
    assert command == "bidarena run --agents pid 'a b.py:f' --json --seed 0 --budget-scale 2"


def test_deduplicate_names_numbers_repeats():
    assert deduplicate_names(["a", "b", "a", "a"]) == ["a", "b", "a#2", "a#3"]
