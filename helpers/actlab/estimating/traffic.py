"""Counts what a whole launch touches, in each of the units in which caches and memory work."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from ..emulator.placeholders import MOST_BYTES, Placeholder
from .samples import Sample
from .sass.memory import Access
from .sass.run import Step

SECTOR, PAIR, LINE, PIECE = 32, 64, 128, 256  # bytes. Memory reads a pair of sectors, and opens a piece to do so.
_MERGED_LINES = 16  # the L1 merges a warp's stores that follow each other closely, if they add up to no more
_OWNER = 2 * MOST_BYTES  # beyond any offset, so that an owner and an offset make one key


@dataclass(frozen=True)
class Footprint:
    """How many units of each size are touched. `partial` is the share of the sectors that are not touched whole."""

    owners: float  # the instructions or blocks for which they are counted
    bytes: float
    sectors: float
    pairs: float
    lines: float
    pieces: float
    partial: float

    @classmethod
    def dense(cls, size: float) -> "Footprint":
        return cls(1, size, size / SECTOR, size / PAIR, size / LINE, size / PIECE, 0)


@dataclass(frozen=True)
class Stream:
    """A launch's reads of one tensor, or its writes."""

    tensor: Placeholder
    is_write: bool
    asked: Footprint  # counted afresh for each instruction of each warp
    passed_on: Footprint  # likewise, by the L1: loads of sectors that are new to the block, and stores once merged
    distinct: Footprint  # counted once for each block
    held_lines: float  # that a block has touched and will touch again, on average
    fetches: dict[int, Array]  # by step, the warps that touch a sector which their block has not
    width: float  # the bytes of one thread's access, on average
    reach: float  # the bytes of the tensor that the whole grid gets to
    shared: float = 0  # the share of a block's pairs that blocks just before it have touched

    @property
    def useful_bytes(self) -> float:
        return min(self.distinct.bytes, self.tensor.size)


@dataclass(frozen=True)
class _Touches:
    """One row for each lane of each access, in the order of time."""

    step: Array
    warp: Array
    offset: Array
    size: Array
    weight: Array

    def rows(self, chosen: Array) -> "_Touches":
        return _Touches(*(column[chosen] for column in vars(self).values()))


class _ByOwner:
    """Touches sorted by whom they are counted for, and then by address."""

    def __init__(self, touches: _Touches, owner: Array) -> None:
        self.touches, keys = touches, owner * _OWNER + touches.offset
        self.order = np.argsort(keys, kind="stable")
        # For each unit: where in that order a new one starts, and its first touch. Each is found from the one before.
        self._units: dict[int, tuple[Array, Array]] = {}
        keys, starts, earliest = keys[self.order], np.arange(len(keys)), self.order
        for unit in (1, SECTOR, PAIR, LINE, PIECE, _OWNER):
            new = np.flatnonzero(np.diff(keys & -unit, prepend=-1))
            if len(new) < len(keys):
                keys, starts, earliest = keys[new], starts[new], np.minimum.reduceat(earliest, new)
            self._units[unit] = starts, earliest

    def starts(self, unit: int) -> Array:
        return self._units[unit][0]

    def earliest(self, unit: int) -> Array:
        return self._units[unit][1]

    def footprint(self) -> Footprint:
        weight, own = self.touches.weight, self.earliest(1)
        sectors, pairs, lines, pieces = (weight[self.earliest(unit)] for unit in (SECTOR, PAIR, LINE, PIECE))
        size = float(weight[own] @ self.touches.size[own])
        filled = np.add.reduceat(self.touches.size[own], np.searchsorted(self.starts(1), self.starts(SECTOR)))
        # A loop that was jumped over leaves its last sector half done, which the bytes are not fooled by.
        partial = sectors[filled < SECTOR].sum() / sectors.sum() if size < 0.95 * SECTOR * sectors.sum() else 0
        owners = weight[self.earliest(_OWNER)].sum()
        return Footprint(owners, size, sectors.sum(), pairs.sum(), lines.sum(), pieces.sum(), float(partial))


