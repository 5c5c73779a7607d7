"""The passes that one instruction takes over the 32 banks of shared memory, which the L1 has too."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy import ndarray as Array

from .footprints import LINE
from .reuse import is_new
from .sass.memory import Access
from .sass.run import Step

_ADDRESS_BITS = 40
_LINES_AT_ONCE = 4  # that the L1 looks up


def _keys(owners: Array, addresses: Array, unit: int) -> Array:
    return np.sort(owners << _ADDRESS_BITS | (addresses & (1 << _ADDRESS_BITS) - 1) // unit)


def _once(keys: Array) -> Array:
    return keys[is_new(keys)]


def _phases(access: Access, warps: int, width: int) -> Array:
    """Wide accesses are served half a warp or a quarter at a time; twice that if lanes pair up on addresses."""
    if width == 4:
        return access.lanes // 32 * 4
    addresses, lanes = np.full(32 * warps, -1), np.arange(32 * warps)
    addresses[access.lanes] = access.addresses
    pairs = (np.stack([addresses, addresses[lanes ^ by]]) for by in (1, 2))
    are_paired = np.any([((one[0] == one[1]) | (one < 0).any(0)).reshape(-1, 32).all(1) for one in pairs], 0)
    together = LINE // width << are_paired[access.lanes // 32]
    return access.lanes // 32 * 4 + access.lanes % 32 // together


def passes(steps: Sequence[Step]) -> Iterator[tuple[int, Array, Array]]:
    """For each step with an access: its number, the passes of each warp, and as many without conflicts."""
    last: dict[int, tuple[Access, tuple[Array, Array]]] = {}  # by the instruction's address
    for number, step in enumerate(steps):
        if access := step.access:
            place = step.instruction.address
            if place not in last or not _is_whole_lines_on(access, last[place][0]):
                last[place] = access, _passes(step)
            yield number, *last[place][1]


def _is_whole_lines_on(access: Access, earlier: Access) -> bool:
    """Then it meets the same banks, as in most iterations of a loop."""
    if not (len(access.lanes) and access.size == earlier.size and np.array_equal(access.lanes, earlier.lanes)):
        return False
    distances = access.addresses - earlier.addresses
    return bool(distances[0] % LINE == 0 and (distances == distances[0]).all())


def _passes(step: Step) -> tuple[Array, Array]:
    access, warps = step.access, len(step.counts)
    assert access
    width = max(4, min(access.size, 16))
    keys, banks = _keys(_phases(access, warps, width), access.addresses, width), LINE // width
    # Lanes with one address are served together, but most atomics in shared memory one after another.
    if not (access.is_atomic and access.space == "shared") or step.instruction.has("POPC", "SPIN"):
        keys = _once(keys)
    in_banks = np.bincount((keys >> _ADDRESS_BITS) * banks + (keys & banks - 1), minlength=4 * warps * banks)
    most = in_banks.reshape(warps, 4, banks).max(2)
    if access.space == "shared":
        return most.sum(1), np.count_nonzero(most, 1)
    lines = _once(_keys(access.lanes // 32, access.addresses, LINE)) >> _ADDRESS_BITS
    cycles = np.maximum(most.sum(1), np.bincount(lines, minlength=warps) / _LINES_AT_ONCE)
    return cycles, cycles
