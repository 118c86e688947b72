"""Imports of whole directories, of late trajectories and of unusual logs."""

import shutil
import tracemalloc

import numpy as np
import pyarrow.compute as pc
import pytest

from bidarena import BidarenaError, export_dataset, generate_dataset, import_dataset
from bidarena.data.trajectories import validate_trajectories
from bidarena.training.recipes.offline import read_experience
from tests.support.log_files import assert_trajectories_close, encode_csv

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4000000000\n"


@pytest.mark.parametrize("raw_periods", [(0, 1), (0,), ()])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_converter_directory_counts_each_period_once(
    sample_files, tmp_path, raw_periods, is_zipped
):
    source = tmp_path / "traffic"
    (derived := source / "training_data_rlData_folder").mkdir(parents=True)
    rows = sample_files["trajectories"].rows
    (derived / "training_data_all-rlData.csv").write_bytes(encode_csv(rows))
    files = [("raw", period, source / f"period-{period}.csv") for period in raw_periods]
    files += [("trajectories", 0, derived / "period-0-rlData.csv")]
    for file_type, period, path in files:
        header, *rows = sample_files[file_type].rows
        path.write_bytes(encode_csv([header, *(row for row in rows if float(row[0]) == period)]))
    source = shutil.make_archive(source, "zip", source) if is_zipped else source
    dataset = import_dataset(source, tmp_path / "dataset")
    assert len(dataset.get_files("tapes")) == len(raw_periods)
    assert dataset.trajectories().day.tolist() == [0] * 6 + [1] * 6


@pytest.mark.parametrize("name", ["b.csv", "b.csv.gz", "b.zip", "b.parquet"])
def test_lfs_pointer_is_reported_before_any_row_is_read(sample_files, tmp_path, name):
    (tmp_path / "a.csv").write_bytes(encode_csv([*sample_files["raw"].rows, ["invalid"]]))
    (tmp_path / name).write_bytes(LFS_POINTER)
    with pytest.raises(BidarenaError, match=f"{name} is a Git LFS pointer"):
        import_dataset(tmp_path, tmp_path / "dataset")


def test_headers_and_types_are_checked_before_any_row_is_read(sample_files, tmp_path):
    header = sample_files["raw"].rows[0]
    (tmp_path / "a.csv").write_bytes(encode_csv([header, ["invalid"]]))
    for rows, message in (
        ([header[1:]], "column named"),
        (sample_files["trajectories"].rows, "two types"),
    ):
        (tmp_path / "b.csv").write_bytes(encode_csv(rows))
        with pytest.raises(BidarenaError, match=rf"b\.csv.*{message}"):
            import_dataset(tmp_path, tmp_path / "dataset")


@pytest.mark.parametrize("is_renumbered", [False, True])
def test_late_trajectories_keep_ticks_and_spend(tmp_path, is_renumbered):
    generated, start = generate_dataset(tmp_path / "generated", "tiny", days=4, workers=1), 4
    header, *lines = export_dataset(generated, tmp_path / "all.csv").read_text().splitlines()
    rows = [row for line in lines if int((row := line.split(",", 8))[7]) >= start]
    lines = [",".join([*row[:7], str(int(row[7]) - start * is_renumbered), row[8]]) for row in rows]
    (tmp_path / "late.csv").write_text("\n".join([header, *lines]))
    dataset = import_dataset(tmp_path / "late.csv", tmp_path / "late")
    late = dataset.trajectories()
    assert len(dataset) == len(generated) and (late.first_tick == start).all()
    np.testing.assert_allclose(late.spend, generated.trajectories().spend[:, start:], atol=1e-3)
    exported = export_dataset(dataset, tmp_path / "exported.csv")
    assert_trajectories_close(
        import_dataset(exported, tmp_path / "again").trajectories(), late, 1e-3
    )

    actual, expected = (read_experience(data, "auctionnet", 30.0) for data in (dataset, generated))
    assert not actual.live[:, :start].any()
    for name in ("actions", "costs"):
        np.testing.assert_allclose(
            getattr(actual, name)[:, start:], getattr(expected, name)[:, start:], atol=1e-5
        )
    np.testing.assert_allclose(
        actual.states[:, start:, :2], expected.states[:, start:, :2], atol=1e-5
    )
    with pytest.raises(ValueError, match="`tick` must count up"):
        validate_trajectories(next(dataset.tables()).filter(pc.field("tick") > start))


def test_total_of_late_trajectory_without_history_covers_only_its_rows(sample_files, tmp_path):
    rows = [sample_files["trajectories"].rows[0]]
    for tick, budget_left in (8, 0.6), (9, 0.5):
        state = (1 - tick / 10, budget_left, *[0] * 14)
        rows.append([0, 0, 0, 200, 5, 70, 0, tick, state, 1, 0, 0, int(tick == 9), ""])
    (tmp_path / "late.csv").write_bytes(encode_csv(rows))
    spend = import_dataset(tmp_path / "late.csv", tmp_path / "dataset").trajectories().spend
    np.testing.assert_allclose(spend, [[20, 50]])


def test_memory_does_not_depend_on_advertiser_number(sample_files, tmp_path):
    tick_count = 500
    rows = [
        [0, 9999, 0, 9, 5, tick, 9, 0, 0.1, 0, 0, 0, 0, 0, 0, 0, 1, int(tick == tick_count - 1)]
        for tick in range(tick_count)
    ]
    (tmp_path / "log.csv").write_bytes(encode_csv([sample_files["raw"].rows[0], *rows]))
    tracemalloc.start()
    try:
        import_dataset(tmp_path / "log.csv", tmp_path / "dataset")
        assert tracemalloc.get_traced_memory()[1] < 100e6  # Dense states would take 200 MB.
    finally:
        tracemalloc.stop()


def test_overwrite_replaces_only_earlier_outputs(sample_files, tmp_path):
    (log := tmp_path / "log.csv").write_bytes(encode_csv(sample_files["raw"].rows))
    for _ in range(2):
        dataset = import_dataset(log, tmp_path / "dataset", overwrite=True)
        export_dataset(dataset, tmp_path / "rows.csv", overwrite=True)
    (tmp_path / "other/nested").mkdir(parents=True)
    for convert, source, out, message in [
        (import_dataset, log, tmp_path / "other", "same type"),
        (import_dataset, shutil.copy(log, dataset.path), dataset.path, "contain the input"),
        (export_dataset, dataset, tmp_path / "other", "same type"),
        (export_dataset, dataset, tmp_path, "contain the input"),
        (export_dataset, dataset, dataset.path / "manifest.json", "outside the dataset"),
    ]:
        with pytest.raises(BidarenaError, match=message):
            convert(source, out, overwrite=True)
