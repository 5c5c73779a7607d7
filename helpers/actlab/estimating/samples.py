"""What the warps of a few blocks did, from the machine code or, without it, as the emulator saw them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from ..common.errors import Declined
from .calls import SAMPLED_BLOCKS, KernelLaunch
from .sass.listing import Instruction, MachineKernel
from .sass.loops import Jump
from .sass.memory import Access
from .sass.run import Run, Step

_LANES, _ROUGH_BLOCKS, _FEWEST_BLOCKS, _MOST_BLOCKS = 4096, 2, 8, 32
_NEIGHBOURS_ACCESSES, _NEIGHBOURS_LANES, _NEIGHBOURS_WORK = 8, 1 << 18, 40_000_000  # lanes times instructions
_LOAD = Instruction(0, None, "LDG", False, (), (), 1, 0, ())
_STORE = Instruction(0, None, "STG", False, (), (), 1, None, (0,))  # which waits for the loads before it


@dataclass(frozen=True)
class Sample:
    steps: list[Step]
    block_weights: Array  # how many blocks of the grid each one stands for; none if it is idle while others work
    warps_of_block: int
    jumps: Sequence[Jump] = ()

    @functools.cached_property
    def warp_weights(self) -> Array:
        return self.block_weights.repeat(self.warps_of_block)


def warps_of_block(seen: KernelLaunch) -> int:
    return -(-math.prod(seen.launch.block) // 32)


def of_machine_code(seen: KernelLaunch, kernel: MachineKernel, parameters: bytes, *, is_rough: bool) -> Sample:
    grid, warps = seen.launch.grid, warps_of_block(seen)
    wanted = _ROUGH_BLOCKS if is_rough else int(np.clip(_LANES // 32 // warps, _FEWEST_BLOCKS, _MOST_BLOCKS))

    def sample_of(blocks: Array, weights: Array) -> Sample:
        run = Run(kernel, seen.launch, parameters, blocks, seen.tensors)
        return Sample(run.finish(), weights, warps, run.jumps)

    def write_along(axis: int, places: Array) -> Array:
        return _touching(sample_of(places * math.prod(grid[:axis]), places), only_writes=True)

    blocks, weights = _spread(math.prod(grid), wanted)
    sample = sample_of(blocks, weights)
    writes = _touching(sample, only_writes=True)
    if writes.any() and not writes.all() and len(blocks) < math.prod(grid):
        # A grid may be far too large. Then most of the sample belongs in the corner that does the work.
        corner = [_reach(length, functools.partial(write_along, axis)) for axis, length in enumerate(grid)]
        is_inside = np.all(corner > np.stack(np.unravel_index(blocks, grid, "F")).T, axis=1).reshape(-1)
        if (rest := math.prod(grid) - math.prod(corner)) and is_inside[writes].all():
            inside, weights = _spread(math.prod(corner), wanted)
            blocks = np.ravel_multi_index(np.unravel_index(inside, corner, "F"), grid, order="F")
            sample = sample_of(np.r_[blocks, math.prod(grid) - 1], weights := np.r_[weights, rest])
    is_busy = _touching(sample, only_writes=False)
    return Sample(sample.steps, weights * is_busy if is_busy.any() else weights, warps, sample.jumps)


def _touching(sample: Sample, *, only_writes: bool) -> Array:
    """For each block, whether it touches a tensor."""
    does = np.zeros(len(sample.block_weights), bool)
    for access in filter(None, (step.access for step in sample.steps)):
        if access.space == "global" and access.is_write >= only_writes and not does.all():
            does[access.lanes // (32 * sample.warps_of_block)] = True
    return does


def _reach(length: int, work: Callable[[Array], Array]) -> int:
    """How far along one axis blocks work, to within a few in a thousand."""
    last, idle = 0, length
    while idle - last > max(1, last // 256):
        places = np.unique(np.linspace(last + 1, idle - 1, _FEWEST_BLOCKS).astype(int))
        last = int(places[work(places)].max(initial=last))
        idle = int(places[places > last].min(initial=idle))
    return idle


def _spread(total: int, wanted: int) -> tuple[Array, Array]:
    """The first block and the last, which often have jobs of their own, and one from each equal stretch between."""
    if total <= wanted + 2:
        return np.arange(total), np.ones(total)
    edges = np.array([1 + (total - 2) * place // wanted for place in range(wanted + 1)])
    lengths = np.diff(edges)
    # Odd steps of the golden ratio fall into no rhythm with a row's length, or with even and odd blocks.
    places = edges[:-1] + np.arange(1, wanted + 1) * ((0.618 * lengths.min()).astype(int) | 1) % lengths
    return np.r_[0, places, total - 1], np.r_[1.0, lengths, 1]


def of_neighbours(
    seen: KernelLaunch, kernel: MachineKernel, parameters: bytes, sample: Sample, l2_bytes: int, *, whole: bool
) -> Sample:
    """As many neighbouring blocks as fill the L2, to see what they share. Unless `whole`, only their first accesses."""
    first = [
        (number, step.access)
        for number, step in enumerate(sample.steps)
        if step.access and step.access.space == "global"
    ][: None if whole else _NEIGHBOURS_ACCESSES]
    size = 128 * len(np.unique(np.concatenate([one.addresses for _, one in first]) // 128)) / len(sample.block_weights)
    lanes, total = min(_NEIGHBOURS_LANES, _NEIGHBOURS_WORK // (first[-1][0] + 1)), math.prod(seen.launch.grid)
    count = max(1, min(total, int(l2_bytes / 2 / size), lanes // (32 * sample.warps_of_block)))
    run = Run(kernel, seen.launch, parameters, (total - count) // 3 + np.arange(count), seen.tensors)
    return Sample(run.finish(math.inf if whole else len(first)), np.ones(count), sample.warps_of_block)


def of_emulator(seen: KernelLaunch, why: str) -> Sample:
    """The lanes' k-th accesses from one place in the source count as one instruction."""
    accesses, warps = seen.accesses, warps_of_block(seen)
    blocks, block = np.unique(accesses["block"], return_inverse=True)
    has_idle_blocks = len(blocks) < min(math.prod(seen.launch.grid), SAMPLED_BLOCKS - 1)
    if seen.launch.uses_atomics or has_idle_blocks:
        what = "atomics" if seen.launch.uses_atomics else "idle blocks"
        raise Declined(f"the {what} of {seen.launch.kernel} are counted only in its machine code, and {why}")
    lanes = block * 32 * warps + accesses["thread"]
    addresses = np.array([one.start for one in seen.regions], np.int64)[accesses["region"]] + accesses["offset"]
    _, place = np.unique(accesses["instruction"], return_inverse=True)
    iteration = _occurrences(lanes * (place.max(initial=0) + 1) + place)
    _, firsts, group = np.unique(iteration * (place.max(initial=0) + 1) + place, return_index=True, return_inverse=True)
    members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    steps = []
    for number in np.argsort(_occurrences(lanes)[firsts], kind="stable"):
        rows, first = members[number][np.argsort(lanes[members[number]])], accesses[firsts[number]]
        counts = np.bincount(lanes[rows] // 32, minlength=len(blocks) * warps).clip(max=1).astype(float)
        access = Access("global", bool(first["is_write"]), int(first["bytes"]), lanes[rows], addresses[rows])
        steps.append(Step(_STORE if access.is_write else _LOAD, counts, access))
    total = math.prod(seen.launch.grid)
    weights = np.full(len(blocks), total / min(total, SAMPLED_BLOCKS))
    if seen.launch.was_cut_short and steps:
        share = _share_covered(seen, weights[0])
        steps = [Step(one.instruction, one.counts / share, one.access) for one in steps]
    return Sample(steps, weights, warps)


def _share_covered(seen: KernelLaunch, weight: float) -> float:
    """Nothing says when a thread that was cut short would end. It is taken to pass once over its largest tensor."""
    region = max(np.unique(seen.accesses["region"]), key=lambda number: seen.regions[number].size)
    own = seen.accesses[seen.accesses["region"] == region]
    return min(1, weight * len(np.unique(own["offset"])) * int(own["bytes"][0]) / seen.regions[region].size)


def _occurrences(keys: Array) -> Array:
    """How many times each key has come before."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts
