"""Times this card on the microbenchmarks, the trials, whole models and lesson 09's calls, and writes its file."""

import datetime
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from actlab.common.files import write_atomically
from actlab.course import location
from actlab.estimating import card_choice, cards
from actlab.estimating.calibration.fit import fit
from actlab.estimating.calibration.measure import sizes_of_this_card
from actlab.estimating.calibration.microbenchmarks import microbenchmarks
from actlab.estimating.calibration.rates import measure_library, with_rates
from actlab.notebook.estimating import estimate
from actlab.notebook.magic import build_cell
from actlab.timing.timer import device_ms

from . import language_models
from .trials import HELD_OUT, TRIALS

MEASURED = Path(__file__).with_name("measured")  # one file a card, from which the rest needs no GPU
_LESSON = location.PACKAGED / "notebooks/09_why_is_it_slow.ipynb"


def _lesson_times() -> dict[str, float]:
    """Runs the lesson's cells that are tagged `timed`, with an `estimate` that also measures."""
    times = {}

    def measuring(function: Callable[..., Any], *arguments: Any) -> Any:
        guess = estimate(function, *arguments)
        real = tree_map_only(torch.Tensor, functools.partial(torch.randn_like, device="cuda"), arguments)
        times[guess.fingerprint] = device_ms(functools.partial(function, *real))
        return guess

    names: dict[str, Any] = {}
    for cell in json.loads(_LESSON.read_bytes())["cells"]:
        if "timed" in cell["metadata"].get("tags", []):
            first, _, rest = (source := "".join(cell["source"])).partition("\n")
            names.update(build_cell(f"{rest}\n")) if first == "%%cuda" else exec(source, names)
            names["estimate"] = measuring
    return times


def measure_card() -> Path:
    name, sizes = torch.cuda.get_device_name(), sizes_of_this_card()
    cases = [*microbenchmarks(sizes), *(one for kinds in (TRIALS, HELD_OUT) for each in kinds.values() for one in each)]
    document = {
        "name": name,
        "date": datetime.date.today().isoformat(),
        "sizes": vars(sizes),
        "ms": {one.name: one.measured_ms() for one in cases},
        "lesson_ms": _lesson_times(),
        "library_ms": measure_library(),
        "model_ms": {one.name: one.measured_ms() for one in (*language_models.TRIALS, *language_models.HELD_OUT)},
    }
    path = MEASURED / card_choice.file_name(name)
    write_atomically(path, f"{json.dumps(document, indent=1)}\n".encode())
    return path


def write_card(measured: Path) -> None:
    document = json.loads(measured.read_bytes())
    sizes = cards.Sizes(**document["sizes"])
    constants = fit(sizes, [one for one in microbenchmarks(sizes) if one.name in document["ms"]], document["ms"])
    card = cards.Card(document["name"], document["date"], sizes, constants, document["lesson_ms"])
    card = with_rates(card, document["library_ms"]) if "library_ms" in document else card
    card.save(card_choice.SHIPPED / measured.name)
    print(card.name, constants, flush=True)
