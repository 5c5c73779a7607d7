"""Python's end of the runtime library: settings in, launches, accesses and faults out."""

import ctypes
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_LAUNCH = np.dtype(
    [("kernel", "S128"), ("grid", "i8", 3), ("block", "i8", 3), ("on_current_stream", "i8"), ("steps", "i8")]
)
_ACCESS_FIELDS = ("launch", "block", "thread", "region", "offset", "bytes", "is_write", "instruction")
_ACCESS = np.dtype([(field, "i8") for field in _ACCESS_FIELDS])


class _Fault(ctypes.Structure):
    _fields_ = [("kind", ctypes.c_char_p), ("library", ctypes.c_char_p), ("offset", ctypes.c_int64)]


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    on_current_stream: bool
    steps: int  # threads, accesses and waits: a measure of work that is the same on every machine


class Runtime:
    def __init__(self, library: Path) -> None:
        # Global, because kernel libraries leave the runtime's symbols undefined.
        self._library = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        self._library.emulator_fault.restype = ctypes.POINTER(_Fault)
        self._library.emulator_add_tensor.argtypes = [*[ctypes.c_size_t] * 4, ctypes.c_char_p]

    def configure(self, checked: bool, reverse: bool = False, edge_blocks: int = 0, access_limit: int = 0) -> None:
        """Also forgets the tensors, launches, accesses and fault of the last call."""
        self._library.emulator_configure((ctypes.c_int64 * 4)(checked, reverse, edge_blocks, access_limit))
        self._library.emulator_forget_tensors()

    def add_tensor(self, name: str, start: int, size: int, item_size: int, margin: int) -> None:
        self._library.emulator_add_tensor(start, size, item_size, margin, name.encode())

    def launches(self) -> list[Launch]:
        return [
            Launch(
                kernel.decode(errors="replace"), tuple(map(int, grid)), tuple(map(int, block)), bool(stream), int(steps)
            )
            for kernel, grid, block, stream, steps in self._records(self._library.emulator_launches, _LAUNCH)
        ]

    def accesses(self) -> np.ndarray:
        return self._records(self._library.emulator_accesses, _ACCESS)

    def fault_kind(self) -> str | None:
        kind: bytes | None = self._library.emulator_fault().contents.kind
        return kind.decode() if kind else None

    def fault_places(self) -> list[tuple[str, int]]:
        """File and line of the faulty access, innermost call first; empty without addr2line."""
        fault = self._library.emulator_fault().contents
        if not fault.library or not (addr2line := shutil.which("addr2line")):
            return []
        command = [addr2line, "--inlines", "--basenames", "-e", fault.library, hex(fault.offset)]
        lines = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout.splitlines()
        places = [line.split(" (discriminator")[0].rpartition(":") for line in lines]
        return [(file, int(line)) for file, _, line in places if line.isdigit()]

    @staticmethod
    def _records(getter: Any, dtype: np.dtype) -> np.ndarray:
        count = ctypes.c_int64()
        getter.restype = ctypes.c_void_p
        address = getter(ctypes.byref(count))
        return np.frombuffer(ctypes.string_at(address, count.value * dtype.itemsize), dtype).copy()
