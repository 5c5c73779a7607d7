"""What an estimate knows of a card, and the file that holds it."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from ..common.files import write_atomically
from ..common.plain_data import optional, parse

_TENSOR_OPERATIONS = {75: 1024, 80: 2048, 90: 4096}  # by compute capability; GeForce cards have 512
_OF_TENSOR_PEAK, _OF_FLOAT32_PEAK, _ATTENTION_OF_PRODUCT = 0.74, 0.85, 0.77  # as on the measured cards


@dataclass(frozen=True)
class Sizes:
    """As the driver reports them. Threads, blocks, registers and shared bytes are of one multiprocessor."""

    multiprocessors: int
    clock_ghz: float
    l2_bytes: int
    threads: int
    blocks: int
    registers: int
    shared_bytes: int
    capability: int = optional(90)


@dataclass(frozen=True)
class Constants:
    """Fitted to the microbenchmarks. A time in ps or ns is that of one more such thing for the whole card."""

    launch_us: float
    next_launch_us: float  # of one that follows another
    block_start_ns: float
    block_life_ns: float  # that a block holds its place besides its own work
    straggler_ns: float  # more of that for each doubling of its warps, since the last one decides
    memory_gb_s: float
    loop_loss: float  # of bandwidth, where warps loop and drift apart
    far_read_ps: float  # of each 256 bytes in which anything is read
    patch_ps: float  # of each 128-byte line that memory must merge with what it holds
    far_patch_ps: float  # and of each 256 bytes
    l2_read_ps: float  # of 64 bytes
    l2_write_ps: float  # of a sector
    l2_kept_mb: float  # of what is used again
    l2_unwritten_mb: float  # that a launch leaves behind, to be written later
    memory_trip_ns: float
    l2_trip_ns: float
    trip_growth: float  # of both, from idle memory to busy memory
    sharpness: float  # of the bend between waiting for latency and running at a rate
    logic_cycles: float  # for which one warp's instruction holds its unit
    multiply_cycles: float
    float64_cycles: float
    special_cycles: float
    float32_cycles: float = optional(1.0)
    atomic_ns: float = optional(1.76)  # of each that queues up at one sector
    slice_ns: float = optional(0.5)  # of each sector and each line of an atomic, for the slice of the L2 that holds it


@dataclass(frozen=True)
class Rates:
    """Of PyTorch's library, as estimating/library.py counts operations."""

    half_tflops: float
    float32_tflops: float
    attention_tflops: float

    @classmethod
    def usual(cls, sizes: Sizes, float32_cycles: float, tensor_operations: int | None = None) -> "Rates":
        """`tensor_operations` are those of one multiprocessor in a cycle, on 16 bits with sums in float32."""
        tera_cycles = sizes.multiprocessors * sizes.clock_ghz / 1e3
        half = _OF_TENSOR_PEAK * tera_cycles * (tensor_operations or _TENSOR_OPERATIONS.get(sizes.capability, 512))
        return cls(half, _OF_FLOAT32_PEAK * tera_cycles * 256 / float32_cycles, _ATTENTION_OF_PRODUCT * half)


@dataclass(frozen=True)
class Card:
    name: str
    date: str
    sizes: Sizes
    constants: Constants
    recorded_ms: dict[str, float] = field(default_factory=dict)  # of the lessons' calls, by their fingerprints
    rates: Rates | None = optional(None)

    @property
    def known_rates(self) -> Rates:
        return self.rates or Rates.usual(self.sizes, self.constants.float32_cycles)

    def save(self, path: Path) -> None:
        write_atomically(path, f"{json.dumps(dataclasses.asdict(self), indent=1)}\n".encode())

    @classmethod
    def load(cls, path: Path) -> "Card":
        try:
            card: Card = parse(cls, json.loads(path.read_bytes()), "card")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not a card's file: {error}") from None
        numbers = vars(card.sizes) | vars(card.constants) | card.recorded_ms | (vars(card.rates) if card.rates else {})
        if bad := [name for name, value in numbers.items() if not 1e-9 < value < 1e12]:
            raise ValueError(f"{path} is not a card's file: {bad[0]} is {numbers[bad[0]]}, which no card has")
        return card
