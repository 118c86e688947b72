"""A dataset's files are validated when they are read."""

import json

import pytest

from bidarena import BidarenaError, generate_dataset, load_dataset


def test_corrupt_missing_or_newer_files_are_rejected(tmp_path):
    dataset = generate_dataset(tmp_path, "tiny", days=1)
    (part,) = dataset.get_files("trajectories")
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(BidarenaError, match="corrupt"):
        dataset.table()
    part.unlink()
    with pytest.raises(BidarenaError, match=r"is listed in manifest\.json, but does not exist"):
        dataset.table()
    (tmp_path / "manifest.json").write_text(json.dumps(dataset.manifest | {"format_version": 2}))
    with pytest.raises(BidarenaError, match="newer bidarena"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"origin": None}, "origin"),
        ({"trajectories": -1}, "trajectories"),
        ({"trajectories": 2**63}, "trajectories"),
        ({"files": {"trajectories": [1], "tapes": [], "logs": []}}, "files.trajectories"),
        ({"settings": {"scenario": {"name": 1, "traffic": None}}}, "settings.scenario.name"),
    ],
)
def test_invalid_manifest_error_names_field(tmp_path, change, field):
    manifest = generate_dataset(tmp_path, "tiny", days=1).manifest
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | change))
    with pytest.raises(BidarenaError, match=f"manifest.json is corrupt: .*{field}"):
        load_dataset(tmp_path)
