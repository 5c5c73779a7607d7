"""Times this machine's card on the microbenchmarks, the trials and lesson 09's calls, and writes its file."""

import dataclasses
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
from actlab.estimating import cards
from actlab.notebook.estimating import estimate
from actlab.notebook.magic import build_cell
from actlab.timing.timer import device_ms

from .fit import fit
from .microbenchmarks import microbenchmarks
from .trials import HELD_OUT, TRIALS

MEASURED = Path(__file__).with_name("measured")  # one file a card, from which the rest needs no GPU
_LESSON = location.PACKAGED / "notebooks/09_why_is_it_slow.ipynb"


def _ms(function: Callable[..., Any], *arguments: Any) -> float:
    return device_ms(functools.partial(function, *arguments))


def _sizes() -> cards.Sizes:
    from cuda.bindings import driver

    def asked(name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.cuDeviceGetAttribute(attribute, driver.cuDeviceGet(torch.cuda.current_device())[1])[1])

    limits = (asked(f"MAX_{what}_PER_MULTIPROCESSOR") for what in ("THREADS", "BLOCKS", "REGISTERS", "SHARED_MEMORY"))
    return cards.Sizes(asked("MULTIPROCESSOR_COUNT"), asked("CLOCK_RATE") / 1e6, asked("L2_CACHE_SIZE"), *limits)


def _lesson_times() -> dict[str, float]:
    """Runs the lesson's cells that are tagged `timed`, with an `estimate` that also measures."""
    times = {}

    def measuring(function: Callable[..., Any], *arguments: Any) -> Any:
        guess = estimate(function, *arguments)
        real = tree_map_only(torch.Tensor, functools.partial(torch.randn_like, device="cuda"), arguments)
        times[guess.fingerprint] = _ms(function, *real)
        return guess

    names: dict[str, Any] = {}
    for cell in json.loads(_LESSON.read_bytes())["cells"]:
        if "timed" in cell["metadata"].get("tags", []):
            first, _, rest = (source := "".join(cell["source"])).partition("\n")
            names.update(build_cell(f"{rest}\n")) if first == "%%cuda" else exec(source, names)
            names["estimate"] = measuring
    return times


def measure_card() -> Path:
    name, sizes = torch.cuda.get_device_name(), _sizes()
    cases = [*microbenchmarks(sizes.multiprocessors), *TRIALS, *HELD_OUT]
    document = {
        "name": name,
        "date": datetime.date.today().isoformat(),
        "sizes": vars(sizes),
        "ms": {one.name: _ms(one, *one.arguments_on("cuda")) for one in cases},
        "lesson_ms": _lesson_times(),
    }
    path = MEASURED / cards.path_for(name).name
    write_atomically(path, f"{json.dumps(document, indent=1)}\n".encode())
    return path


def write_card(measured: Path) -> None:
    document = json.loads(measured.read_bytes())
    sizes = cards.Sizes(**document["sizes"])
    constants = fit(sizes, microbenchmarks(sizes.multiprocessors), document["ms"])
    card = cards.Card(document["name"], document["date"], sizes, constants, document["lesson_ms"])
    write_atomically(cards.path_for(card.name), f"{json.dumps(dataclasses.asdict(card), indent=1)}\n".encode())
    print(card.name, constants, flush=True)
