"""`actlab.estimate`: an estimate that draws itself in a notebook."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..common.errors import with_short_errors
from ..estimating import card_choice
from ..estimating.estimate import Estimate, estimate_call
from ..plots.estimate_bars import plot_operators, plot_terms
from ..plots.style import Figure
from .estimate_view import as_html


class DrawnEstimate(Estimate):
    def plot(self) -> Figure:
        return plot_operators(self) if self.is_a_model else plot_terms(self)

    def _repr_html_(self) -> str:
        return as_html(self)


@with_short_errors
def estimate(
    function: Callable[..., Any], /, *args: Any, card: str | Path | None = None, **kwargs: Any
) -> DrawnEstimate:
    """How long `function(*args, **kwargs)` would keep that card busy, and what limits it. No GPU is needed.

    Without `card` it is ACTLAB_CARD's, else the one that `actlab calibrate` measured, else the H100.
    Meta tensors will do, and count as normal random numbers. No tensor is allocated or changed.
    """
    return DrawnEstimate(**vars(estimate_call(function, args, kwargs, card_choice.find(card))))
