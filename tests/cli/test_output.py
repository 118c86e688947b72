"""Text tables print their cells verbatim."""

from bidarena.cli.output import print_table


def test_table_aligns_cells_without_parsing_numbers(capsys):
    print_table("Title", ["name", "value"], [["007", "1e3"], ["a\nlonger", "1.50"]], note="Note.")
    assert capsys.readouterr().out.splitlines() == [
        "Title",
        "name    value",
        "------  -----",
        "007       1e3",
        "a        1.50",
        "longer",
        "Note.",
        "",
    ]


def test_table_keeps_long_cells_and_replaces_control_characters(capsys):
    print_table("Title", ["name"], [["x" * 500], ["a\x1b[31mb"], ["\x01"]])
    assert capsys.readouterr().out.splitlines()[3:6] == ["x" * 500, "a [31mb", ""]


def test_table_without_rows_prints_header(capsys):
    print_table("Title", ["name", "value"], [])
    assert capsys.readouterr().out.splitlines()[1:3] == ["name  value", "----  -----"]
