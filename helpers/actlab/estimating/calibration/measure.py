"""Times the microbenchmarks on this machine's card."""

import datetime
import math

import torch

from ...common.errors import UnsupportedError
from ...common.progress import Progress
from ...compiler import machine_code, toolchain
from ..cards import Card, Sizes
from .fit import fit
from .microbenchmarks import LARGEST, microbenchmarks
from .rates import measure_library, with_rates

_SMALLEST = 26  # below that, too much of a tensor stays in a large L2


def sizes_of_this_card() -> Sizes:
    from cuda.bindings import driver

    def asked(name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.cuDeviceGetAttribute(attribute, driver.cuDeviceGet(index)[1])[1])

    index = torch.cuda.current_device()
    whole = asked("MULTIPROCESSOR_COUNT"), asked("CLOCK_RATE") / 1e6, asked("L2_CACHE_SIZE")
    threads, blocks, registers, shared = (
        asked(f"MAX_{what}_PER_MULTIPROCESSOR") for what in ("THREADS", "BLOCKS", "REGISTERS", "SHARED_MEMORY")
    )
    return Sizes(*whole, threads, blocks, registers, shared, toolchain.capability())


def calibrate() -> Card:
    if command := machine_code.install_command(with_host_code=False):
        raise UnsupportedError(f"calibrating needs NVIDIA's tools: {command}")
    sizes, free = sizes_of_this_card(), torch.cuda.mem_get_info()[0]
    spare = 2 * sizes.l2_bytes + (1 << 27)  # for the timer
    largest = min(LARGEST, int(math.log2(max(1, free - spare) / 8)))
    if largest < _SMALLEST:
        needed = ((8 << _SMALLEST) + spare) / 2**30
        raise UnsupportedError(f"calibrating needs {needed:.1f} GiB of GPU memory, and {free / 2**30:.1f} is free")
    cases, measured_ms = microbenchmarks(sizes, largest), {}
    with Progress("Calibrating") as progress:
        for number, one in enumerate(cases, 1):
            progress.text = f"Timing launch {number} of {len(cases)}"
            measured_ms[one.name] = one.measured_ms()
        torch.cuda.empty_cache()
        library_ms = measure_library()
        progress.text = "Fitting the card's constants"
        constants = fit(sizes, cases, measured_ms)
    card = Card(torch.cuda.get_device_name(), datetime.date.today().isoformat(), sizes, constants)
    return with_rates(card, library_ms)
