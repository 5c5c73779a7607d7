"""How long the caches and the memory of a card take over a launch's traffic. Times are in ns."""

from dataclasses import dataclass

from .cards import Card, Constants
from .traffic import LINE, PAIR, SECTOR, Footprint, Stream
from .work import Work

_L1_BESIDE_SHARED = 28 * 1024  # that can never be shared memory


@dataclass(frozen=True)
class MemoryTimes:
    useful: float  # of the bytes that the threads asked for, at a copy's speed
    memory: float
    l2: float
    trips: list[float]  # the latency of a fetch on an idle card, for each stream


def of_dense_bytes(read: float, written: float, constants: Constants) -> float:
    """A launch ends before the last of its writes have left the L2."""
    return max(read + written - min(written / 2, constants.l2_unwritten_mb * 1e6), written) / constants.memory_gb_s


def memory_times(work: Work, card: Card, blocks_at_once: int) -> MemoryTimes:
    """`blocks_at_once` is of one multiprocessor."""
    constants, l2_bytes = card.constants, card.constants.l2_kept_mb * 1e6
    l1_bytes = card.sizes.shared_bytes + _L1_BESIDE_SHARED - blocks_at_once * work.shared_bytes
    resident = min(work.blocks, blocks_at_once * card.sizes.multiprocessors)
    held = [min(one.held_lines * LINE * resident, one.tensor.size) for one in work.streams]
    kept_by_l2 = min(1, l2_bytes / max(1, sum(held)))
    kept_by_l1 = min(1, l1_bytes / max(1, sum(one.held_lines for one in work.streams) * LINE * blocks_at_once))
    memory = l2 = 0.0
    trips = []
    for one in work.streams:
        if one.is_write:
            l2_units = one.passed_on.sectors + one.passed_on.partial * one.passed_on.lines
            l2 += l2_units * constants.l2_write_ps / 1e3
        else:
            l1_misses = 1 - min(1, l1_bytes / one.tensor.size) * (
                1 - min(1, one.tensor.size * card.sizes.multiprocessors / PAIR / one.passed_on.pairs)
            )
            l2_units = l1_misses * _mixed(one.passed_on.pairs, one.asked.pairs, kept_by_l1)
            l2 += l2_units * constants.l2_read_ps / 1e3
        alone = _mixed(
            _in_memory(one.distinct, one.is_write, constants),
            _in_memory(one.asked, one.is_write, constants),
            kept_by_l2,
        )
        once = _in_memory(Footprint.dense(one.tensor.size), False, constants)
        is_passed_over_once = one.distinct.pairs * PAIR <= 1.5 * one.tensor.size and one.tensor.size > l2_bytes
        hits = 0 if is_passed_over_once else max(one.shared, min(1, l2_bytes / one.tensor.size))
        own = max(alone * (1 - hits), min(alone, once))
        memory += own
        trips.append(0 if one.is_write else _trip(one, own / alone, l1_misses, constants))
    read, written = (
        sum(one.useful_bytes for one in work.streams if one.is_write == wanted) for wanted in (False, True)
    )
    useful = of_dense_bytes(read, written, constants)
    return MemoryTimes(useful, memory - ((read + written) / constants.memory_gb_s - useful), l2, trips)


def _mixed(if_kept: float, if_not: float, kept: float) -> float:
    return kept * if_kept + (1 - kept) * if_not


def _in_memory(touched: Footprint, is_write: bool, constants: Constants) -> float:
    """A sector that is written in part must be read, patched and written back."""
    if not is_write:
        return max(touched.pairs * PAIR / constants.memory_gb_s, touched.pieces * constants.far_read_ps / 1e3)
    moving = touched.sectors * SECTOR * (1 + touched.partial) / constants.memory_gb_s
    patching = touched.partial * max(touched.lines * constants.patch_ps, touched.pieces * constants.far_patch_ps) / 1e3
    return max(moving, patching, touched.pieces * constants.far_read_ps / 1e3)


def _trip(stream: Stream, l2_misses: float, l1_misses: float, constants: Constants) -> float:
    """A warp waits for the slowest of its lanes."""
    lines = stream.passed_on.lines / stream.passed_on.owners
    beyond_l1, beyond_l2 = (1 - (1 - misses) ** max(1, lines) for misses in (l1_misses, l2_misses))
    return beyond_l1 * constants.l2_trip_ns + beyond_l2 * (constants.memory_trip_ns - constants.l2_trip_ns)
