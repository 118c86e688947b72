"""The output files of a training run."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidarena.errors import BidarenaError
from bidarena.utils.files import PARTIAL_SUFFIX, PathLike, atomic_path, expand_path
from bidarena.utils.plotting import write_figure

SUFFIX, WEIGHTS_FILE = ".safetensors", "weights.safetensors"
_AXIS_LABELS = {"validation": "validation score"}
Metrics = list[dict[str, Any]]  # One row for each validation.


@dataclass(frozen=True)
class RunFiles:
    """The paths of a training run's files.

    Attributes:
        weights: The checkpoint for inference.
        progress: The checkpoint from which training resumes.
        metrics: The CSV file of validation scores and losses.
        curve: The SVG plot of the metrics.
        lock: The lock file that excludes concurrent runs.
    """

    weights: Path
    progress: Path
    metrics: Path
    curve: Path
    lock: Path

    @classmethod
    def at(cls, out: PathLike) -> RunFiles:
        """Derive the paths from an output path.

        Args:
            out: A directory, or a `.safetensors` file to use for the weights.

        Returns:
            Paths in the directory, or paths beside the file that share its stem.
        """
        path = expand_path(out)
        names = (f"progress{SUFFIX}", "metrics.csv", "curve.svg", "lock")
        if path.suffix == SUFFIX:
            return cls(path, *(path.with_name(f"{path.stem}.{name}") for name in names))
        return cls(path / WEIGHTS_FILE, *(path / name for name in names))

    def check_unused(self, resume: bool) -> None:
        """Raise a `BidarenaError` if training would overwrite files that it does not resume."""
        if self.progress.exists() and not resume:
            raise BidarenaError(
                f"{self.progress} exists. Pass `resume`, `overwrite` or a different `out`."
            )
        for path in (self.weights, self.metrics, self.curve):
            if path.exists() and not self.progress.exists():
                raise BidarenaError(f"{path} exists with no run to resume. Pass a different `out`.")

    def has_checkpoint(self) -> bool:
        """Return whether a checkpoint exists, which marks the other files as a run's."""
        return self.progress.is_file() or self.weights.is_file()

    def remove_run(self) -> None:
        """Delete the files of the run, if there is one, and no other files."""
        if self.has_checkpoint():
            for path in filter(
                Path.is_file, (self.curve, self.metrics, self.weights, self.progress)
            ):
                path.unlink()

    def remove_partial_files(self) -> None:
        """Delete the temporary files that interrupted writes of this run left behind."""
        prefixes = tuple(f"{path.name}." for path in vars(self).values())
        for file in self.weights.parent.glob(f".*{PARTIAL_SUFFIX}"):
            if file.name.lstrip(".").startswith(prefixes):
                file.unlink()

    def write_metrics(self, rows: Metrics, overwrite: bool = True) -> None:
        """Write `rows` to the metrics file atomically."""
        with (
            atomic_path(self.metrics, overwrite=overwrite) as partial_path,
            partial_path.open("w", newline="") as file,
        ):
            writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
            writer.writeheader()
            writer.writerows(rows)

    def plot_metrics(self, rows: Metrics, title: str = "", overwrite: bool = True) -> None:
        """Plot each metric in `rows` against the step, and write the figure to `curve`."""
        names = list(dict.fromkeys(k for row in rows for k in row if k not in ("step", "seconds")))
        with write_figure(self.curve, 3.2 * len(names), 3, title, overwrite=overwrite) as figure:
            for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
                axes.plot([row["step"] for row in rows], [row.get(name) for row in rows], ".-")
                axes.set(
                    xlabel="training step", ylabel=_AXIS_LABELS.get(name, name.replace("_", " "))
                )
                axes.grid(alpha=0.3)
