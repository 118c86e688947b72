"""Matplotlib figures, written atomically."""

import contextlib
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from bidarena.utils.files import PathLike, atomic_path, check_output_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_TITLE_CHARACTERS_PER_INCH = 12


def check_figure_path(out: PathLike | None, overwrite: bool = False) -> Path | None:
    """Validate `out` as the path of an SVG, PNG or PDF file. None is returned unchanged."""
    return check_output_path(out, "figure", (".svg", ".png", ".pdf"), overwrite)


@contextlib.contextmanager
def write_figure(
    path: Path, width: float, height: float, title: str = "", *, overwrite: bool = True
) -> Iterator[Figure]:
    """Yield a figure of `width` x `height` inches, and save it through `atomic_path` on exit."""
    from matplotlib.figure import Figure  # matplotlib is slow to import.

    figure = Figure(figsize=(width, height), layout="constrained")
    if lines := textwrap.wrap(title, int(width * _TITLE_CHARACTERS_PER_INCH)):
        figure.suptitle("\n".join(lines), fontsize=10, parse_math=False)
        figure.set_figheight(height + 0.2 * len(lines))
    yield figure
    with atomic_path(path, overwrite=overwrite) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower())
