"""An output replaces an existing path only with `overwrite`, and finished work is kept."""

import errno
from dataclasses import replace
from pathlib import Path

import pytest

import bidarena
from bidarena import BidarenaError
from bidarena.benchmarks.price_sweep import sweep
from bidarena.benchmarks.reproductions.cbd.ablations import ablate
from bidarena.benchmarks.reproductions.cbd.part_store import PartStore
from bidarena.utils.files import atomic_path


def write_output(path, is_directory, text):
    if is_directory:
        path.mkdir(exist_ok=True)
    (path / f"{text}.txt" if is_directory else path).write_text(text)


def read_output(path):
    return [file.read_text() for file in (path.iterdir() if path.is_dir() else [path])]


def make_file_creator(path):
    def create_file(items, total, description):
        path.write_text("other")
        return items

    return create_file


@pytest.mark.parametrize("is_directory", [False, True])
@pytest.mark.parametrize("is_other_directory", [False, True])
def test_path_created_during_write_is_kept(tmp_path, is_directory, is_other_directory):
    path = tmp_path / "out.md"
    with pytest.raises(BidarenaError) as error, atomic_path(path, overwrite=False) as temporary:
        write_output(temporary, is_directory, "result")
        write_output(path, is_other_directory, "other")
    (recovered,) = set(tmp_path.iterdir()) - {path}
    assert str(recovered) in str(error.value)
    assert (read_output(path), read_output(recovered)) == (["other"], ["result"])


def test_file_is_kept_on_file_system_without_hard_links(tmp_path, monkeypatch):
    def refuse_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    with atomic_path(path := tmp_path / "out", overwrite=False) as temporary:
        temporary.write_text("first")
    with pytest.raises(BidarenaError), atomic_path(path, overwrite=False) as temporary:
        temporary.write_text("second")
    assert path.read_text() == "first"


@pytest.mark.parametrize("kinds", [(False, False), (False, True), (True, True)])
def test_overwrite_replaces_file_or_directory(tmp_path, kinds):
    write_output(path := tmp_path / "out", kinds[0], "old")
    with atomic_path(path, overwrite=True) as temporary:
        write_output(temporary, kinds[1], "new")
    assert read_output(path) == ["new"] and list(tmp_path.iterdir()) == [path]


def test_sweep_keeps_file_created_during_run(tmp_path):
    path, scenario = tmp_path / "sweep.svg", replace(bidarena.load_scenario("page"), reserve=0.002)
    options = {"pages": 100, "seeds": 1, "out": path}
    with pytest.raises(BidarenaError, match="recovered"):
        sweep("ugsp", scenario, progress=make_file_creator(path), **options)
    assert path.read_text() == "other"
    sweep("ugsp", scenario, overwrite=True, **options)
    assert "reserve=0.002" in path.read_text() and "pages=100" in path.read_text()


def test_train_replaces_weights_only_with_overwrite(tmp_path):
    path = tmp_path / "model.safetensors"
    options = {"preset": "smoke", "steps": 2, "out": path}
    with pytest.raises(BidarenaError, match="recovered"):
        bidarena.train("bc", "tiny", progress=make_file_creator(path), **options)
    assert path.read_text() == "other"
    run = bidarena.train("bc", "tiny", seed=1, overwrite=True, **options)
    assert run.about["identity"]["seed"] == 1 and list(tmp_path.glob("model.recovered-*"))
    (tmp_path / "metrics.csv").write_text("other")
    with pytest.raises(BidarenaError, match="no run to resume"):
        bidarena.train("bc", "tiny", preset="smoke", out=tmp_path, overwrite=True)


@pytest.mark.slow
def test_ablate_resumes_between_files_of_part(tmp_path, monkeypatch):
    def interrupt_figure(store, part, rows):
        if part == "figure-3":
            raise KeyboardInterrupt
        write_rows(store, part, rows)

    write_rows, parts = PartStore.write_rows, ["table-8", "figure-3"]
    options = {"scenario": "tiny", "preset": "smoke", "steps": 2, "days": 1, "workers": 1}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PartStore, "write_rows", interrupt_figure)
        ablate(tmp_path, parts, **options)
    modified_time = (tmp_path / "table-8.json").stat().st_mtime_ns
    rows = ablate(tmp_path, parts, **options)
    assert {row["part"] for row in rows} == set(parts) and rows == ablate(
        tmp_path, parts, **options
    )
    assert (tmp_path / "table-8.json").stat().st_mtime_ns == modified_time
    with pytest.raises(BidarenaError, match="with other settings"):
        ablate(tmp_path, parts, **options | {"steps": 3})
    assert ablate(tmp_path, ["table-8"], overwrite=True, **options | {"steps": 3})
    assert not list(tmp_path.glob("figure-3.*"))
