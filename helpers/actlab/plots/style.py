"""One look for every figure of the course."""

import io
import itertools
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.figure
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg

from ..common.text import one_line

# Okabe and Ito's palette, which colour-blind readers can tell apart; markers differ as well.
BLUE, ORANGE, GREEN, RED, SKY, PURPLE, GREY = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#56b4e9",
    "#cc79a7",
    "#777777",
)
PALETTE = [BLUE, ORANGE, GREEN, PURPLE, SKY, "#8c6d31"]

_KNOWN: dict[str, dict[str, Any]] = {
    "eager": {"color": GREY},
    "copy": {"color": "black", "linestyle": ":", "linewidth": 1.6, "zorder": 4},
    "torch.compile": {"color": ORANGE, "marker": "s"},
    "F.silu": {"color": PURPLE, "marker": "v"},
    "naive": {"color": RED, "marker": "^"},
    "float4": {"color": GREEN, "marker": "D"},
    "tensor cores": {"color": GREEN, "marker": "D", "linewidth": 2.2},
    "tuned": {"color": BLUE, "marker": "o", "linewidth": 2.2, "zorder": 3},
}
_SPARE_COLOURS = [GREEN, SKY, PURPLE, "#8c6d31", "#332288", "#882255", "#b5b500", "#115522", "#aa33ff"]
_SPARE_MARKERS = "PX*h<>d1p+2"  # eleven, a prime, so that a colour comes round again with another marker
SECOND_ROUND = "-."  # dashes mean an estimate, and dots a copy


class Figure(matplotlib.figure.Figure):
    """Shows itself in a notebook without pyplot, and so is never shown twice or left open."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        FigureCanvasAgg(self).print_png(image, metadata={"Software": None})  # savefig would draw it twice
        return image.getvalue()

    def __repr__(self) -> str:
        return f"<Figure: {self.get_suptitle()}>"


def new_figure(title: str, columns: int = 1, height: float = 4.2, **shared: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(5.4 + 3.2 * columns, height), dpi=100, layout="constrained", facecolor="white")
    figure.suptitle(
        one_line(title, 120), fontsize=13, fontweight="bold", x=0.01, horizontalalignment="left", parse_math=False
    )
    panels = list(figure.subplots(1, columns, squeeze=False, **shared).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e6e6")
        axes.set_axisbelow(True)
        axes.set_prop_cycle(color=PALETTE)
    return figure, panels


def add_panels_below(figure: Figure, panels: Sequence[Axes], inches: Sequence[float]) -> list[Axes]:
    """One of each height, across the whole width."""
    if not inches:
        return []
    grid = figure.add_gridspec(1 + len(inches), len(panels), height_ratios=[figure.get_figheight() - 1.2, *inches])
    figure.set_figheight(figure.get_figheight() + sum(inches))
    for column, axes in enumerate(panels):
        axes.set_subplotspec(grid[0, column])
    added = [figure.add_subplot(grid[row, :]) for row in range(1, grid.nrows)]
    for axes in added:
        axes.spines[["top", "right"]].set_visible(False)
    return added


def line_styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    names = list(dict.fromkeys(names))
    taken = {_KNOWN[name]["color"] for name in names if name in _KNOWN}
    colours = [colour for colour in _SPARE_COLOURS if colour not in taken]
    looks = itertools.cycle(itertools.product(("-", SECOND_ROUND), colours))
    spare = (
        {"color": colour, "linestyle": line, "marker": marker, "markersize": 6}
        for (line, colour), marker in zip(looks, itertools.cycle(_SPARE_MARKERS))
    )
    return {name: {"markersize": 4.5, **(_KNOWN.get(name) or next(spare))} for name in names}


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    legend = figure.legend(handles, ["label"] * len(labels), loc="outside right center", frameon=False)
    # Set afterwards: matplotlib would drop a label that starts with _, and typeset one with $.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=textwrap.fill(one_line(label, 78), 26), parse_math=False)


def add_caption(figure: Figure, lines: Iterable[str], size: float = 8.5) -> None:
    text = "\n".join(textwrap.fill(one_line(line, 400), int(figure.get_figwidth() * 122 / size)) for line in lines)
    figure.supxlabel(text, x=0.01, horizontalalignment="left", fontsize=size, color="#555555", parse_math=False)
