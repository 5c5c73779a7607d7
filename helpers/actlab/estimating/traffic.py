"""What a whole launch reads and writes of each tensor, and how soon it comes back to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from ..emulator.placeholders import Placeholder
from . import reuse
from .footprints import LINE, OWNER, PAIR, SECTOR, ByOwner, Footprint, Touches, touches_of
from .samples import Sample

BYTE_COUNTS = ("bytes_moved", "unused_bytes", "reread_bytes")
_MERGED_LINES = 16  # the L1 merges a warp's stores that follow each other closely, if they add up to no more


@dataclass(frozen=True)
class Stream:
    """A launch's reads of one tensor, or its writes."""

    tensor: Placeholder
    is_write: bool
    asked: Footprint  # counted afresh for each instruction of each warp
    passed_on: Footprint  # likewise, by the L1: loads of sectors that are new to the block, and stores once merged
    distinct: Footprint  # counted once for each block
    # These three go by the class of a pause, as in reuse.py.
    firsts: Array  # the shares of `distinct`, where a pause is one since the block wrote there
    repeats: Array  # the shares of the rest of `asked`
    held_lines: Array  # that a block touches during it
    pauses: dict[int, Array]  # by step, the longest class among each warp's sectors
    width: float  # the bytes of one thread's access, on average
    reach: float  # the bytes of the tensor that the whole grid gets to
    span: float  # and those from its first to its last
    is_atomic: bool
    counts: dict[str, Array]  # by step, each of BYTE_COUNTS
    shared: float = 0  # the share of a block's pairs that blocks just before it have touched

    @property
    def useful_bytes(self) -> float:
        return min(self.distinct.bytes, self.tensor.size)


def streams_of(sample: Sample, tensors: Sequence[Placeholder]) -> list[Stream]:
    every = list(touches_of(sample, tensors))
    requests = [_requests(touches, touches.step) for _, _, touches in every]
    lines = [one.touches.rows(one.earliest(LINE)) for one in requests]
    blocks = sample.block_weights.sum()
    in_steps = sum(
        (np.bincount(one.step, sample.warp_weights[one.warp] * (one.weight > 0), len(sample.steps)) for one in lines), 0
    )
    clock = reuse.clock_of(np.broadcast_to(in_steps / blocks, len(sample.steps)), sample.jumps)
    all_lines, sectors = (
        sum(one.weight.sum() for one in lines),
        [one.touches.rows(one.earliest(SECTOR)) for one in requests],
    )
    streams = []
    for (tensor, is_write, touches), asked, own_lines, own_sectors in zip(every, requests, lines, sectors, strict=True):
        written = [
            one for one, (other, writes, _) in zip(sectors, every, strict=True) if other is tensor and writes > is_write
        ]
        classes, is_first = _pauses(sample, own_lines, LINE, clock)
        by_class = np.bincount(classes[is_first], own_lines.weight[is_first], len(reuse.PAUSES))
        held = reuse.distinct_lines(by_class / blocks, all_lines / blocks)
        streams.append(
            _stream(sample, tensor, is_write, touches, asked, held, *_reuse(sample, own_sectors, written, clock))
        )
    return streams


