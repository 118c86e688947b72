"""Feeds corrupt files to one reader, under time and memory limits, and prints each traceback.

python -m tests.system.fuzzing READER COUNT [SEED]
"""

import contextlib
import faulthandler
import gzip
import io
import json
import os
import random
import resource
import shutil
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

import bidarena
from bidarena.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
TIMEOUT_SECONDS, MAX_BYTES = (
    60,
    6 * 2**30,
)  # The first input also compiles, and a scenario may take 4 GiB.
TOKENS = [b"", b"-1", b"0", b"nan", b"inf", b"1e308", b"9" * 30, b"0.5", b'"', b"\0", b"\xff\xfe"]
TOKENS += [b"\n", b",", b";", b"[]", b"[[1]]", b"{}", b"true", b'"x"', b"(", b"[" * 2000, b"65536"]
VALUES = [None, True, -1, 0, 2, 10**12, 0.5, float("nan"), "", "x", "../x", [], [1], {}, {"a": 1}]


def corrupt_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = end = rng.randrange(len(data) + 1)
        match rng.randrange(6):
            case 0:
                del data[start:]
            case 1:
                data[start : start + 1] = rng.randbytes(1)
            case 2:
                data[start:start] = rng.choice(data.splitlines(True) or [b""])
            case 3:
                del data[start : start + rng.randrange(200)]
            case _:  # One complete token.
                while start and data[start - 1] not in b" ,\n[(":
                    start -= 1
                while end < len(data) and data[end] not in b" ,\n])":
                    end += 1
                data[start:end] = rng.choice(TOKENS)
    return bytes(data)


def corrupt_json(rng, node):
    if not isinstance(node, dict | list) or not node or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = corrupt_json(rng, node[key])
    return node


def corrupt_table(rng, table):
    """Return a table that is edited but still valid Arrow, as another tool would save it."""
    index, metadata = rng.randrange(table.num_columns), dict(table.schema.metadata or {})
    field = table.field(index)
    match rng.randrange(5):
        case 0:
            return table.remove_column(index)
        case 1:
            rows = [rng.randrange(len(table)) for _ in range(rng.randrange(len(table) + 1))]
            return table.take(pa.array(rows, pa.int64()))
        case 2 if metadata:
            key = rng.choice(sorted(metadata))
            metadata[key] = json.dumps(corrupt_json(rng, json.loads(metadata[key])))
            return table.replace_schema_metadata(metadata)
    cells = table[index].to_pylist()
    cells[rng.randrange(len(cells))] = rng.choice([*VALUES[:10], cells[0], cells[-1]])
    for dtype in (field.type, None):
        with contextlib.suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            return table.set_column(index, field.name, pa.array(cells, dtype))
    return table


def corrupt_file(rng, path):
    data = path.read_bytes()
    if rng.random() < 0.4 or path.suffix in (".toml", ".csv", ".gz", ".zip"):
        path.write_bytes(corrupt_bytes(rng, data))
    elif path.suffix == ".json":
        path.write_text(json.dumps(corrupt_json(rng, json.loads(data))))
    elif path.suffix == ".parquet":
        pq.write_table(corrupt_table(rng, pq.read_table(pa.BufferReader(data))), path)
    elif path.suffix == ".arrow":
        table = corrupt_table(rng, pa.ipc.open_file(pa.BufferReader(data)).read_all())
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    else:
        with safetensors.safe_open(path, "np") as file:
            header = corrupt_json(rng, json.loads(file.metadata()["bidarena"]))
            tensors = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        path.write_bytes(safetensors.numpy.save(tensors, {"bidarena": json.dumps(header)}))


def make_command(line):
    return lambda: main(line.split())


def read_tournament_file():
    from bidarena.benchmarks.tournaments.config import load_config

    load_config({"agents": "league.toml"})


def read_trajectories():
    bidarena.load_dataset("generated").trajectories()
    main(["dataset", "export", "generated", "--out", "out.csv"])


