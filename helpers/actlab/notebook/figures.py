"""A lesson's own figures, in the course's style."""

from pathlib import Path

from matplotlib.axes import Axes

from ..plots import style
from ..plots.export import save_figure


def new_figure(title: str, xlabel: str, ylabel: str, caption: str = "") -> tuple[style.Figure, Axes]:
    figure, (axes,) = style.new_figure(title, height=3.6)
    figure.set_figwidth(7.4)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    if caption:
        style.add_caption(figure, [caption])
    return figure, axes


def save_figures(folder: str | Path | None, **figures: style.Figure) -> None:
    """Saves each figure under its keyword as PNG, SVG and PDF. With no folder, does nothing."""
    for name, figure in figures.items() if folder is not None else ():
        print("Saved", ", ".join(map(str, save_figure(figure, Path(folder or ".") / name))))