def _pauses(sample: Sample, touches: Touches, unit: int, clock: Array) -> tuple[Array, Array]:
    return reuse.pauses(touches.warp // sample.warps_of_block * OWNER + touches.offset // unit, touches.step, clock)


def _reuse(
    sample: Sample, sectors: Touches, written: list[Touches], clock: Array
) -> tuple[Array, Array, dict[int, Array], Array]:
    """A Stream's `firsts`, `repeats` and `pauses`, and by step the bytes that are read back after being written."""
    classes, is_first = _pauses(sample, sectors, SECTOR, clock)
    is_new = is_first & (classes == reuse.FIRST)
    for other in written:
        classes = _pauses(sample, Touches.joined(sectors, other), SECTOR, clock)[0][: len(classes)]
    # A sector that another warp asks for in the same step moves only once, though both wait for it.
    firsts, repeats = (
        np.bincount((classes * is_first)[chosen], sectors.weight[chosen], len(reuse.PAUSES))
        for chosen in (is_new, ~is_new)
    )
    steps, step = np.unique(sectors.step, return_inverse=True)
    longest = np.zeros((len(steps), len(sample.warp_weights)), int)
    np.maximum.at(longest, (step, sectors.warp), classes)
    read_back = np.bincount(sectors.step, SECTOR * sectors.weight * (is_new & (classes < reuse.FIRST)), len(clock))
    pauses = dict(zip(steps.tolist(), longest, strict=True))
    return firsts / firsts.sum(), repeats / max(repeats.sum(), 1), pauses, read_back


def _stream(
    sample: Sample,
    tensor: Placeholder,
    is_write: bool,
    touches: Touches,
    requests: ByOwner,
    held: Array,
    firsts: Array,
    repeats: Array,
    pauses: dict[int, Array],
    read_back: Array,
) -> Stream:
    by_block = ByOwner(touches, touches.warp // sample.warps_of_block)
    asked, counts = requests.footprint(), _byte_counts(requests, by_block, is_write, len(sample.steps))
    counts["reread_bytes"] += read_back
    is_atomic = any(access.is_atomic for step in pauses if (access := sample.steps[step].access))
    if is_write:
        passed_on = asked if is_atomic else _requests(touches, _merged_steps(sample, touches)).footprint()
    else:
        new = touches.rows(by_block.earliest(SECTOR))
        passed_on = _requests(new, new.step).footprint()
    distinct, width = by_block.footprint(), float(touches.size.mean())
    places = np.count_nonzero(reuse.is_new(np.sort(touches.offset)))  # np.unique takes ten times as long
    blocks = len(by_block.starts(OWNER))
    all_blocks_alike = blocks > 1 and places * blocks == len(by_block.starts(1))
    reach = distinct.bytes / (sample.block_weights.sum() if all_blocks_alike else 1)
    span = min(tensor.size, 1.1 * np.ptp(touches.offset) + LINE)  # the sample ends a little before the grid
    return Stream(
        tensor,
        is_write,
        asked,
        passed_on,
        distinct,
        firsts,
        repeats,
        held,
        pauses,
        width,
        reach,
        span,
        is_atomic,
        counts,
    )


def _byte_counts(requests: ByOwner, by_block: ByOwner, is_write: bool, steps: int) -> dict[str, Array]:
    touches = requests.touches

    def by_step(rows: Array, sizes: Array | int) -> Array:
        return np.bincount(touches.step[rows], touches.weight[rows] * sizes, steps)

    own, new = requests.earliest(1), by_block.earliest(1)
    asked = np.add.reduceat(touches.size[own], np.searchsorted(requests.starts(1), requests.starts(OWNER)))
    moved = by_step(requests.earliest(SECTOR), SECTOR)
    needed = by_step(requests.earliest(OWNER), -(-asked // SECTOR) * SECTOR)
    again = (by_step(own, touches.size[own]) - by_step(new, touches.size[new])) * (not is_write)
    return dict(zip(BYTE_COUNTS, (moved, (moved - needed).round(), again.round()), strict=True))


def _requests(touches: Touches, steps: Array) -> ByOwner:
    keys = steps << 20 | touches.warp
    is_sorted = (keys[1:] >= keys[:-1]).all()  # as they mostly are
    return ByOwner(touches, np.cumsum(reuse.is_new(keys)) if is_sorted else np.unique(keys, return_inverse=True)[1])


def _merged_steps(sample: Sample, touches: Touches) -> Array:
    """For each store, a number that it shares with those that the L1 merges it with."""
    parts_stores = [one.instruction.name in ("LDG", "LD", "BRA", "BSYNC", "BAR") for one in sample.steps]
    burst = np.cumsum(parts_stores)[touches.step]
    in_first_warp = touches.warp == touches.warp[0]
    lines = np.unique(touches.step[in_first_warp] * OWNER + touches.offset[in_first_warp] // LINE) // OWNER
    merges = np.bincount(np.cumsum(parts_stores)[lines], minlength=burst.max() + 1) <= _MERGED_LINES
    return np.where(merges[burst], burst, len(sample.steps) + touches.step)


def shared_with_earlier_blocks(window: Sample, tensors: Sequence[Placeholder]) -> dict[tuple[Placeholder, bool], float]:
    """`window` is a run of neighbouring blocks. Its later half is asked, so that each has enough before it."""
    shares = {}
    for tensor, is_write, touches in touches_of(window, tensors):
        blocks = touches.warp // window.warps_of_block
        keys = np.sort(touches.offset // PAIR << 24 | blocks)
        keys = keys[reuse.is_new(keys)]
        was_there, is_late = ~reuse.is_new(keys >> 24), keys % (1 << 24) >= len(window.block_weights) // 2
        shares[tensor, is_write] = float(was_there[is_late].mean()) if is_late.any() else 0.0
    return shares
