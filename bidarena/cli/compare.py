"""The `bidarena compare` command."""

from typing import Any, Literal

from bidarena.cli.output import emit_report, print_json, redirect_prints, show_progress


def compare(
    scenario: str = "page",
    mechanisms: tuple[str, ...] = ("vcg", "tvcg-ecpm", "tvcg", "ugsp", "gsp", "first-price"),
    pages: int | None = None,
    seed: int = 0,
    seeds: int = 3,
    split: Literal["train", "validation", "benchmark"] = "benchmark",
    context: float | None = None,
    regret_pages: int = 100,
    sweep: bool = False,
    out: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Compare auction mechanisms on the same pages, with truthful bids.

    A page is a list of slots that a mechanism fills with ads and organic (unpaid) items.

    Args:
        scenario: The market to simulate, which must have pages. Pass page, search or a TOML file.
        mechanisms: The mechanisms to compare. Each is a name from `bidarena list`, a checkpoint, or
            file.py:Name for your own code. Add :key=value to set a parameter.
        pages: The number of pages for each seed. The default is 50,000, or 5,000 with --sweep.
        seed: The first random seed.
        seeds: The number of random seeds, over which the confidence intervals are computed.
        split: The set of days to use. The three sets share no days, so tune on validation and
            report results on benchmark.
        context: How strongly the items on a page change each other's click rates. The default is
            the scenario's setting.
        regret_pages: The number of pages for each seed on which to measure regret, which is what an
            advertiser could gain by not bidding truthfully.
        sweep: Instead of tables, plot how welfare trades off against each of the platform's other
            objectives as the weight of that objective varies.
        out: Also write a report to this .html, .md, .csv or .tex file. With --sweep, this is the
            .svg, .png or .pdf figure, and the default is sweep.svg unless --json is set.
        overwrite: Replace the --out file if it exists.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena compare --mechanisms vcg gsp --pages 200 --seeds 2
    """
    from bidarena.benchmarks import comparison, price_sweep
    from bidarena.reports.builders.evaluation import build_comparison_report
    from bidarena.reports.writing import check_report_path

    options: dict[str, Any] = {"seeds": seeds, "split": split, "context": context}
    options |= {"progress": show_progress} | ({} if pages is None else {"pages": pages})
    if not sweep:
        path, options["regret_pages"] = check_report_path(out, overwrite), regret_pages
        with redirect_prints():
            result = comparison.compare(mechanisms, scenario, seed, **options)
        report = build_comparison_report(result)
        return emit_report(report, path, json, overwrite=overwrite)
    out = out or (None if json else "sweep.svg")
    with redirect_prints():
        rows = price_sweep.sweep(
            mechanisms, scenario, seed, out=out, overwrite=overwrite, **options
        )
    return print_json(rows) if json else print(f"Wrote {out}.")
