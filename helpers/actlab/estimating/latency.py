"""How long a block lives on an idle card: its warps follow the compiler's schedule, and wait for their loads."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from .sass.listing import BARRIERS
from .work import Work

SCHEDULERS = 4  # of a multiprocessor; each issues one instruction a cycle
_ON_CHIP_CYCLES = 24  # for a result from the L1, shared memory or a special-function unit
_EXTRA_CYCLES = dict.fromkeys(("BRA", "CALL", "RET", "BSYNC"), 6)
_NOT_HIDDEN = 0.75  # of the other warps' instructions; the rest are issued while a warp stalls anyway
_SLOWEST_LOAD = 0.08  # a wait is longer by this for each doubling of the loads that it is for


@dataclass(frozen=True)
class Life:
    """In ns."""

    computing: float = 0
    waiting: float = 0  # for memory, with nothing else to do
    trips: float = 0  # one after another
    in_step: float = 0  # behind its other warps, which set out together and share schedulers and banks
    tail: float = 0  # the share of it that most of its warps are not there for
    longest: float = 0  # of any block


def life_of_block(work: Work, trips_ns: Array, clock_ghz: float) -> Life:
    """`trips_ns` has a row for each stream, and a column for each class of pause."""
    sample, on_chip = work.sample, _ON_CHIP_CYCLES / clock_ghz
    warps, of_block = len(sample.warp_weights), sample.warps_of_block
    if not warps:
        return Life()
    now, issued, loads = np.zeros((3, warps))  # the last two: while in step, and since the warp last waited
    computing, waiting, trips, in_step = totals = np.zeros((4, warps))
    ready = np.zeros((BARRIERS, warps))  # when each barrier opens
    trip = np.zeros((BARRIERS, warps))  # and the latency of the load that it stands for, if it does
    has_waited = np.zeros(warps, bool)  # since the last barrier; after a second wait, warps are out of step
    latencies: dict[int, Array] = {}
    for ns, stream in zip(trips_ns, work.streams, strict=True):
        latencies |= {step: np.maximum(ns[classes], latencies.get(step, 0)) for step, classes in stream.pauses.items()}
    runs = np.broadcast_to(work.runs, len(sample.steps)).tolist()
    for number, step in enumerate(sample.steps):
        one, counts, issues = step.instruction, step.counts * (runs[number] or 1), step.counts > 0
        for barrier in one.waits_for:
            wait = np.maximum(ready[barrier] - now, 0) * issues
            now += wait
            if not (is_far := (trip[barrier] > 2 * on_chip) & issues).any():
                computing += wait * counts
                continue
            computing += wait * counts * ~is_far
            waiting += wait * counts * is_far
            trips += np.divide(wait * counts, trip[barrier], out=np.zeros(warps), where=is_far)
            trip[barrier, issues] = issued[is_far & has_waited] = loads[is_far] = 0
            has_waited |= is_far
        if not runs[number]:
            continue
        if one.sets is not None:
            far = latencies.get(number, 0)
            if number in latencies:
                loads += far > 2 * on_chip
                far = far * (1 + _SLOWEST_LOAD * np.log2(np.maximum(loads, 1)))
                trip[one.sets] = np.maximum(trip[one.sets], far)
            ready[one.sets] = np.maximum(ready[one.sets], (now + np.maximum(far, on_chip)) * issues)
        own = (one.stall + _EXTRA_CYCLES.get(one.name, 0)) / clock_ghz
        now += own * issues
        computing += own * counts
        issued += counts
        if one.name == "BAR":
            slowest = _slowest(computing + waiting, of_block).repeat(of_block)
            totals[:], now[:] = totals[:, slowest], now[slowest]
            in_step += _of_the_others(issued, of_block) / clock_ghz
            issued[:], has_waited[:] = 0, False
    in_step += _of_the_others(issued, of_block) * in_step.any() / clock_ghz
    in_step += work.counts["bank_conflicts"].sum() / sample.block_weights.sum() / clock_ghz
    whole = work.computes * computing + work.waits * waiting
    slowest = _slowest(whole, of_block)
    tail = 1 - np.median(whole.reshape(-1, of_block), 1) / np.maximum(whole[slowest], 1)
    scales = np.array([work.computes, work.waits, work.waits, work.computes, 1])
    means = np.average([*totals[:, slowest], tail], 1, sample.block_weights) * scales
    return Life(*map(float, [*means, whole.max()]))


def _of_the_others(issued: Array, of_block: int) -> Array:
    by_block = issued.reshape(-1, of_block)
    return _NOT_HIDDEN * np.maximum(by_block.sum(1) / SCHEDULERS - by_block.max(1), 0).repeat(of_block)


def _slowest(times: Array, of_block: int) -> Array:
    return times.reshape(-1, of_block).argmax(1) + np.arange(0, len(times), of_block)
