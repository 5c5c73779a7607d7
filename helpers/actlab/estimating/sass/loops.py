"""Jumps over the middle of a long counted loop, whose iterations are all alike."""

from dataclasses import dataclass

import numpy as np
from numpy import int64, uint32, uint64
from numpy import ndarray as Array

from .lanes import Lanes, joined

# A loop is followed for so many iterations, which shows each 128-byte line in use, or at most so many instructions.
_ENOUGH_ITERATIONS, _ENOUGH_STEPS = 32, 600
_NEVER = np.iinfo(int64).max


@dataclass(frozen=True)
class Iteration:
    """The state at the end of one."""

    step: int
    going_on: Array  # the lanes that start another
    values: dict[str, Array]
    low_words: dict[str, Array]
    distances: dict[tuple[int, int], Array]  # of each comparison that can end the loop


@dataclass(frozen=True)
class Jump:
    first_step: int
    factor: Array  # for each warp, how many times the steps since then now count


def jump_ahead(lanes: Lanes, iterations: list[Iteration]) -> Jump | None:
    """Moves every counter and address to where it stands just before the loop ends."""
    count = len(iterations) - 1
    is_enough = count >= _ENOUGH_ITERATIONS or iterations[-1].step - iterations[0].step >= _ENOUGH_STEPS
    if count < 2 or count & (count - 1) or not is_enough:
        return None
    first, before, last = iterations[0], iterations[-2], iterations[-1]
    left = np.full(lanes.count, _NEVER)
    for key in last.distances.keys() & before.distances.keys() & first.distances.keys():
        distance = last.distances[key]
        change = distance - before.distances[key]
        is_nearing = (
            (distance - first.distances[key] == count * change)
            & (np.sign(distance) * np.sign(change) <= 0)
            & (change != 0)
        )
        left = np.minimum(left, np.where(is_nearing, np.abs(distance) // np.maximum(np.abs(change), 1), _NEVER))
    soonest = np.where(last.going_on, left, _NEVER).reshape(-1, 32).min(1)
    skipped = np.where(soonest == _NEVER, 0, np.maximum(soonest - 1, 0))
    if not skipped.any():
        return None
    times = (skipped.repeat(32) * last.going_on).astype(uint64)
    for name in first.values.keys() - lanes.reals:
        if last.values[name].dtype != bool and last.values[name] is not before.values[name]:
            start, previous, now = (_with_low_word(iteration, name) for iteration in (first, before, last))
            moved = np.where(now - start == uint64(count) * (now - previous), now + times * (now - previous), now)
            lanes.values[name] = (moved >> uint64(32)).astype(uint32)
    return Jump(first.step, 1 + skipped / count)


def _with_low_word(iteration: Iteration, name: str) -> Array:
    """So that a high word gets the carries of the iterations that are jumped over."""
    return joined(iteration.low_words.get(name, np.zeros(1, uint32)), iteration.values[name])
