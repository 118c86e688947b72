"""Versioned manifests and schema validation."""

import pytest

from bidarena import BidarenaError
from bidarena.utils.formats import (
    MANIFEST_NAME,
    FileFormat,
    convert_document,
    load_manifest,
    save_manifest,
)

FORMAT = FileFormat("bidarena-test", 2, "archive")


@pytest.mark.parametrize("version", [1, 2])
def test_manifest_round_trips_for_supported_versions(tmp_path, version):
    save_manifest(tmp_path, FORMAT._replace(version=version), {"days": 3})
    manifest = load_manifest(tmp_path, FORMAT)
    assert (manifest["format_version"], manifest["days"]) == (version, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no readable manifest.json"),
        ("{", "is corrupt"),
        ("[]", "not a bidarena archive"),
        ('{"format": "other", "format_version": 1}', "not a bidarena archive"),
        ('{"format": "bidarena-test", "format_version": 3}', "newer bidarena"),
    ],
)
def test_invalid_manifest_is_rejected(tmp_path, text, message):
    if text is not None:
        (tmp_path / MANIFEST_NAME).write_text(text)
    with pytest.raises(BidarenaError, match=message):
        load_manifest(tmp_path, FORMAT)


def test_convert_document_error_names_source_and_location():
    assert convert_document([1, 2], tuple[int, ...], "a.json") == (1, 2)
    with pytest.raises(BidarenaError, match=r"a\.json is corrupt: .*\[1\]"):
        convert_document([1, "2"], tuple[int, ...], "a.json")
