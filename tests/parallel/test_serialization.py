"""Serialization and fingerprints of user code and plain data."""

import importlib
import pickle
import sys
import threading

import numpy as np
import pytest

from bidarena.parallel.fingerprint import compute_fingerprint
from bidarena.parallel.serialization import SerializationError, serialize


@pytest.fixture(name="user_module")
def import_user_module(tmp_path, monkeypatch):
    source = "TABLE = bytes(10**6)\ndef get_size():\n    return len(TABLE)"
    (tmp_path / "large_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("large_module")
    del sys.modules["large_module"]


def test_module_globals_are_copied_only_with_embed_modules(user_module):
    embedded = serialize(user_module.get_size, "The function", embed_modules=True)
    referenced = serialize(user_module.get_size, "The function")
    assert len(referenced.data) < 1000 < 10**6 < len(embedded.data)
    user_module.TABLE = b""
    assert (pickle.loads(referenced.data)(), pickle.loads(embedded.data)()) == (0, 10**6)


def test_payload_flags_user_code(user_module):
    assert serialize([user_module.get_size], "The list").has_user_code
    assert not serialize([np.zeros(2), compute_fingerprint], "The list").has_user_code


def test_unpicklable_value_raises_with_description():
    with pytest.raises(SerializationError, match="The lock cannot be pickled"):
        serialize(threading.Lock(), "The lock")


def test_library_in_pip_target_directory_is_not_embedded(tmp_path, monkeypatch):
    (tmp_path / "library-1.0.dist-info").mkdir()
    (tmp_path / "library-1.0.dist-info/RECORD").write_text("target_library.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name, is_embedded in [("target_library", False), ("target_sibling", True)]:
        (tmp_path / f"{name}.py").write_text("def get_text():\n    return 'function body'")
        payload = serialize(importlib.import_module(name).get_text, "It", embed_modules=True)
        del sys.modules[name]
        assert (b"function body" in payload.data) == is_embedded


def test_fingerprint_of_arrays_matches_release_0_2_0():
    assert compute_fingerprint([np.arange(6.0).reshape(2, 3)]) == "b4112fe6bf089ea6"
