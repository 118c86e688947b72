"""Validation of a tournament's settings."""

import inspect

import pytest

import bidarena
from bidarena import BidarenaError
from bidarena.benchmarks.tournaments.config import DEFAULTS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": ["pid"]}, "2 or more"),
        ({"agents": ["pid", "pacr"]}, "Did you mean 'pacer'"),
        ({"names": ["same", "same"]}, "must be 2 distinct names"),
        ({"names": ["a\nb", "c"]}, "printable"),
        ({"invaders": 1}, "`invaders` requires the invasion format"),
        ({"format": "invasion", "invaders": 9}, "limit of 8"),
        ({"format": "free-for-all", "agents": ["pid"] * 9}, "at least 9 seats, got 8"),
        ({"scheduler": "127.0.0.1:port"}, "either `workers` or `scheduler`"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(BidarenaError, match=message):
        bidarena.tournament(**{"agents": ["pid", "pacer"], **options}, scenario="tiny", workers=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dayz = 1", "Did you mean 'days'"),
        ('scenario = "tiny"\nscenarios = ["tiny"]', "singular or plural, not both"),
    ],
)
def test_invalid_toml_key_raises(tmp_path, text, message):
    (path := tmp_path / "config.toml").write_text(text)
    with pytest.raises(BidarenaError, match=message):
        bidarena.tournament(path)


def test_signature_has_every_setting():
    assert set(inspect.signature(bidarena.tournament).parameters) == {
        *DEFAULTS,
        "overwrite",
        "progress",
    }
