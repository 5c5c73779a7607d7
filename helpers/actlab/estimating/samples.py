"""What the warps of a few blocks did, from the machine code or, without it, as the emulator saw them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from ..emulator.placeholders import Placeholder
from .calls import SAMPLED_BLOCKS, KernelLaunch
from .sass.listing import Instruction, MachineKernel
from .sass.memory import Access
from .sass.run import Run, Step

_LANES, _FEWEST_BLOCKS, _MOST_BLOCKS = 4096, 8, 32
_LOAD = Instruction(0, None, "LDG", False, (), (), 1, 0, ())
_STORE = Instruction(0, None, "STG", False, (), (), 1, None, (0,))  # which waits for the loads before it


@dataclass(frozen=True)
class Sample:
    steps: list[Step]
    block_weights: Array  # how many blocks of the grid each one stands for; none if it is idle while others work
    warps_of_block: int

    @property
    def warp_weights(self) -> Array:
        return self.block_weights.repeat(self.warps_of_block)


def warps_of_block(seen: KernelLaunch) -> int:
    return -(-math.prod(seen.launch.block) // 32)


def of_machine_code(
    seen: KernelLaunch, kernel: MachineKernel, parameters: bytes, tensors: Sequence[Placeholder]
) -> Sample:
    wanted = int(np.clip(_LANES // math.prod(seen.launch.block), _FEWEST_BLOCKS, _MOST_BLOCKS))
    blocks, weights = _spread(math.prod(seen.launch.grid), wanted)
    steps, warps = Run(kernel, seen.launch, parameters, blocks, tensors).finish(), warps_of_block(seen)
    is_busy = np.zeros(len(blocks), bool)
    for access in filter(None, (step.access for step in steps)):
        is_busy[access.lanes // (32 * warps)] |= access.space == "global"
    return Sample(steps, weights * is_busy if is_busy.any() else weights, warps)


def _spread(total: int, wanted: int) -> tuple[Array, Array]:
    """The first block, which often has a job of its own, and one from each equal stretch of the rest."""
    if total <= wanted + 1:
        return np.arange(total), np.ones(total)
    edges = np.array([1 + (total - 1) * place // wanted for place in range(wanted + 1)])
    lengths = np.diff(edges)
    # Odd steps of the golden ratio fall into no rhythm with a row's length, or with even and odd blocks.
    places = edges[:-1] + np.arange(1, wanted + 1) * ((0.618 * lengths.min()).astype(int) | 1) % lengths
    return np.r_[0, places], np.r_[1.0, lengths]


def of_emulator(seen: KernelLaunch) -> Sample:
    """The lanes' k-th accesses from one place in the source count as one instruction."""
    accesses, warps = seen.accesses, warps_of_block(seen)
    blocks, block = np.unique(accesses["block"], return_inverse=True)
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
