"""Draws cost against evictions, for the README."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from playwright.sync_api import sync_playwright
from plotly.graph_objects import Figure, Scatter

from tests.harness.tools import locate

_TO_SVG = "Plotly.toImage(document.querySelector('.plotly-graph-div'), {format: 'svg'})"


def save_plot(points: Mapping[str, tuple[float, float]], path: Path) -> None:
    """By variant: its evictions and its cost, in percent of those of Karpenter's default."""
    figure, highest = Figure(), max(cost for _, cost in points.values())
    ours = (name for name in points if not name.startswith("karpenter-"))
    cheapest_of_ours = min(ours, key=lambda name: points[name][1])
    for name, (evictions, cost) in points.items():
        is_karpenter = name.startswith("karpenter-")
        label = (
            name.replace("karpenter-", "Karpenter<br>")
            if is_karpenter
            else name.replace("default", "karpweb")
        )
        position = "top right" if is_karpenter and "+" in name else "top center"
        figure.add_trace(
            Scatter(
                x=[evictions],
                y=[cost],
                text=[label.replace("+", ",<br>")],
                mode="markers+text",
                textposition="bottom center" if name == cheapest_of_ours else position,
                marker={"size": 12, "color": "#8a8f98" if is_karpenter else "#1f6feb"},
                cliponaxis=False,
            )
        )
    figure.update_layout(
        title="A simulated week, in percent of Karpenter's default",
        xaxis={"title": "Evictions", "ticksuffix": "%", "range": [-10, 112]},
        yaxis={"title": "Compute cost", "ticksuffix": "%", "range": [98, highest + 3]},
        template="plotly_white",
        showlegend=False,
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=locate("chromium")).new_page()
        page.set_content(figure.update_layout(width=760, height=440).to_html())
        path.write_text(unquote(page.evaluate(_TO_SVG).partition(",")[2]))
