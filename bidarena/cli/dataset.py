"""`bidarena dataset generate`, `import` and `export`."""

from typing import TYPE_CHECKING, Literal

from bidarena.cli.output import print_json, redirect_prints, show_progress

if TYPE_CHECKING:
    from bidarena.data.dataset import Dataset


def generate_trajectories(
    out: str,
    scenario: str = "sparse",
    agents: tuple[str, ...] | None = None,
    mechanism: str = "gsp",
    days: int = 100,
    seed: int = 0,
    split: Literal["train", "validation", "benchmark"] = "train",
    noise: float = 1.0,
    budget_scales: tuple[float, float] = (0.5, 1.5),
    logs: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Simulate trajectories for offline learning.

    A trajectory is one advertiser's states, actions and rewards over one day. Repeat the command to
    resume an unfinished dataset, or increase --days to extend one.

    Args:
        out: The directory in which to store the dataset.
        scenario: The market to simulate, as a name from `bidarena list` or a TOML file.
        agents: The behavior policies, which are assigned to the advertisers at random each day.
            Each is a name from `bidarena list`, a checkpoint, or file.py:Name for your own code.
            Add :key=value to set a parameter. The default is a mix of rule-based agents.
        mechanism: The auction rule, as a name from `bidarena list`, a checkpoint, or file.py:Name.
            Add :key=value to set a parameter.
        days: The number of days. Each advertiser produces one trajectory per day.
        seed: The random seed that selects the days.
        split: The set of days to simulate. The three sets share no days.
        noise: The level of the multiplicative noise on bids. 0 disables the noise.
        budget_scales: Multiply each trajectory's budget by a random factor between these two
            bounds.
        logs: Also store raw logs of every impression.
        workers: The number of worker processes. By default, long runs use every core.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        overwrite: Delete the dataset in --out and start again, instead of resuming it.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena dataset generate --scenario tiny --days 5 --out data
    """
    options = {name: value for name, value in locals().items() if name != "json"}
    from bidarena.data.generate import generate_dataset

    with redirect_prints():
        dataset = generate_dataset(**options, progress=show_progress)
    _print_summary(dataset, json)


def import_files(
    files: tuple[str, ...],
    /,
    out: str,
    format: str = "auctionnet",
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Import log files into a new dataset.

    Args:
        files: The input files, or directories that contain them.
        out: The output directory, which must be new or empty unless --overwrite is set.
        format: A log format from `bidarena list`, with optional :key=value arguments. auctionnet
            reads raw logs or trajectory files, as CSV, gzip, zip or Parquet.
        overwrite: Replace the dataset in --out if there is one.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena dataset import period-7.csv --out logs
    """
    from bidarena.data.importing import import_dataset

    with redirect_prints():
        dataset = import_dataset(files, out, format, overwrite=overwrite, progress=show_progress)
    _print_summary(dataset, json)


def export_trajectories(
    dataset: str,
    /,
    out: str,
    format: str = "auctionnet",
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Write a dataset's trajectories in another tool's format.

    Args:
        dataset: The dataset's directory.
        out: The CSV file to write or, for minari, a directory with a name like bidding-v0.
        format: A log format from `bidarena list`, with optional :key=value arguments. auctionnet
            writes AuctionNet's trajectory CSV, and minari writes a Minari dataset.
        overwrite: Replace the file or Minari dataset at --out if there is one.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena dataset export data --format minari --out bidding-v0
    """
    from bidarena.data.exporting import export_dataset

    with redirect_prints():
        path = export_dataset(dataset, out, format, overwrite=overwrite, progress=show_progress)
    if json:
        return print_json([{"path": str(path), "format": format}])
    print(f"Wrote {path}.")


def _print_summary(dataset: Dataset, json: bool) -> None:
    path, files = str(dataset.path), dataset.manifest["files"]
    size, day_count = len(dataset), len(files["tapes"] or files["logs"])
    if json:
        return print_json([{"path": path, "trajectories": size, "recorded_days": day_count}])
    print(f"{path}: {size:,} trajectories, {day_count:,} days of impressions.")
