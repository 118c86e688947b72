"""Renders a report's first chart of confidence intervals as an SVG image."""

import io
import textwrap
from typing import Any

from bidarena.errors import BidarenaError
from bidarena.reports.model import Chart, Report
from bidarena.utils.text import sanitize_text

# These settings keep labels as literal text, and make the output deterministic.
_RC_PARAMS: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": ""}
_TITLE_WIDTH, _CAPTION_WIDTH = 80, 110  # In characters.


def render_svg(report: Report) -> str:
    """Render the first interval chart of `report`, or raise a `BidarenaError` if it has none."""
    import matplotlib
    from matplotlib.figure import Figure

    blocks = ((section, block) for section in report.main_sections for block in section.blocks)
    charts = [
        (s, b) for s, b in blocks if isinstance(b, Chart) and b.series and b.series[0].margins
    ]
    if not charts:
        raise BidarenaError("`out` ends in .svg, but the report has no chart. Use another format.")
    (section, chart), buffer = charts[0], io.StringIO()
    points, title = chart.series, textwrap.wrap(sanitize_text(chart.title), _TITLE_WIDTH)
    caption = textwrap.wrap(sanitize_text(report.format_caption(section, chart)), _CAPTION_WIDTH)
    with matplotlib.rc_context(_RC_PARAMS | {"font.size": 9}):
        height = 1 + 0.18 * (len(points) + len(title) + len(caption))
        figure = Figure(figsize=(8, height), layout="constrained")
        axes, rows = figure.subplots(), range(len(points))
        margins = list(zip(*(point.margins or (0, 0) for point in points), strict=True))
        axes.errorbar([point.x[0] for point in points], rows, xerr=margins, fmt="o", markersize=3)
        axes.set_yticks(rows, [sanitize_text(point.name) for point in points])
        if any(remarks := [point.remark for point in points]):
            axes.secondary_yaxis("right").set_yticks(rows, remarks)
        axes.set(xlabel=chart.x_label, ylim=(len(rows), -1))
        figure.suptitle("\n".join(title), fontweight="bold")
        figure.supxlabel("\n".join(caption), x=0.01, ha="left", fontsize=9)
        axes.grid(alpha=0.3)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
