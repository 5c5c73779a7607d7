"""Holds estimates against the times that a card really took."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actlab.estimating import card_choice
from actlab.estimating.calibration.launches import Case
from actlab.estimating.cards import Card
from actlab.estimating.data_sheets import DataSheet
from actlab.estimating.estimate import estimate_call
from actlab.plots.style import BLUE, GREY, Figure, add_caption, new_figure

from . import language_models
from .measure import MEASURED
from .trials import HELD_OUT

# The measured cards, described as those are that nobody has measured.
SHEETS = {
    one.name: one.card()
    for one in (
        DataSheet("NVIDIA H100 80GB HBM3", 90, 132, 1.98, 50, 3350, False, 4096),
        DataSheet("NVIDIA H200", 90, 132, 1.98, 50, 4800, False, 4096),
    )
}


@dataclass(frozen=True)
class Pair:
    case: Case
    measured_ms: float
    estimated_ms: float

    @property
    def error(self) -> float:
        return abs(self.estimated_ms / self.measured_ms - 1)


def compare(measured: Path, cases: Sequence[Case], card: Card) -> list[Pair]:
    """Of those that the card has timed."""
    times = json.loads(measured.read_bytes())["ms"]
    timed = [one for one in cases if one.name in times]
    return [Pair(one, times[one.name], estimate_call(one, one.arguments_on("meta"), {}, card).ms) for one in timed]


def _row(card: Card, kind: str, pairs: list[Pair]) -> list[str]:
    errors, worst = np.array([one.error for one in pairs]), max(pairs, key=lambda one: one.error)
    figures = [str(len(pairs)), f"{np.median(errors):.1%}", f"{np.mean(errors <= 0.25):.0%}"]
    return [card.name, kind, *figures, f"`{worst.case.kernel}`, {worst.estimated_ms / worst.measured_ms - 1:+.0%}"]


def compare_models(measured: Path) -> list[tuple[str, float, float]]:
    """Of each held-out model that the card has timed: its description, and its measured and estimated ms."""
    times, card = json.loads(measured.read_bytes()).get("model_ms", {}), Card.load(card_choice.SHIPPED / measured.name)
    timed = [one for one in language_models.HELD_OUT if one.name in times]
    return [
        (one.description, times[one.name], estimate_call(one.step, one.inputs_on("meta"), {}, card).ms) for one in timed
    ]


def models_table() -> list[list[str]]:
    rows = [["Card", "Model", "Measured (ms)", "Estimated (ms)", "Error"]]
    for file in sorted(MEASURED.glob("*.json")):
        card = json.loads(file.read_bytes())["name"]
        rows += [
            [card, name, f"{measured:.1f}", f"{estimated:.1f}", f"{estimated / measured - 1:+.0%}"]
            for name, measured, estimated in compare_models(file)
        ]
    return rows


def table_and_figure() -> tuple[list[list[str]], Figure]:
    """Of the held-out launches. The table's first row is its header."""
    files = sorted(MEASURED.glob("*.json"))
    figure, panels = new_figure("Estimated against measured time", len(files), 5, sharex=True, sharey=True)
    rows = [["Card", "Kind", "Launches", "Median error", "Within 25%", "Worst"]]
    for file, axes in zip(files, panels, strict=True):
        card = Card.load(card_choice.SHIPPED / file.name)
        kinds = {kind: pairs for kind, cases in HELD_OUT.items() if (pairs := compare(file, cases, card))}
        rows += [_row(card, kind, pairs) for kind, pairs in kinds.items()]
        if sheet := SHEETS.get(card.name):
            cases = [one for kind in kinds for one in HELD_OUT[kind]]
            rows.append(_row(sheet, "all of those", compare(file, cases, sheet)))
        others = [one for kind, pairs in kinds.items() if kind != "elementwise" for one in pairs]
        for label, pairs, style in (("elementwise", kinds["elementwise"], (GREY, "o")), ("other", others, (BLUE, "D"))):
            times = [[one.measured_ms for one in pairs], [one.estimated_ms for one in pairs]]
            axes.loglog(*times, style[1], color=style[0], markersize=4, markerfacecolor="none", label=label)
        ends = np.array(axes.get_xlim())
        axes.fill_between(ends, 0.75 * ends, 1.25 * ends, color=BLUE, alpha=0.12, linewidth=0, label="within 25%")
        axes.set(title=f"{card.name}, {card.date}", xlabel="measured (ms)")
    panels[0].set_ylabel("estimated (ms)")
    panels[0].legend(frameon=False)
    add_caption(figure, ["One point a launch. None of these kernels was used to choose a term or to set a constant."])
    return rows, figure