def read_training_data():
    from bidarena.training.recipes.offline import read_experience
    from bidarena.training.source import describe_dataset_market, make_training_source

    dataset = bidarena.load_dataset("generated")
    make_training_source(dataset, None, None, None, 0)
    describe_dataset_market(dataset)
    read_experience(dataset, "scaled", 30.0)


READERS = {  # The files to corrupt, and their reader.
    "scenario": ("pages-scenario.toml", lambda: bidarena.load_scenario("pages-scenario.toml")),
    "tournament-file": ("league.toml", read_tournament_file),
    "raw-log": ("raw.csv", make_command("dataset import raw.csv --out out")),
    "gzip": ("raw.csv.gz", make_command("dataset import raw.csv.gz --out out")),
    "zip": ("raw.zip", make_command("dataset import raw.zip --out out")),
    "parquet-log": ("raw.parquet", make_command("dataset import raw.parquet --out out")),
    "trajectory-file": ("export.csv", make_command("dataset import export.csv --out out")),
    "dataset": ("generated/[mt]*", read_trajectories),
    "training-data": ("generated/[mt]*", read_training_data),
    "recorded-day": (
        "imported/*",
        make_command("evaluate --agents pacer --log imported --workers 1"),
    ),
    "checkpoint": (
        "agent.*",
        make_command("run --scenario scenario.toml --agents agent.safetensors"),
    ),
    "results": ("results/*", make_command("leaderboard results --out out.md")),
    "leaderboard": ("board.parquet", make_command("leaderboard board.parquet --out out.md")),
}


def write_clean_inputs():
    """Write a valid input for every reader into the working directory."""
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    pages = "[page]\ncontext = 2\nretrieved = [2, 3]\nexclusions = [[0, 1]]\nmax_ads = 1.5\n"
    Path("pages-scenario.toml").write_text(Path("scenario.toml").read_text() + pages)
    league = 'format = "invasion"\nscenarios = ["tiny"]\nbudget_scales = [0.5, 1]\ndays = 3\n'
    Path("league.toml").write_text(league + 'invaders = [1]\n[agents]\na = "pid"\nb = "pacer"\n')
    log = pq.read_table("generated/logs/day-00000000.parquet")
    pq.write_table(log, "raw.parquet")
    rows = [log.column_names, *(row.values() for row in log.to_pylist())]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    Path("raw.csv").write_bytes(text)
    Path("raw.csv.gz").write_bytes(gzip.compress(text, mtime=0))
    with zipfile.ZipFile("raw.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("raw.csv"), text, zipfile.ZIP_DEFLATED)
    bidarena.export_dataset("generated", "export.csv")


def fuzz_reader(reader, input_count, seed):
    pattern, read = READERS[reader]
    matches = (match for path in Path().glob(pattern) for match in (path, *path.rglob("*")))
    files, failures = sorted(filter(Path.is_file, matches)), {}
    for input_seed in range(seed, seed + input_count):
        rng = random.Random(input_seed)
        clean = (path := rng.choice(files)).read_bytes()
        corrupt_file(rng, path)
        print(input_seed, file=sys.stderr, end=" ", flush=True)  # To tell which one crashed.
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                read()
        except bidarena.BidarenaError, SystemExit:
            pass
        except Exception as error:
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if "bidarena/" in f.filename
            ]
            location = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}"
            failures.setdefault(
                location, f"{reader} {input_seed} {path.name} {location} {error!r:.150}"
            )
        path.write_bytes(clean)
        shutil.rmtree("out", ignore_errors=True)
        for output in Path().glob("out.*"):
            output.unlink()
    faulthandler.cancel_dump_traceback_later()
    return list(failures.values())


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_clean_inputs()
        for fault in fuzz_reader(sys.argv[1], int(sys.argv[2]), int([*sys.argv, 0][3])):
            print(fault)
