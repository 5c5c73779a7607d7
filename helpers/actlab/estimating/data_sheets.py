"""A card that nobody has measured, from its maker's figures. docs/estimates.md has this method's error."""

import json
from dataclasses import dataclass
from pathlib import Path

from ..common.plain_data import parse
from .cards import Card, Constants, Rates, Sizes

MARK = " (from the data sheet)"  # part of such a card's name, so that no figure appears without it

# Of one multiprocessor, by compute capability, from CUDA's programming guide:
# threads, blocks, KiB of shared memory, and results a cycle in float32 and in float64.
_GENERATIONS = {
    75: (1024, 16, 64, 64, 2),
    80: (2048, 32, 164, 64, 32),
    86: (1536, 16, 100, 128, 2),
    89: (1536, 24, 100, 128, 2),
    90: (2048, 32, 228, 128, 64),
    120: (1536, 24, 100, 128, 2),
}
_OF_PEAK = 0.92  # the share of the memory's peak that a copy reaches
_WITH_INLINE_ECC = 0.8  # GDDR memory fetches its check bits like data, which costs this by NVIDIA's best practices


@dataclass(frozen=True)
class DataSheet:
    name: str  # as the driver gives it
    capability: int
    multiprocessors: int
    clock_ghz: float  # with boost
    l2_mib: float
    memory_gb_s: float
    has_inline_ecc: bool
    tensor_operations: int  # of one multiprocessor in a cycle, on 16 bits with sums in float32

    def card(self) -> Card:
        threads, blocks, shared_kib, float32, float64 = _GENERATIONS[self.capability]
        whole = self.multiprocessors, self.clock_ghz, int(self.l2_mib * 2**20)
        sizes = Sizes(*whole, threads, blocks, 65536, shared_kib * 1024, self.capability)
        bandwidth = self.memory_gb_s * _OF_PEAK * (_WITH_INLINE_ECC if self.has_inline_ecc else 1)
        constants = usual_constants(sizes, bandwidth, 128 / float32, 128 / float64)
        rates = Rates.usual(sizes, constants.float32_cycles, self.tensor_operations)
        return Card(self.name + MARK, "", sizes, constants, rates=rates)


def shipped() -> list[Card]:
    sheets = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return [one.card() for one in parse(list[DataSheet], sheets, "sheets")]


def usual_constants(sizes: Sizes, memory_gb_s: float, float32_cycles: float, float64_cycles: float) -> Constants:
    """What no data sheet gives is taken from the measured cards, in cycles or in the time of a byte."""
    byte_ps, cycle_ns = 1e3 / memory_gb_s, 1 / sizes.clock_ghz
    l2_ps = 1.8e3 * cycle_ns / sizes.multiprocessors
    return Constants(
        launch_us=3.2, next_launch_us=1.3,
        block_start_ns=1.2 * cycle_ns, block_life_ns=270 * cycle_ns, straggler_ns=65 * cycle_ns,
        memory_gb_s=memory_gb_s, loop_loss=0.09,
        far_read_ps=95 * byte_ps, patch_ps=185 * byte_ps, far_patch_ps=270 * byte_ps,
        l2_read_ps=l2_ps, l2_write_ps=l2_ps,
        l2_kept_mb=0.44e-6 * sizes.l2_bytes, l2_unwritten_mb=0.2e-6 * sizes.l2_bytes,
        memory_trip_ns=370, l2_trip_ns=450 * cycle_ns, trip_growth=0.5, sharpness=2.8,
        logic_cycles=2, multiply_cycles=2, special_cycles=8,
        float32_cycles=float32_cycles, float64_cycles=float64_cycles,
        atomic_ns=3.5 * cycle_ns, slice_ns=cycle_ns,
    )  # fmt: skip
