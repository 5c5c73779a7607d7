"""The runs on real GPUs that ship with the package, one folder a card."""

import dataclasses
import re
from pathlib import Path

from .. import tasks
from ..common.errors import with_short_errors
from .identity import task_fingerprint
from .results import Results

FOLDER = Path(__file__).with_name("recorded")
DEFAULT_CARD = "NVIDIA H200"  # the lessons and the README show it, unless only another card's run is current


@with_short_errors
def recorded(task: str, card: str | None = None) -> Results:
    """The shipped timings of a task. `card` is part of a card's name, such as "H100"; by default, the H200."""
    runs = all_recorded(tasks.resolve(task).name)
    matching = [run for run in runs if (card or "").lower() in run.provenance.card.lower()]
    if not matching:
        cards = ", ".join(run.provenance.card for run in runs) or "none"
        raise ValueError(f"no run of {task} is recorded on {card or 'any card'}; recorded cards: {cards}")
    return matching[0]


def all_recorded(task: str) -> list[Results]:
    """Those with most of the present code first; among them the default card's, and then the latest."""
    runs = [dataclasses.replace(Results.load(path), is_recording=True) for path in FOLDER.glob(f"*/{task}.json")]
    runs.sort(key=lambda run: (run.provenance.date, run.provenance.card), reverse=True)
    return sorted(runs, key=lambda run: (_outdated_parts(run), run.provenance.card != DEFAULT_CARD))


def _outdated_parts(run: Results) -> int:
    present = task_fingerprint(tasks.resolve(run.task)) or ""
    return len(set(present.split("+")) - set((run.provenance.kernels or present).split("+")))


def folder_name(card: str) -> str:
    return re.sub(r"\W+", "-", card.lower().removeprefix("nvidia")).strip("-")


def path_for(results: Results) -> Path:
    return FOLDER / folder_name(results.provenance.card) / f"{results.task}.json"
