"""How long a block lives on an idle card: its warps follow the compiler's schedule, and wait for their loads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .sass.listing import BARRIERS
from .work import Work

_ON_CHIP_CYCLES = 24  # for a result from the L1, shared memory or a special-function unit
_JUMP_CYCLES = 6


@dataclass(frozen=True)
class Life:
    """In ns."""

    computing: float
    waiting: float  # for memory, with nothing else to do
    trips: float  # one after another
    longest: float  # of any block


def life_of_block(work: Work, trips_ns: Sequence[float], clock_ghz: float) -> Life:
    sample = work.sample
    warps = len(sample.warp_weights)
    now, computing, waiting, trips = np.zeros((4, warps))
    ready = np.zeros((BARRIERS, warps))  # when each barrier opens
    trip = np.zeros((BARRIERS, warps))  # and the latency of the fetch that it stands for, if it does
    for number, step in enumerate(sample.steps):
        one, issues = step.instruction, step.counts > 0
        for barrier in one.waits_for:
            wait = np.maximum(ready[barrier] - now, 0) * issues
            now += wait
            is_far = trip[barrier] > 0
            computing += wait * step.counts * ~is_far
            waiting += wait * step.counts * is_far
            trips += np.divide(wait * step.counts, trip[barrier], out=np.zeros(warps), where=is_far)
            trip[barrier] *= ~issues
        if one.sets is not None:
            far = sum(ns * stream.fetches.get(number, False) for ns, stream in zip(trips_ns, work.streams, strict=True))
            ready[one.sets] = np.maximum(ready[one.sets], (now + np.maximum(far, _ON_CHIP_CYCLES / clock_ghz)) * issues)
            trip[one.sets] = np.maximum(trip[one.sets], far)
        own = (one.stall + _JUMP_CYCLES * (one.name in ("BRA", "CALL", "RET", "BSYNC"))) / clock_ghz
        now += own * issues
        computing += own * step.counts
    if not warps:
        return Life(0, 0, 0, 0)
    # A block holds its place until its slowest warp ends.
    total = (computing + waiting).reshape(-1, sample.warps_of_block)
    slowest = total.argmax(1) + np.arange(0, warps, sample.warps_of_block)
    computes, waits, goes = (
        float(np.average(one[slowest], weights=sample.block_weights)) for one in (computing, waiting, trips)
    )
    return Life(computes, waits, goes, float(total.max()))
