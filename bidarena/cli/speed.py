"""`bidarena speed`."""

import dataclasses
from typing import Literal, get_args

from bidarena.cli.output import print_json, print_table, show_progress
from bidarena.utils.validation import check_int

Part = Literal["market", "evaluation", "pages", "learning", "data", "tournaments", "width"]


def measure_speed(
    parts: tuple[Part, ...] = get_args(Part),
    repeats: int = 25,
    full: bool = False,
    json: bool = False,
) -> None:
    """Measure the simulator's speed on this machine, and compare it with the targets.

    Run this command on an otherwise idle machine. The baseline is the time that NumPy takes to draw
    one day's random numbers.

    Args:
        parts: The groups of measurements to run. The default is all of them.
        repeats: The number of timings whose median is reported. Slow measurements use fewer.
        full: Run the page, dataset and tournament workloads at full size. This takes minutes, and
            needs 7 GB of disk space.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena speed --parts pages --repeats 1
    """
    from bidarena.perf.run import run_measurements

    measurements = run_measurements(parts, check_int("repeats", repeats, 1, 1000), full)
    results = list(show_progress(measurements, None, "Timing"))
    if json:
        return print_json({**dataclasses.asdict(result), "met": result.met} for result in results)
    rows = (
        [
            result.name,
            f"{result.value:,.{(result.value < 10) + (result.value < 1000)}f} {result.unit}",
            "" if result.target is None else f"{result.target:,.10g}",
            {None: "", True: "yes", False: "no"}[result.met],
            "" if result.seconds is None else f"{1000 * result.seconds:,.1f}",
            "" if result.yardsticks is None else f"{result.yardsticks:,.2f}",
        ]
        for result in results
    )
    header = ["measurement", "result", "target", "target met", "milliseconds", "time / baseline"]
    print_table("Speed", header, rows, left=2)
