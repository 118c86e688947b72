"""Measures the speed of training and of learned mechanisms on a GPU."""

import contextlib
import sys
import tempfile
import time
import traceback
from unittest import mock

import torch

import bidarena

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cuda"
GRAPH_CLASS_NAMES = ("CudaGraphFunction",)


class MeasurementComplete(Exception):
    """Stops training before validation."""


def read_clock():
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


@contextlib.contextmanager
def disable_cuda_graphs():
    """Replace the graph wrapper with the identity function in every bidarena module."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("bidarena.")]
    targets = [
        (module, name) for module in modules for name in GRAPH_CLASS_NAMES if name in vars(module)
    ]
    assert targets, f"No module defines any of {GRAPH_CLASS_NAMES}."
    with contextlib.ExitStack() as stack:
        for module, name in targets:
            stack.enter_context(mock.patch.object(module, name, lambda function: function))
        yield


def measure_step_ms(name, options, step_count, timed_count):
    """Return the mean time of the last `timed_count` steps, which are in the final phase."""
    timestamps = []

    def track_steps(items, total, description):
        for item in items:
            if description == "Training" and item in (total - 1 - timed_count, total - 1):
                timestamps.append(read_clock())
                if len(timestamps) == 2:
                    raise MeasurementComplete
            yield item

    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(MeasurementComplete):
        bidarena.train(
            name,
            device=DEVICE,
            out=directory,
            steps=step_count,
            validations=1,
            progress=track_steps,
            **options,
        )
    return 1000 * (timestamps[1] - timestamps[0]) / timed_count


def report_training(name, options):
    graph_ms = measure_step_ms(name, options, 300, 100)
    with disable_cuda_graphs():
        eager_ms = measure_step_ms(name, options, 50, 15)
    print(f"step {name} {options}: graph {graph_ms:.2f} ms, eager {eager_ms:.1f} ms")


def report_clearing(name, page_count):
    rows = bidarena.compare(
        [f"{name}:device={DEVICE}"], "search", pages=page_count, seeds=1, regret_pages=0
    )
    print(f"clear {name}, {page_count:,} pages: {rows[0]['pages_per_second']:,.0f} pages/s")


CASES = [
    (report_training, "iql", {"days": 20}),
    (report_training, "dt-s", {"days": 20}),
    (report_training, "cbd", {"days": 20}),
    (report_training, "cbd", {"days": 20, "preset": "paper"}),
    (report_clearing, "genauction", 500_000),
    (report_clearing, "edgenet", 500_000),
    (report_clearing, "vcg-learned", 500_000),
    (report_clearing, "genauction", 2_000_000),
    (report_training, "genauction", {"queries": 50_000}),
    (report_training, "genauction", {"queries": 50_000, "preset": "paper"}),
    (
        report_training,
        "genauction",
        {"queries": 50_000, "preset": "paper", "mixed_precision": False},
    ),
]

if __name__ == "__main__":
    failure_count = 0
    for report, *arguments in CASES:
        try:
            report(*arguments)
        except Exception:
            traceback.print_exc()
            failure_count += 1
    sys.exit(failure_count > 0)
