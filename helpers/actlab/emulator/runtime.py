"""Python's end of the runtime library: settings in, launches, accesses and faults out."""

import ctypes
import functools
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_LAUNCH_COUNTS = (
    "on_current_stream",
    "steps",
    "shared_bytes",
    "uses_atomics",
    "uses_shuffles",
    "uses_mma",
    "was_cut_short",
    "forgets_accesses",
    "shifts_too_far",
    "uses_barriers",
    "exchanges_values",
    "overflows",
    "underflows",
)
_LAUNCH = np.dtype(
    [("kernel", "S128"), ("grid", "i8", 3), ("block", "i8", 3), *((one, "i8") for one in _LAUNCH_COUNTS)]
)
_PIECE = np.dtype([("tensor", "i8"), ("offset", "i8"), ("bytes", "u1", 256)])
_ARGUMENT = np.dtype([("launch", "i8"), ("kind", "i8"), ("bytes", "i8"), ("value", "V1024")])
_ACCESS_FIELDS = ("launch", "block", "thread", "region", "offset", "bytes", "is_write", "instruction", "alignment")
_ACCESS = np.dtype([(field, "i8") for field in (*_ACCESS_FIELDS, "value", "time", "ordinal", "count")])
_ARRAY = np.dtype([("name", "S64"), ("type", "S256"), *((one, "i8") for one in ("start", "bytes", "item", "shared"))])
MOST_SHARED_EVENTS = 1 << 16  # as in recording.h


class Settings(NamedTuple):
    """As in state.h."""

    checked: bool = False
    edge_blocks: int = 0
    access_limit: int = 0
    interruptible: bool = False
    sampled_blocks: int = 0
    multiprocessors: int = 0
    traces_shared: bool = False
    explains: bool = False
    followed_launch: int = -1
    followed_block: int = 0
    followed_thread: int = 0
    first_followed: int = 0
    last_followed: int = 0


class _Place(ctypes.Structure):
    _fields_ = [("library", ctypes.c_char_p), ("offset", ctypes.c_int64)]


class _Fault(ctypes.Structure):
    _fields_ = [("kind", ctypes.c_char_p), ("unthrown", ctypes.c_char_p), ("place", _Place), ("other_place", _Place)]


class _Departure(ctypes.Structure):
    _fields_ = [
        ("barrier", _Place),
        ("exit", _Place),
        *((name, ctypes.c_int64) for name in ("launch", "block", "thread", "lines_into_loop")),
    ]


Dimensions = tuple[tuple[int, int], ...]  # length and stride in bytes, the outermost first
Frames = tuple[tuple[str, int], ...]  # file and line, innermost call first; empty without addr2line


@dataclass(frozen=True)
class Departure:
    """A thread returned at `exit`, while others of its block waited at `barrier`."""

    barrier: Frames
    exit: Frames
    is_in_one_function: bool  # once calls are inlined
    launch: int
    block: int
    thread: int
    lines_into_loop: int  # how far below the start of its outermost loop the return stands


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    on_current_stream: bool
    steps: int  # threads, accesses and waits: a measure of work that is the same on every machine
    shared_bytes: int = 0
    arguments: tuple[np.generic, ...] = ()  # in a sample: numbers, and plain bytes for all else
    uses_atomics: bool = False
    uses_shuffles: bool = False
    uses_mma: bool = False
    was_cut_short: bool = False  # in a sample, a thread was not followed to its end
    forgets_accesses: bool = False  # it touched more than the race detector holds
    shifts_too_far: bool = False
    uses_barriers: bool = False
    exchanges_values: bool = False  # a thread read what another wrote
    overflows: bool = False  # by the processor's own flags for floating point
    underflows: bool = False


