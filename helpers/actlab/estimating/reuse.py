"""How much else a block touches before it comes back to the same memory, which decides whether a cache still has it."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array

from .sass.loops import Jump

# Pauses are sorted into classes, by the lines that a block asks for meanwhile. The last is for a first touch.
PAUSES = np.r_[0, 2 ** np.arange(0, 32, 0.25), np.inf]
FIRST = len(PAUSES) - 1


def is_new(keys: Array) -> Array:
    """Whether each differs from the one before it."""
    differs = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=differs[1:])
    return differs


def clock_of(lines: Array, jumps: Sequence[Jump]) -> Array:
    """The lines that a block has asked for before each step, with those of the iterations that were jumped over."""
    lines = lines.copy()
    for jump in jumps:
        lines[jump.steps.stop - 1] += jump.skipped * lines[jump.steps].sum()
    return np.cumsum(lines) - lines


def pauses(keys: Array, steps: Array, clock: Array) -> tuple[Array, Array]:
    """For each touch: the class of the pause since its key was last touched; whether it is its step's first."""
    order = np.lexsort((steps, keys))
    is_new_key = is_new(keys[order])
    is_first = is_new_key | is_new(steps[order])
    waited = np.searchsorted(PAUSES, np.diff(clock[steps[order[is_first]]], prepend=0) / 1.09)
    classes, firsts = np.empty(len(keys), int), np.empty(len(keys), bool)
    classes[order], firsts[order] = np.where(is_new_key[is_first], FIRST, waited)[np.cumsum(is_first) - 1], is_first
    return classes, firsts


def distinct_lines(touches: Array, all_touches: float) -> Array:
    """That one tensor has in a pause of each class, on average. `touches` are its own, by the class of their pause."""
    within = np.minimum(PAUSES[:-1, None], PAUSES) @ touches / all_touches
    return np.r_[np.minimum(within, touches[FIRST]), touches[FIRST]]
