"""A lesson's own figures, in the course's style."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from ..common.errors import with_short_errors
from ..common.shell import is_being_recorded
from ..plots import style
from ..plots.export import save_figure


def new_figure(title: str, xlabel: str, ylabel: str, caption: str = "") -> tuple[style.Figure, Axes]:
    figure, (axes,) = style.new_figure(title, height=3.6)
    figure.set_figwidth(7.4)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    if caption:
        style.add_caption(figure, [caption])
    return figure, axes


@with_short_errors
def save_figures(folder: str | Path | None, **figures: style.Figure) -> None:
    """Saves each figure under its keyword as PNG, SVG and PDF. With no folder, does nothing."""
    if folder is None:
        return
    for name, figure in figures.items():
        print("Saved", ", ".join(map(str, save_figure(figure, Path(folder).expanduser() / name))))


def slider(label: str, values: Sequence[Any], start: Any, draw: Callable[[Any], style.Figure]) -> None:
    """Shows `draw(value)` under a slider. Where a widget cannot live, the first picture stands in."""
    import ipywidgets
    from IPython.display import display

    first = draw(start)._repr_png_()
    shown: dict[str, Any] = {"text/plain": f"<Slider: {label}>", "image/png": first}
    if not is_being_recorded():  # a stored widget opens as an error message
        control = ipywidgets.SelectionSlider(options=values, value=start, description=label, continuous_update=False)
        picture = ipywidgets.Image(
            value=first, format="png", layout={"object_fit": "contain", "align_self": "flex-start"}
        )
        control.observe(lambda change: setattr(picture, "value", draw(change.new)._repr_png_()), "value")
        shown = ipywidgets.VBox([control, picture])._repr_mimebundle_() | shown
    display(shown, raw=True)
