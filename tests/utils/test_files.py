"""Atomic writes, locks and output path checks."""

import pytest

from bidarena import BidarenaError
from bidarena.utils.files import atomic_path, check_output_path, check_path_unused, lock_path


def test_atomic_path_creates_file_only_on_exit(tmp_path):
    path = tmp_path / "new" / "a.txt"
    with atomic_path(path) as temporary:
        temporary.write_text("content")
        assert not path.exists()
    assert path.read_text() == "content"
    assert list(path.parent.iterdir()) == [path]


def test_atomic_path_preserves_old_file_on_error(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(RuntimeError), atomic_path(path) as temporary:
        temporary.write_text("new")
        raise RuntimeError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_path_fills_existing_directory_in_place(tmp_path):
    inode = tmp_path.stat().st_ino
    with atomic_path(tmp_path) as temporary:
        temporary.mkdir()
        (temporary / "a.txt").write_text("content")
        check_path_unused(tmp_path)  # A temporary path does not count as content.
    assert tmp_path.stat().st_ino == inode
    assert [child.name for child in tmp_path.iterdir()] == ["a.txt"]


def test_lock_path_is_exclusive_until_exit(tmp_path):
    lock_file = tmp_path / "run" / ".lock"
    with (
        lock_path(lock_file, tmp_path),
        pytest.raises(BidarenaError, match="Another run"),
        lock_path(lock_file, tmp_path),
    ):
        pass
    with lock_path(lock_file, tmp_path):
        pass


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.doc", "Unknown report format"),
        ("a.md", "already exists"),
        ("a.md/b.md", "not a writable directory"),
    ],
)
def test_invalid_output_path_is_rejected(tmp_path, name, message):
    (tmp_path / "a.md").touch()
    with pytest.raises(BidarenaError, match=message):
        check_output_path(tmp_path / name, "report", [".md"])


def test_overwrite_accepts_existing_file(tmp_path):
    (path := tmp_path / "a.md").touch()
    assert check_output_path(path, "report", [".md"], overwrite=True) == path
