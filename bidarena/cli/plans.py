"""The `bidarena plan` and `bidarena ablate` commands."""

import itertools
from typing import Any, Literal

from bidarena.cli.output import print_json, print_table, redirect_prints, show_progress
from bidarena.reports.model import Column, Table

Split = Literal["train", "validation", "benchmark"]
_ABLATION_COLUMNS = (
    Column("agent", "agent"),
    Column("run", "run"),
    Column("seeds", "seeds", "d"),
    Column("conversions", "conversions", ",.1f"),
    Column("CPA / target", "cpa_ratio", ".2f"),
    Column("score", "score", ",.1f", True),
    Column("expected score", "expected_score", ",.1f"),
    Column("difference from first row", "expected_score_difference", "+,.2f", True),
    Column("valid plans", "validity", ".1%"),
)
_PACING_COLUMNS = (
    Column("difference in uneven spending", "unevenness_difference", "+.3f", True),
    Column("difference in budget left", "mean_budget_left_difference", "+.3f", True),
)


def plan(
    agents: tuple[str, ...] = ("cbd",),
    scenario: str = "sparse",
    mechanism: str = "gsp",
    seat: int = 0,
    tick: int | None = None,
    samples: int = 10,
    seed: int = 0,
    split: Split = "validation",
    out: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Plot how a planning agent intends to spend its budget, and what it then spends.

    Args:
        agents: The planning agents, as names or checkpoints. Each is drawn in its own panel.
        scenario: The market to simulate, as a name from `bidarena list` or a TOML file.
        mechanism: The auction rule, as a name from `bidarena list`, a checkpoint, or file.py:Name.
            Add :key=value to set a parameter.
        seat: The index of the advertiser that the planner bids for. The house agent bids for the
            others.
        tick: The tick (time step) at which the plans are made. The default is the middle of the
            day.
        samples: The number of plans to sample in addition to the executed plan.
        seed: The random seed that selects the day.
        split: The set of days from which the day is taken.
        out: The .svg, .png or .pdf file to write. The default is plan.svg unless --json is set.
        overwrite: Replace the --out file if it exists.
        json: Print the curves as a JSON array.

    Example:
        bidarena plan --scenario tiny --samples 2 --out plan.svg
    """
    from bidarena.benchmarks.reproductions.cbd.plans import draw_plans

    out = out or (None if json else "plan.svg")
    options: dict[str, Any] = {"seat": seat, "tick": tick, "samples": samples, "split": split}
    with redirect_prints():
        rows = draw_plans(
            agents, scenario, mechanism, seed, out=out, overwrite=overwrite, **options
        )
    return print_json(rows) if json else print(f"Wrote {out}.")


def ablate(
    out: str = "runs/ablations",
    parts: tuple[str, ...] | None = None,
    scenario: str = "sparse",
    days: int = 10,
    seeds: int = 3,
    split: Split = "benchmark",
    preset: Literal["smoke", "default", "paper"] = "default",
    steps: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    workers: int | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Repeat the ablation studies of the paper on CBD, a diffusion planner.

    The command trains each variant of the planner, and evaluates it under the threshold protocol.
    Repeat the command to resume it.

    Args:
        out: The directory for data, runs, tables and figures. Finished runs are reused.
        parts: The paper's tables and figures to repeat, from table-2, table-5, table-7, table-8,
            figure-2, figure-3 and figure-4. The default is all of them.
        scenario: The market to simulate, as a name from `bidarena list` or a TOML file.
        days: The number of evaluation days.
        seeds: The number of training seeds for cbd, cbd-completer and diffbid in table-2.
        split: The set of days to use. The three sets share no days, so tune on validation and
            report results on benchmark.
        preset: The training preset, which sets the sizes of the networks and the dataset.
        steps: The number of gradient steps in each run. The default is 4,000.
        device: The torch device to train on. auto selects only a device on which bidarena has been
            tested.
        workers: The number of worker processes. By default, long runs use every core.
        overwrite: Delete the data, runs, tables and figures in --out, and start again.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena ablate --scenario tiny --parts table-7 --preset smoke --steps 5 --days 2
    """
    from bidarena.benchmarks.reproductions.cbd.ablations import DEFAULT_STEPS, PARTS, ablate

    with redirect_prints():
        rows = ablate(
            out, parts or tuple(PARTS), scenario, days=days, seeds=seeds, split=split,
            preset=preset, steps=DEFAULT_STEPS if steps is None else steps, device=device,
            workers=workers, overwrite=overwrite, progress=show_progress,
        )  # fmt: skip
    if json:
        return print_json(rows)
    for part, part_rows in itertools.groupby(rows, lambda row: row["part"]):
        columns = [*_ABLATION_COLUMNS, *(_PACING_COLUMNS if part == "figure-3" else ())]
        table = Table.from_rows(part, columns, part_rows)
        print_table(part, table.headers, table.get_cell_texts(), table.text_column_count)
    print(f"Parentheses give 95% intervals over days. The rows and figures are in {out}.")