def _touches(sample: Sample, tensors: Sequence[Placeholder]) -> Iterator[tuple[Placeholder, bool, _Touches]]:
    weights = sample.warp_weights
    for is_write in (False, True):
        columns = [
            (
                np.full(len(warps), number),
                warps,
                one.addresses,
                np.full(len(warps), one.size),
                (step.counts * weights)[warps],
            )
            for number, step in enumerate(sample.steps)
            if (one := step.access) and one.space == "global" and one.is_write == is_write
            for warps in [one.lanes // 32]
        ]
        every = _Touches(*map(np.concatenate, zip(*columns, strict=True))) if columns else None
        for tensor in tensors if every else ():
            assert every
            if (inside := (every.offset >= tensor.start) & (every.offset < tensor.start + tensor.size)).any():
                own = every.rows(inside)
                yield tensor, is_write, dataclasses.replace(own, offset=own.offset - tensor.start)


def streams_of(sample: Sample, tensors: Sequence[Placeholder]) -> list[Stream]:
    return [_stream(sample, *each) for each in _touches(sample, tensors)]


def _stream(sample: Sample, tensor: Placeholder, is_write: bool, touches: _Touches) -> Stream:
    by_block = _ByOwner(touches, touches.warp // sample.warps_of_block)
    # A sector that another warp fetches in the same step is not there yet, so this one waits for it too.
    first_step = touches.step[by_block.earliest(SECTOR)].repeat(
        np.diff(by_block.starts(SECTOR), append=len(touches.step))
    )
    new = touches.rows(np.sort(by_block.order[touches.step[by_block.order] == first_step]))
    steps, starts = np.unique(new.step, return_index=True)
    warps = len(sample.warp_weights)
    fetches = {
        int(step): np.bincount(own, minlength=warps) > 0
        for step, own in zip(steps, np.split(new.warp, starts[1:]), strict=True)
    }

    first, last = by_block.earliest(LINE), np.maximum.reduceat(by_block.order, by_block.starts(LINE))
    held_steps = (touches.step[last] - touches.step[first]) @ sample.warp_weights[touches.warp[first]]
    held = held_steps / sample.block_weights.sum() / max(1, np.ptp(touches.step))
    asked = _requests(touches, touches.step).footprint()
    if is_write:
        passed_on = _requests(touches, _merged_steps(sample, touches)).footprint()
    else:
        firsts = touches.rows(by_block.earliest(SECTOR))
        passed_on = _requests(firsts, firsts.step).footprint()
    distinct, width = by_block.footprint(), float(touches.size.mean())
    places = np.count_nonzero(np.diff(np.sort(touches.offset), prepend=-1))  # np.unique takes ten times as long
    blocks = len(by_block.starts(_OWNER))
    all_blocks_alike = blocks > 1 and places * blocks == len(by_block.starts(1))
    reach = places * width if all_blocks_alike else distinct.bytes
    return Stream(tensor, is_write, asked, passed_on, distinct, float(held), fetches, width, reach)


def _requests(touches: _Touches, steps: Array) -> _ByOwner:
    return _ByOwner(touches, np.unique(steps << 20 | touches.warp, return_inverse=True)[1])


def _merged_steps(sample: Sample, touches: _Touches) -> Array:
    """For each store, a number that it shares with those that the L1 merges it with."""
    parts_stores = [one.instruction.name in ("LDG", "LD", "BRA", "BSYNC", "BAR") for one in sample.steps]
    burst = np.cumsum(parts_stores)[touches.step]
    in_first_warp = touches.warp == touches.warp[0]
    lines = np.unique(touches.step[in_first_warp] * _OWNER + touches.offset[in_first_warp] // LINE) // _OWNER
    merges = np.bincount(np.cumsum(parts_stores)[lines], minlength=burst.max() + 1) <= _MERGED_LINES
    return np.where(merges[burst], burst, len(sample.steps) + touches.step)


def shared_with_earlier_blocks(window: Sample, tensors: Sequence[Placeholder]) -> dict[tuple[Placeholder, bool], float]:
    """`window` is a run of neighbouring blocks. Its later half is asked, so that each has enough before it."""
    shares = {}
    for tensor, is_write, touches in _touches(window, tensors):
        blocks = touches.warp // window.warps_of_block
        keys = np.sort(touches.offset // PAIR << 24 | blocks)
        keys = keys[np.diff(keys, prepend=-1) != 0]
        was_there, is_late = np.diff(keys >> 24, prepend=-1) == 0, keys % (1 << 24) >= len(window.block_weights) // 2
        shares[tensor, is_write] = float(was_there[is_late].mean()) if is_late.any() else 0.0
    return shares


def cache_cycles(step: Step) -> Array:
    """For each warp. The L1 and shared memory have 32 banks, and the L1 looks up four lines at once."""
    access = step.access
    assert access
    cycles = np.maximum(_most_in_one_bank(access, len(step.counts)), 1)
    if access.space == "global":
        lines = np.unique(access.lanes // 32 << 50 | access.addresses % (1 << 50) // LINE)
        cycles = np.maximum(cycles, np.bincount(lines >> 50, minlength=len(step.counts)) / 4)
    return cycles


def _most_in_one_bank(access: Access, warps: int) -> Array:
    width = max(4, min(access.size, 16))
    keys = np.sort(access.lanes // 32 << 50 | access.addresses % (1 << 50) // width)
    keys, banks = keys[np.diff(keys, prepend=-1) != 0], LINE // width
    return np.bincount((keys >> 50) * banks + keys % banks, minlength=warps * banks).reshape(warps, banks).max(1)