class Runtime:
    def __init__(self, library: Path) -> None:
        # Global, because the runtime leaves PyTorch's symbols undefined, and kernel libraries those of both.
        ctypes.CDLL("libtorch_cpu.so", ctypes.RTLD_GLOBAL)
        self._library = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        self._library.emulator_fault.restype = ctypes.POINTER(_Fault)
        self._library.emulator_departures.restype = ctypes.POINTER(_Departure)
        self._library.emulator_try_launch.restype = ctypes.c_char_p
        self._library.emulator_take_printed.restype = ctypes.c_char_p
        self._library.emulator_fill.argtypes = [ctypes.c_size_t] * 4
        size, pointer = ctypes.c_size_t, ctypes.c_void_p
        self._library.emulator_add_tensor.argtypes = [*[size] * 4, ctypes.c_char_p, ctypes.c_int, pointer, size]

    def configure(self, settings: Settings) -> None:
        """Also forgets the tensors, launches, accesses and fault of the last call."""
        self._library.emulator_configure((ctypes.c_int64 * len(settings))(*settings))
        self._library.emulator_forget_tensors()

    def watch(self, offsets: Sequence[int]) -> None:
        self._library.emulator_watch((ctypes.c_int64 * len(offsets))(*offsets), ctypes.c_size_t(len(offsets)))

    def fill(self, start: int, size: int, values: np.ndarray) -> None:
        """In a sample, this memory reads as `values`, over and over."""
        self._library.emulator_fill(start, size, values.ctypes.data, values.nbytes)

    def retry(self, launches_before: int, like: Launch, length: int, shorter: int) -> None:
        """Asks for what retry.h does; with -1, no longer."""
        request = (launches_before, *like.grid, *like.block, like.shared_bytes, length, shorter)
        self._library.emulator_retry((ctypes.c_int64 * len(request))(*request))

    def retry_written(self) -> np.ndarray:
        return self._records(self._library.emulator_retry_written, _PIECE)

    def add_tensor(
        self, name: str, start: int, size: int, item_size: int, margin: int, space: int, gaps: Dimensions
    ) -> None:
        numbers = (ctypes.c_size_t * (2 * len(gaps)))(*(number for pair in gaps for number in pair))
        self._library.emulator_add_tensor(start, size, item_size, margin, name.encode(), space, numbers, len(gaps))

    def launch(
        self, name: str, run_thread: Any, arguments: bytes, grid: Sequence[int], block: Sequence[int], shared_bytes: int
    ) -> None:
        sizes, length = (ctypes.c_uint * 6)(*grid, *block), ctypes.c_size_t(len(arguments))
        shared = ctypes.c_size_t(shared_bytes)
        if failure := self._library.emulator_try_launch(name.encode(), run_thread, arguments, length, sizes, shared):
            raise RuntimeError(failure.decode(errors="replace"))

    def launches(self) -> list[Launch]:
        arguments = self._records(self._library.emulator_arguments, _ARGUMENT)
        return [
            Launch(
                kernel.decode(errors="replace"),
                tuple(map(int, grid)),
                tuple(map(int, block)),
                bool(stream),
                steps,
                shared,
                tuple(map(_argument, arguments[arguments["launch"] == number])),
                *map(bool, flags),
            )
            for number, (kernel, grid, block, stream, steps, shared, *flags) in enumerate(
                self._records(self._library.emulator_launches, _LAUNCH).tolist()
            )
        ]

    def accesses(self) -> np.ndarray:
        return self._records(self._library.emulator_accesses, _ACCESS)

    def values(self) -> bytes:
        return self._records(self._library.emulator_values, np.dtype("u1")).tobytes()

    def arrays(self) -> np.ndarray:
        return self._records(self._library.emulator_arrays, _ARRAY)

    def fault_kind(self) -> str | None:
        kind: bytes | None = self._library.emulator_fault().contents.kind
        return kind.decode() if kind else None

    def unthrown_fault(self) -> str | None:
        message: bytes | None = self._library.emulator_fault().contents.unthrown
        return message.decode(errors="replace") if message else None

    def fault_places(self) -> tuple[Frames, Frames]:
        fault = self._library.emulator_fault().contents
        return _frames(fault.place), _frames(fault.other_place)

    def departures(self) -> list[Departure]:
        count = ctypes.c_int64()
        return [
            Departure(
                *(_frames(one.barrier), _frames(one.exit)),
                function_in(one.barrier.library, one.barrier.offset) == function_in(one.exit.library, one.exit.offset),
                *(one.launch, one.block, one.thread, one.lines_into_loop),
            )
            for one in self._library.emulator_departures(ctypes.byref(count))[: count.value]
        ]

    def take_interrupt(self) -> bool:
        return bool(self._library.emulator_take_interrupt())

    def take_printed(self) -> tuple[str, int]:
        """What printf wrote since the last time, and how many more calls of it were dropped."""
        dropped = ctypes.c_int64()
        return self._library.emulator_take_printed(ctypes.byref(dropped)).decode(errors="replace"), dropped.value

    @staticmethod
    def _records(getter: Any, dtype: np.dtype) -> np.ndarray:
        count = ctypes.c_int64()
        getter.restype = ctypes.c_void_p
        address = getter(ctypes.byref(count))
        return np.frombuffer(bytearray(ctypes.string_at(address, count.value * dtype.itemsize)), dtype)


def _argument(record: np.void) -> np.generic:
    size = min(int(record["bytes"]), _ARGUMENT["value"].itemsize)
    return np.frombuffer(record["value"].tobytes()[:size], f"{chr(record['kind'])}{size}")[0]


def function_at(instruction: int) -> str | None:
    """The mangled name of the function, not an inlined one, that holds an access's instruction."""
    return function_in(*_in_its_library(instruction))


@functools.lru_cache(maxsize=1024)
def frames_at(instruction: int) -> Frames:
    return frames_in(*_in_its_library(instruction))


def _in_its_library(instruction: int) -> tuple[bytes | None, int]:
    found: Any = (ctypes.c_void_p * 4)()  # a Dl_info, which starts with the library's path and its address
    if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(instruction), found):
        return None, 0
    return ctypes.string_at(found[0]), instruction - found[1] - 1


def function_in(library: bytes | None, offset: int) -> str | None:
    lines = _look_up(library, offset)
    return lines[-2] if len(lines) > 1 else None


def _frames(place: _Place) -> Frames:
    return frames_in(place.library, place.offset)


def frames_in(library: bytes | None, offset: int) -> Frames:
    places = [line.split(" (discriminator")[0].rpartition(":") for line in _look_up(library, offset)[1::2]]
    return tuple((file, int(line)) for file, _, line in places if line.isdigit())


@functools.lru_cache(maxsize=1024)
def _look_up(library: bytes | None, offset: int) -> list[str]:
    """A function's name and then a place in it, for each call that was inlined there."""
    if not library or not (addr2line := shutil.which("addr2line")):
        return []
    command: list[str | bytes] = [addr2line, "--functions", "--inlines", "--basenames", "-e", library, hex(offset)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout.splitlines()
