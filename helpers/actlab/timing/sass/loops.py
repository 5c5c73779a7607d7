"""Jumps over the middle of a long counted loop, whose turns are all alike."""

from dataclasses import dataclass

import numpy as np
from numpy import int64, uint32, uint64
from numpy import ndarray as Array

from .lanes import Lanes, joined

# A loop is followed for so many turns, which shows each 128-byte line in use, or so many instructions if that is less.
_ENOUGH_TURNS, _ENOUGH_STEPS = 32, 600
_NEVER = np.iinfo(int64).max


@dataclass(frozen=True)
class Turn:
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


def jump_ahead(lanes: Lanes, turns: list[Turn]) -> Jump | None:
    """Moves every counter and address to where it stands just before the loop ends."""
    count = len(turns) - 1
    is_enough = count >= _ENOUGH_TURNS or turns[-1].step - turns[0].step >= _ENOUGH_STEPS
    if count < 2 or count & (count - 1) or not is_enough:
        return None
    first, before, last = turns[0], turns[-2], turns[-1]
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
            start, previous, now = (_with_low_word(turn, name) for turn in (first, before, last))
            moved = np.where(now - start == uint64(count) * (now - previous), now + times * (now - previous), now)
            lanes.values[name] = (moved >> uint64(32)).astype(uint32)
    return Jump(first.step, 1 + skipped / count)


def _with_low_word(turn: Turn, name: str) -> Array:
    """So that a high word gets the carries of the turns that are jumped over."""
    return joined(turn.low_words.get(name, np.zeros(1, uint32)), turn.values[name])
