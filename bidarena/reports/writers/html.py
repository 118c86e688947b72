"""Renders a report as one self-contained HTML page."""

import textwrap
from html import escape
from importlib.resources import files
from typing import Any

from bidarena import __version__
from bidarena.reports.model import Chart, Report, format_title

# The Okabe-Ito palette, which is colorblind-safe. Further series repeat it with other dash styles.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8a6d00")
_DASH_STYLES = ("solid", "dash", "dot", "dashdot")
_LABEL_WIDTH = 25  # In characters. Longer labels would leave no space for a chart on a phone.


def render_html(report: Report) -> str:
    """Render `report` as a page with sortable tables and embedded Plotly charts."""
    import jinja2

    names = dict.fromkeys(series.name for chart in report.charts for series in chart.series)
    style_indices = {name: index for index, name in enumerate(names)}
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        report=report,
        version=__version__,
        make_figure=lambda chart: _make_figure(chart, style_indices),
        plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8"),
    )


def _make_figure(chart: Chart, style_indices: dict[str, int]) -> dict[str, Any]:
    """Convert `chart` to a Plotly figure. `style_indices` selects each series' color and dash."""
    traces, has_error_bars = [], any(series.margins for series in chart.series)
    labels = [_format_label(format_title(s.name, [s.remark])) for s in chart.series]
    for row, series in enumerate(chart.series):
        dash_index, color_index = divmod(style_indices[series.name], len(_COLORS))
        style = {"color": _COLORS[color_index]}
        trace: dict[str, Any] = {"name": labels[row]}
        if has_error_bars:
            trace |= {"x": series.x, "y": [row], "mode": "markers", "marker": {"size": 9, **style}}
            below, above = series.margins or (0, 0)
            error_bar = {"symmetric": False, "arrayminus": [below], "array": [above], **style}
            trace |= {"error_x": error_bar, "hoverinfo": "x+name"}
        else:
            step = series.x[-1] / len(series.x)
            trace |= {"x0": step, "dx": step, "y": series.y, "mode": "lines"}
            trace["line"] = {"dash": _DASH_STYLES[dash_index % len(_DASH_STYLES)], **style}
        traces.append(trace)
    line_counts = [1 + label.count("<br>") for label in labels]
    layout: dict[str, Any] = {"height": 260 + 20 * sum(line_counts)}
    layout |= {"showlegend": not has_error_bars, "xaxis": {"title": {"text": chart.x_label}}}
    layout["yaxis"] = {"title": {"text": chart.y_label}}
    if has_error_bars:
        layout["height"] = 70 + len(labels) * (10 + 16 * max(line_counts))
        ticks = {"tickvals": list(range(len(labels))), "ticktext": labels, "zeroline": False}
        layout["yaxis"] |= {**ticks, "range": [len(labels) - 0.5, -0.5]}
    return {"data": traces, "layout": layout}


def _format_label(name: str) -> str:
    """Escape `name`, as Plotly parses tags, and wrap it, as truncated paths could be ambiguous."""
    return "<br>".join(escape(line, False) for line in textwrap.wrap(name, _LABEL_WIDTH))
