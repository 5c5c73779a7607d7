"""An estimate's terms as bars, beside a copy's."""

from typing import Any

from ..common.text import in_digits, one_line
from ..estimating.estimate import ATTENTION, PRODUCTS, Estimate
from .style import BLUE, GREY, RED, Figure, add_caption, new_figure

_MOST_DETAILS = 4
_HOW_TO_READ = "Dashed bars are estimates. Each of the upper ones is what that limit alone would take."


def _dashed(colour: str) -> dict[str, Any]:
    return {"facecolor": f"{colour}33", "edgecolor": colour, "linestyle": "--", "linewidth": 1.4}


def plot_operators(guess: Estimate) -> Figure:
    title = f"{one_line(guess.name, 30)}: estimated time by operator"
    figure, (axes,) = new_figure(title, height=1.8 + 0.3 * len(guess.rows))
    for place, (name, _, ms) in enumerate(guess.rows):
        bar = axes.barh(place, ms, 0.7, **_dashed(GREY if name in (PRODUCTS, ATTENTION) else BLUE))
        axes.bar_label(bar, [in_digits(ms)], padding=4, fontsize=9)
    axes.set_yticks(range(len(guess.rows)), [one_line(name, 40) for name, _, _ in guess.rows], parse_math=False)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.margins(x=0.12)
    axes.set_xlabel(f"ms on the {one_line(guess.card, 70)}, {in_digits(guess.ms)} in all", parse_math=False)
    add_caption(figure, [guess.advice, *guess.notes[:_MOST_DETAILS]], size=9.5)
    return figure


def plot_terms(guess: Estimate) -> Figure:
    title = f"{one_line(guess.name, 30)}: estimated {in_digits(guess.ms)} ms. Limit: {guess.limit}"
    figure, (axes,) = new_figure(title, height=4.2)
    terms = guess.shown_terms
    bars = [(name, ms, _dashed(RED if name == guess.limit else GREY)) for name, ms in terms.items()]
    bars += [("all together, estimated", guess.ms, _dashed(BLUE))]
    bars += [("measured on the card", guess.recorded_ms, {"color": BLUE})] if guess.recorded_ms else []
    bars += [("a copy, estimated", guess.copy_ms, _dashed("#000000"))]
    places = [place + 0.6 * (place >= len(terms)) for place in range(len(bars))]
    for place, (_, ms, style) in zip(places, bars, strict=True):
        label = "left out" if ms is None else in_digits(ms) if ms else "none"
        axes.bar_label(axes.barh(place, ms or 0, 0.7, **style), [label], padding=4, fontsize=9)
    axes.set_yticks(places, [name for name, _, _ in bars])
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.set_xlim(0, 1.12 * max(ms or 0 for _, ms, _ in bars))
    axes.set_xlabel(f"ms on the {one_line(guess.card, 70)}", parse_math=False)
    details = guess.details
    more = [f"And {len(details) - _MOST_DETAILS} more lines in print(guess)."] * (len(details) > _MOST_DETAILS)
    add_caption(figure, [*guess.advice.splitlines(), *details[:_MOST_DETAILS], *more, _HOW_TO_READ], size=9.5)
    return figure
