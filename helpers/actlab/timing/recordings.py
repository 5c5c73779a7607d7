"""The runs on real GPUs that ship with the package, one folder a card."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .. import tasks
from ..common.errors import with_short_errors
from .identity import identify
from .results import BASELINE, Results

FOLDER = Path(__file__).with_name("recorded")


@with_short_errors
def recorded(task: str, card: str | None = None) -> Results:
    """The shipped timings of a task. `card` is part of a card's name, such as "H200"."""
    runs = all_recorded(tasks.resolve(task).name)
    matching = [run for run in runs if (card or "").lower() in run.provenance.card.lower()]
    if not matching:
        cards = ", ".join(run.provenance.card for run in runs) or "none"
        raise ValueError(f"no run of {task} is recorded on {card or 'any card'}; recorded cards: {cards}")
    return matching[0]


def all_recorded(task: str) -> list[Results]:
    """Those of the present kernels first, and the latest of them first."""
    runs = [dataclasses.replace(Results.load(path), is_recording=True) for path in FOLDER.glob(f"*/{task}.json")]
    return sorted(runs, key=lambda run: (not run.is_stale, run.provenance.date, run.provenance.card), reverse=True)


def path_for(results: Results) -> Path:
    card = re.sub(r"\W+", "-", results.provenance.card.lower().removeprefix("nvidia")).strip("-")
    return FOLDER / card / f"{results.task}.json"


def replay(task: tasks.Task, contenders: Mapping[str, Callable[..., Any]], workload: str, dtypes: list[str]) -> Results:
    """What a GPU would have been asked to measure, as far as it is on record."""
    if not tasks.is_course_task(task):
        raise RuntimeError(
            f"timing against {task.name} needs a GPU, and none is usable here (`actlab doctor` says why); "
            f"recorded runs exist for {', '.join(tasks.TASKS)}"
        )
    run = recorded(task.name)
    rows = [one for one in run.measurements if one.workload == workload and one.dtype in dtypes]
    chosen = [one for one in rows if one.origin == BASELINE]
    notes = []
    for name, contender in contenders.items():
        identity = identify(contender, task)
        own = [one for one in rows if identity and one.origin == identity.origin != BASELINE]
        if identity and own and identity.was_timed_in(run.provenance.kernels):
            chosen += [dataclasses.replace(one, contender=name) for one in own]
        elif own:
            notes.append(f"{name} has no curve: its code is not the code that was recorded, and timing it needs a GPU.")
        else:
            notes.append(f"{name} was not timed: that needs a GPU.")
    return dataclasses.replace(run, measurements=chosen, costs={}, notes=notes)
