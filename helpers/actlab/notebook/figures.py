"""A lesson's own figures, in the course's style."""

import os
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..checking.trace import Trace
from ..common.errors import with_short_errors
from ..common.shell import is_being_recorded
from ..estimating.estimate import Estimate
from ..plots import style
from ..plots.export import save_figure
from ..timing.results import Results


def new_figure(title: str, xlabel: str, ylabel: str, caption: str = "") -> tuple[style.Figure, Axes]:
    figure, (axes,) = style.new_figure(title, height=3.6)
    figure.set_figwidth(7.4)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    if caption:
        style.add_caption(figure, [caption])
    return figure, axes


@with_short_errors
def save_figures(folder: str | Path | None, **figures: Any) -> None:
    """Saves each figure, trace or estimate under its keyword as PNG, SVG and PDF. With no folder, does nothing."""
    if not isinstance(folder, str | os.PathLike | None):
        raise TypeError(
            f'expected a folder and then figures, as in ("figures", name=figure); got {type(folder).__name__}'
        )
    for name, one in figures.items():
        if not isinstance(one, Figure | Trace | Estimate):
            cure = ": draw it with actlab.plot_speedup" * isinstance(one, Results)
            raise TypeError(f"expected {name} to be a figure, a trace or an estimate, got {type(one).__name__}{cure}")
    if folder is None:
        return
    for name, one in figures.items():
        figure = one if isinstance(one, Figure) else cast(Any, one).plot()
        print("Saved", ", ".join(map(str, save_figure(figure, Path(folder).expanduser() / name))))


def slider(label: str, values: Sequence[Any], start: Any, draw: Callable[[Any], style.Figure]) -> None:
    """Shows `draw(value)` under a slider. The picture is an output of its own, so that it outlives the widget."""
    import ipywidgets
    from IPython.display import DisplayHandle, display

    mark = {"text/plain": f"<Slider: {label}>"}  # by which JupyterLab's extension knows the cell

    def picture(value: Any) -> dict[str, Any]:
        return {**mark, "image/png": draw(value)._repr_png_()}

    def draw_again(change: Any) -> None:
        try:
            shown = picture(change.new)
        except Exception as error:  # which a widget would send to a log that nobody sees
            text = f"With {label} = {change.new!r}:\n{''.join(traceback.format_exception(error))}"
            shown = {**mark, "application/vnd.jupyter.stderr": text}
        place.update(shown, raw=True)

    first, place = picture(start), DisplayHandle()
    if not is_being_recorded():
        control = ipywidgets.SelectionSlider(options=values, value=start, description=label, continuous_update=False)
        control.observe(draw_again, "value")
        display(control, exclude=["text/plain"])
    place.display(first, raw=True)
