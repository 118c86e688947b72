"""Records golden outputs. `python -m tests.golden.record` adds the cases that have no entry."""

import contextlib
import hashlib
import json
import tempfile
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding
import numpy as np

from tests.golden.cases import CASES

OUTPUTS_PATH = Path(__file__).with_name("outputs.json")


def get_platform():
    """Identify what decides the last bits of NumPy's and torch's results."""
    libraries = {name: version(name) for name in ("numpy", "numba", "scipy", "torch")}
    return {"cpu": llvmlite.binding.get_host_cpu_name(), **libraries}


def flatten_output(output):
    """Yield the leaves of nested lists and dicts, with the dicts' keys, in a fixed order."""
    if isinstance(output, dict):
        yield from flatten_output(sorted(output.items()))
    elif isinstance(output, list | tuple):
        for item in output:
            yield from flatten_output(item)
    else:
        yield output


def summarize_output(output):
    """Return a hash of every bit, and the sum of magnitudes for approximate comparison."""
    digest, magnitude = hashlib.sha256(), 0.0
    for leaf in flatten_output(output):
        if leaf is None or isinstance(leaf, str):
            digest.update(repr(leaf).encode())
        else:
            array = np.asarray(leaf)
            digest.update(repr((array.dtype.str, array.shape)).encode() + array.tobytes())
            magnitude += float(np.abs(np.nan_to_num(array.astype(float), posinf=0, neginf=0)).sum())
    return {"sha256": digest.hexdigest()[:16], "magnitude": magnitude}


def run_case(name):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return summarize_output(CASES[name]())


def record_missing_cases():
    recorded = {"platform": get_platform(), "cases": {}}
    if OUTPUTS_PATH.exists():
        recorded = json.loads(OUTPUTS_PATH.read_text())
    if recorded["platform"] != get_platform():
        raise SystemExit(f"{OUTPUTS_PATH} was recorded on {recorded['platform']}.")
    for name in CASES:
        if name not in recorded["cases"]:
            recorded["cases"][name] = run_case(name)
            OUTPUTS_PATH.write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    record_missing_cases()
