"""Jumps over the middle of a long loop, where its end can be foreseen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import int64, uint32, uint64
from numpy import ndarray as Array

from . import flow
from .flow import On
from .lanes import Lanes, joined
from .listing import Instruction, MachineKernel

# A loop is followed for so many iterations, which shows each 128-byte line in use, or at most so many instructions.
_ENOUGH_ITERATIONS, _ENOUGH_STEPS = 32, 600
_CHEAP_STEPS, _AFFORDABLE_STEPS = 600, 6000  # that are followed anyway; and where iterations differ
_MOST_STOPS = 12
_STEPS_FOR_STOPS = 24_000  # each loop may take half of what is left of these
_NEVER = np.iinfo(int64).max


@dataclass(frozen=True)
class Iteration:
    """The state at the end of one."""

    step: int
    going_on: Array  # the lanes that start another
    values: dict[str, Array]
    low_words: dict[str, Array]
    distances: dict[int, list[Array]]  # by a jump's address: between the integers that it compares


@dataclass(frozen=True)
class Jump:
    steps: slice  # that were run just before it
    counted: Array  # for each warp, how many more times those count
    skipped: float  # how many times their length was jumped over, on average
    is_a_guess: bool  # branches depend on values that were not followed


class Loop:
    """Where iterations differ with the counter, it stops in the middle of several equal stretches."""

    def __init__(self, kernel: MachineKernel, start: int, end: int) -> None:
        self._kernel, self._start, self._end = kernel, start, end
        self._iterations: list[Iteration] = []
        self._count = 0  # of iterations since the last jump
        self._stops, self._length = 0, 0  # that are still to come, and the most iterations of each
        self._uncounted = np.zeros(1, int64)

    def end_iteration(self, last: Iteration, lanes: Lanes, ran: Sequence[Instruction], uses: flow.Uses) -> Jump | None:
        """Moves every counter and address ahead, if it is time to. `ran` is all that has run."""
        if not self._iterations or (last.going_on & ~self._iterations[-1].going_on).any():  # other lanes have come
            self._iterations, self._count = [last], 0
            return None
        first, before = self._iterations[0], self._iterations[-1]
        self._iterations, self._count = [first, last], (count := self._count + 1)
        is_enough = count >= (self._length if self._stops else _ENOUGH_ITERATIONS)
        if count < 2 or count & (count - 1) or not (is_enough or last.step - first.step >= _ENOUGH_STEPS):
            return None
        steps, counters = _steps_of(first, before, last, count, lanes)
        body = flow.body_of(self._kernel, self._start, self._end)
        rest = [self._kernel.instructions[address] for address in body - uses.keys()]
        unseen = {name for one in rest if one.name != "BRA" for name in one.operands[:1]}
        on = flow.dependencies(ran[before.step : last.step], unseen, uses, counters)
        exits = [address for address in body if flow.leaves(self._kernel.instructions[address], body)]
        inside = {self._kernel.instructions[address]: flag for address, flag in on.items() if address not in exits}
        left = _left(first, before, last, count, {address: on[address] for address in exits if address in on})
        is_unseen = not on.keys() >= set(exits) and any(flag for one, flag in inside.items() if one.name == "BRA")
        if left is None or is_unseen or any(On.CARRIED in flag and one.jumps_back for one, flag in inside.items()):
            return None
        flags = [flag for one, flag in inside.items() if one.name in ("BRA", "CALL") or one.place]
        varies = any(flag & (On.COUNTER | On.CARRIED) for flag in flags)
        ahead = left.max() * (last.step - first.step) / count
        if not self._stops and ahead <= (_AFFORDABLE_STEPS if varies else _CHEAP_STEPS):
            return None
        stops = max(2, (_STEPS_FOR_STOPS - last.step) // 2 // (last.step - first.step))
        skipped, counted = self._share_out(left, count, stops * varies)
        times = (skipped.repeat(32) * last.going_on).astype(uint64)
        for name, (now, step) in steps.items():
            lanes.values[name] = (now + times * step >> uint64(32)).astype(uint32)
        self._iterations = []
        mean = float(skipped[last.going_on.reshape(-1, 32).any(1)].mean())
        return Jump(slice(first.step, last.step), counted / count, mean / count, any(On.CARRIED in f for f in flags))

    def _share_out(self, left: Array, count: int, stops: int) -> tuple[Array, Array]:
        """For each warp, the iterations to skip now, and those that the last ones stand for."""
        if not self._stops and stops:
            self._stops, self._length = min(stops, _MOST_STOPS), count
            self._uncounted = np.maximum(left - self._stops * (count + 1), 0) // (2 * self._stops)
            return self._uncounted, np.zeros(1)
        self._stops = max(self._stops - 1, 0)
        half = np.maximum(left - self._stops * (self._length + 1), 0) // (2 * self._stops + 1)
        counted, self._uncounted = self._uncounted + half, half * bool(self._stops)
        return half + self._uncounted, counted


def _left(first: Iteration, before: Iteration, last: Iteration, count: int, exits: Mapping[int, On]) -> Array | None:
    """For each warp, the iterations that surely come before a lane leaves. None if that cannot be foreseen."""
    left = np.full(len(last.going_on), _NEVER)
    for address, on in exits.items():
        if on & (On.LOADED | On.CARRIED):
            return None
        for start, previous, now in zip(
            *(one.distances.get(address, []) for one in (first, before, last)), strict=False
        ):
            change = now - previous
            is_even = (now - start == count * change) & ((change != 0) | (On.BENT not in on))
            if (last.going_on & ~is_even).any():
                return None
            is_nearing = (np.sign(now) * np.sign(change) <= 0) & (change != 0)
            left = np.minimum(left, np.where(is_nearing, np.abs(now) // np.maximum(np.abs(change), 1), _NEVER))
    soonest = np.where(last.going_on, left, _NEVER).reshape(-1, 32).min(1)
    return np.where(soonest == _NEVER, 0, np.maximum(soonest - 1, 0))


def _steps_of(
    first: Iteration, before: Iteration, last: Iteration, count: int, lanes: Lanes
) -> tuple[dict[str, tuple[Array, Array]], set[str]]:
    """Each integer register with its step, in the lanes where that is even; and those that may be counters."""
    steps, counters = {}, set()
    for name in first.values.keys() - lanes.reals:
        is_even = np.ones(1, bool)
        if last.values[name].dtype != bool and last.values[name] is not before.values[name]:
            start, previous, now = (_with_low_word(iteration, name) for iteration in (first, before, last))
            is_even = now - start == uint64(count) * (now - previous)
            steps[name] = now, (now - previous) * is_even
        counters |= set() if (last.going_on & ~is_even).any() else {name}
    return steps, counters


def _with_low_word(iteration: Iteration, name: str) -> Array:
    """So that a high word gets the carries of the iterations that are jumped over."""
    return joined(iteration.low_words.get(name, np.zeros(1, uint32)), iteration.values[name])
