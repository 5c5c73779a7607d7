"""Instructions by which the lanes of a warp exchange values."""

import numpy as np
from numpy import ndarray as Array
from numpy import uint32

from .integer import Operation
from .lanes import Lanes, is_predicate
from .listing import Instruction

_REDUCTIONS: dict[str, np.ufunc] = {"SUM": np.add, "MIN": np.minimum, "MAX": np.maximum}
_REDUCTIONS |= {"OR": np.bitwise_or, "XOR": np.bitwise_xor}


def _by_warp(lanes: Lanes, value: Array) -> Array:
    return lanes.each(value).reshape(-1, 32)


def _taking_part(lanes: Lanes) -> Array:
    return _by_warp(lanes, np.ones(1, bool) if lanes.active is None else lanes.active)


def _shuffle(lanes: Lanes, one: Instruction) -> None:
    flag, result, value, distance, limits = one.operands
    places = np.arange(lanes.count)
    lane, by, segment = places % 32, (lanes.word(distance) & 31).astype(int), (lanes.word(limits) >> 8 & 31).astype(int)
    edge = lane & segment | (lanes.word(limits) & 31).astype(int) & ~segment
    source = {"IDX": lane & segment | by & ~segment, "UP": lane - by, "DOWN": lane + by, "BFLY": lane ^ by}[
        one.modifiers[0]
    ]
    is_inside = source >= edge if one.has("UP") else source <= edge
    lanes.put(result, lanes.each(lanes.bits(value))[np.where(is_inside, places - lane + source, places)])
    lanes.put(flag, is_inside)


def _vote(lanes: Lanes, one: Instruction) -> None:
    *results, source = one.operands
    votes = _by_warp(lanes, lanes.flag(source)) & _taking_part(lanes)
    some, every = votes.any(1), (votes == _taking_part(lanes)).all(1)
    outcome = some if one.has("ANY") else every if one.has("ALL") else every | ~some
    ballot = np.packbits(votes, bitorder="little").view(uint32)
    for name in results:
        lanes.put(name, (outcome if is_predicate(name) else ballot).repeat(32))


def _reduce(lanes: Lanes, one: Instruction) -> None:
    result, source = one.operands
    values = _by_warp(lanes, lanes.word(source)).view(np.int32 if one.has("S32") else uint32)
    function = next((_REDUCTIONS[name] for name in one.modifiers if name in _REDUCTIONS), np.bitwise_and)
    lanes.put(result, function.reduce(values, 1, values.dtype).repeat(32))


OPERATIONS: dict[str, Operation] = {"SHFL": _shuffle, "VOTE": _vote, "VOTEU": _vote, "REDUX": _reduce}
