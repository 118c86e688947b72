"""Conversion and validation of hyperparameters."""

import dataclasses
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from bidarena import BidarenaError
from bidarena.agents.diffusion.cbd import Distilled

SETTINGS = Distilled.settings_type()  # This class has a field of every supported type.


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("steps", 1e3, 1000),
        ("steps", np.int64(7), 7),
        ("steps", np.float32(7), 7),
        ("warmup", 1, 1.0),
        ("warmup", np.float32(0.5), 0.5),
        ("hidden", [8, np.int32(4), 2.0], (8, 4, 2)),
        ("target_shifts", (0, -1), (0.0, -1.0)),
        ("teacher", Path("run"), "run"),
        ("anchored", False, False),
    ],
)
def test_value_is_converted_to_annotated_type(name, value, expected):
    assert repr(getattr(SETTINGS.replace({name: value}), name)) == repr(expected)


@pytest.mark.parametrize(
    ("name", "constraint", "values"),
    [
        ("threads", "an integer from 1 to 256", [0, 257, 1.5, True, "2", None, np.nan, np.inf]),
        ("warmup", "a number from 0 to 1", [-0.1, 1.5, True, "0.5", np.nan, np.inf, 10**30]),
        ("anchored", "true or false", [0, 1, "true", None]),
        (
            "hidden",
            "a list of 1 to 16 values, each an integer from 1 to 8,192",
            [8, [], [0], [True], [[8]], {8}, "88"],
        ),
    ],
)
def test_error_states_name_limits_and_value(name, constraint, values):
    for value in values:
        message = f"`{name}` must be {constraint}, got {value!r}."
        with pytest.raises(BidarenaError, match=re.escape(message)):
            SETTINGS.replace({name: value})


def test_tuple_length_is_limited():
    assert len(SETTINGS.replace({"hidden": [1] * 16}).hidden) == 16
    with pytest.raises(BidarenaError, match="1 to 16 values"):
        SETTINGS.replace({"hidden": [1] * 17})


def test_unknown_literal_suggests_nearest_choice():
    with pytest.raises(BidarenaError, match="Did you mean 'ddpm'"):
        SETTINGS.replace({"sampler": "ddpmm"})


def test_settings_are_frozen_and_picklable():
    assert pickle.loads(pickle.dumps(SETTINGS)) == SETTINGS
    with pytest.raises(dataclasses.FrozenInstanceError):
        SETTINGS.steps = 1


def test_cli_help_shows_field_docstrings(cli):
    status, stdout, _ = cli("train", "cbd-distilled", "--help")
    assert status == 0
    assert "--teacher" in stdout and "decoupled" in stdout
