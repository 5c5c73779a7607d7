"""All that is counted about one launch, before any card's speed comes into it."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from ..common.errors import BuildError, Declined, UnsupportedError
from . import banks, samples, traffic
from .atomics import Queues, queues
from .binding import bind
from .calls import KernelLaunch
from .cards import Sizes
from .footprints import PAIR
from .lines import Line, line_of, lines_of
from .samples import Sample
from .sass.listing import Instruction, MachineKernel, UnknownInstruction
from .sass.memory import NeedsAllThreads
from .sass.run import CAPABILITIES, MOST_STEPS, TooLong
from .traffic import Stream

# The units that can be slower than one instruction a cycle. All others only take their turn to be issued.
_UNITS = {
    "logic": "IADD3 LOP3 PLOP3 SHF LEA ISETP FSETP FSET SEL FSEL FMNMX IMNMX VIMNMX "
    "VIADDMNMX PRMT MOV IABS I2FP F2FP F2IP SGXT BMSK P2R R2P",
    "float32": "FADD FMUL FFMA",
    "multiply": "IMAD",
    "float64": "DADD DMUL DFMA DSETP",
    "special": "MUFU F2F F2I I2F FRND POPC FLO BREV FCHK",
}
_UNIT_OF = {name: unit for unit, names in _UNITS.items() for name in names.split()}


@dataclass(frozen=True, eq=False)
class Work:
    seen: KernelLaunch
    blocks: int  # that touch a tensor
    idle_blocks: int
    sample: Sample
    streams: list[Stream]
    counts: dict[str, Array]  # by step, of all warps: those of a Line, and the cycles of the L1 and of shared memory
    kernel: MachineKernel | None = None
    left_out: str | None = None  # why there is no machine code
    queues: Queues = Queues()
    # In a launch that is only supposed: factors on how often each step runs, and on the parts of a block's life.
    runs: Array | float = 1
    computes: float = 1
    waits: float = 1

    @property
    def name(self) -> str:
        return self.seen.launch.kernel

    @property
    def threads(self) -> int:
        return math.prod(self.seen.launch.block)

    @property
    def registers(self) -> int | None:
        return self.kernel.registers if self.kernel else None

    @property
    def shared_bytes(self) -> int:
        return self.seen.launch.shared_bytes + (self.kernel.shared_bytes if self.kernel else 0)

    @functools.cached_property
    def lines(self) -> list[Line | None]:
        """Of each step."""
        return lines_of(self.seen.project, [one.instruction for one in self.sample.steps])

    @property
    def times_run(self) -> Array:
        """For each step, how often all warps run its instruction."""
        addresses = np.unique([one.instruction.address for one in self.sample.steps], return_inverse=True)[1]
        return np.bincount(addresses, self.counts["instructions"])[addresses]

    @functools.cached_property
    def instructions(self) -> dict[str, float]:
        """Of all warps: "all", and those for each unit. Empty without the machine code."""
        totals = {"all": float(self.counts["instructions"].sum())}
        for step, count in zip(self.sample.steps, self.counts["instructions"].tolist(), strict=True):
            if unit := unit_of(one := step.instruction):
                totals[unit] = totals.get(unit, 0) + count * (2 if one.name == "IMAD" and one.has("WIDE", "HI") else 1)
        return totals if self.kernel else {}


def unit_of(one: Instruction) -> str | None:
    return None if one.is_uniform else _UNIT_OF.get(one.name)


def compiled_for(sizes: Sizes) -> int:
    """The card's own compute capability, or the nearest whose machine code can be run here."""
    return min(CAPABILITIES, key=lambda one: abs(one - sizes.capability))


def work_of(seen: KernelLaunch, sizes: Sizes, *, is_rough: bool = False) -> Work:
    name = seen.launch.kernel
    try:
        return _of_machine_code(seen, sizes, is_rough)
    except TooLong as error:
        line = error.args[0] and line_of(seen.project, error.args[0])
        raise Declined(
            f"{name} is still running{f' the loop of {line.place}' if line else ''} after {MOST_STEPS:,} instructions "
            "a warp. Only a loop whose end can be foreseen is jumped over"
        ) from None
    except NeedsAllThreads:
        raise Declined(f"{name} uses what an atomic gives back, which depends on the order of all threads") from None
    except (BuildError, UnknownInstruction) as error:
        if not isinstance(error, UnsupportedError | UnknownInstruction):
            raise Declined(f"for sm_{compiled_for(sizes)}, {error}") from None
        if str(error) == "CALL.ABS":
            raise Declined(f"{name} calls printf, assert or malloc, and library calls are outside the model") from None
        why = f"actlab cannot run {error} in its machine code" if isinstance(error, UnknownInstruction) else str(error)
        work = _counted(seen, samples.of_emulator(seen, why))
        streams = [dataclasses.replace(one, span=one.tensor.size) for one in work.streams]  # threads may be cut short
        return dataclasses.replace(work, streams=streams, left_out=why)


def _of_machine_code(seen: KernelLaunch, sizes: Sizes, is_rough: bool) -> Work:
    kernel, parameters = bind(seen, compiled_for(sizes))
    if any(one.name.endswith("MMA") for one in kernel.instructions.values()):
        raise Declined(f"{seen.launch.kernel} uses tensor cores, which are outside the model")
    sample = samples.of_machine_code(seen, kernel, parameters, is_rough=is_rough)
    work = dataclasses.replace(_counted(seen, sample), kernel=kernel)
    has_atomics = any(one.is_atomic for one in work.streams)
    may_share = any(
        one.span > sizes.l2_bytes / 2 and one.distinct.pairs * PAIR > 1.5 * one.span for one in work.streams
    )
    if not (has_atomics or may_share):
        return work
    neighbours = samples.of_neighbours(seen, kernel, parameters, work.sample, sizes.l2_bytes, whole=has_atomics)
    shares = traffic.shared_with_earlier_blocks(neighbours, seen.tensors)
    streams = [dataclasses.replace(one, shared=shares.get((one.tensor, one.is_write), 0)) for one in work.streams]
    return dataclasses.replace(work, streams=streams, queues=queues(work.sample, neighbours))


def _counted(seen: KernelLaunch, sample: Sample) -> Work:
    streams, weights = traffic.streams_of(sample, seen.tensors), sample.warp_weights
    names = ("instructions", "idle_lanes", "l1_cycles", "shared_cycles", "bank_conflicts", *traffic.BYTE_COUNTS)
    counts = {name: np.zeros(len(sample.steps)) for name in names}
    for name in traffic.BYTE_COUNTS:
        counts[name] += sum(one.counts[name] for one in streams)
    for number, step in enumerate(sample.steps):
        issued = step.counts * weights
        counts["instructions"][number], counts["idle_lanes"][number] = issued.sum(), (issued * (32 - step.lanes)).sum()
        if step.instruction.name in ("SHFL", "LDL", "STL"):
            counts["shared_cycles"][number] = issued.sum()
    for number, cycles, fewest in banks.passes(sample.steps):
        step = sample.steps[number]
        issued, is_shared = step.counts * weights, step.access and step.access.space == "shared"
        counts["shared_cycles" if is_shared else "l1_cycles"][number] = cycles @ issued
        counts["bank_conflicts"][number] = (cycles - fewest) @ issued
    blocks, busy = math.prod(seen.launch.grid), round(sample.block_weights.sum())
    return Work(seen, busy or blocks, blocks - (busy or blocks), sample, streams, counts)
