"""Counts accesses in each of the units in which caches and memory work."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from ..emulator.placeholders import MOST_BYTES, Placeholder
from .reuse import is_new
from .samples import Sample
from .sass.loops import Jump
from .sass.memory import tensors_at

SECTOR, PAIR, LINE, PIECE = 32, 64, 128, 256  # bytes. Memory reads a pair of sectors, and opens a piece to do so.
OWNER = 2 * MOST_BYTES  # beyond any offset, so that an owner and an offset make one key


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
    def dense(cls, size: float, owners: float) -> "Footprint":
        return cls(owners, size, size / SECTOR, size / PAIR, size / LINE, size / PIECE, 0)


@dataclass(frozen=True)
class Touches:
    """One row for each lane of each access, in the order of time."""

    step: Array
    warp: Array
    offset: Array
    size: Array
    weight: Array

    @classmethod
    def joined(cls, *each: "Touches") -> "Touches":
        return cls(*map(np.concatenate, zip(*(vars(one).values() for one in each), strict=True)))

    def rows(self, chosen: Array) -> "Touches":
        return Touches(*(column[chosen] for column in vars(self).values()))


class ByOwner:
    """Touches sorted by whom they are counted for, and then by address."""

    def __init__(self, touches: Touches, owner: Array) -> None:
        self.touches, keys = touches, owner * OWNER + touches.offset
        self.order = np.argsort(keys, kind="stable")
        # For each unit: where in that order a new one starts, and its first touch. Each is found from the one before.
        self._units: dict[int, tuple[Array, Array]] = {}
        keys, starts, earliest = keys[self.order], np.arange(len(keys)), self.order
        for unit in (1, SECTOR, PAIR, LINE, PIECE, OWNER):
            new = np.flatnonzero(is_new(keys & -unit))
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
        owners = weight[self.earliest(OWNER)].sum()
        return Footprint(owners, size, sectors.sum(), pairs.sum(), lines.sum(), pieces.sum(), float(partial))


def touches_of(sample: Sample, tensors: Sequence[Placeholder]) -> Iterator[tuple[Placeholder, bool, Touches]]:
    weights = sample.warp_weights
    columns = collections.defaultdict(list)
    for number, step in enumerate(sample.steps):
        if (one := step.access) and one.space == "global":
            for tensor, inside in tensors_at(one.addresses, tensors):
                warps = one.lanes[inside] >> 5
                offsets, sizes = one.addresses[inside] - tensor.start, np.full(len(warps), one.size)
                own = np.full(len(warps), number), warps, offsets, sizes, (step.counts * weights)[warps]
                columns[one.is_write, tensor].append(own)
    for is_write, tensor in filter(columns.__contains__, itertools.product((False, True), tensors)):
        touches = Touches(*map(np.concatenate, zip(*columns[is_write, tensor], strict=True)))
        yield tensor, is_write, _with_those_jumped_over(sample, touches)


def _with_those_jumped_over(sample: Sample, touches: Touches) -> Touches:
    """A later pass may be followed further than the loop that came first. What it then meets was touched before.

    Such touches are added with no weight, where the later pass is seen to repeat the first loop.
    """
    keys, added = touches.warp // sample.warps_of_block * OWNER + touches.offset, []
    for end, jump in {_end_of(jump, sample): jump for jump in reversed(sample.jumps)}.items():
        first, last = np.searchsorted(touches.step, [jump.steps.start, end])
        low, high = np.full(len(sample.warp_weights), OWNER), np.full(len(sample.warp_weights), -1)
        if last == len(keys):
            continue
        np.minimum.at(low, touches.warp[first:last], touches.offset[first:last])
        np.maximum.at(high, touches.warp[first:last], touches.offset[first:last])
        warps, offsets = touches.warp[last:], touches.offset[last:]
        within = last + np.flatnonzero((low[warps] <= offsets) & (offsets <= high[warps]))
        if len(within) and (is_seen := np.isin(keys[within], keys[:last])).any():
            unseen = touches.rows(within[~is_seen])
            added.append(
                dataclasses.replace(unseen, step=0 * unseen.step + jump.steps.stop - 1, weight=0 * unseen.weight)
            )
    if not added:
        return touches
    every = Touches.joined(touches, *added)
    return every.rows(np.argsort(every.step, kind="stable"))


def _end_of(jump: Jump, sample: Sample) -> int:
    """The step after that loop's last iteration."""
    start, back = (sample.steps[step].instruction for step in (jump.steps.start, jump.steps.stop - 1))
    later = itertools.takewhile(lambda one: one.instruction.address >= start.address, sample.steps[jump.steps.stop :])
    return jump.steps.stop + max((place for place, one in enumerate(later, 1) if one.instruction is back), default=0)
