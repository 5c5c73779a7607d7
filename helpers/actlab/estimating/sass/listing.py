"""Reads nvdisasm's listing."""

import functools
import re
from dataclasses import dataclass

from ...emulator.runtime import Frames

_INSTRUCTION = re.compile(
    r"^(?P<before>(?:\t//## .*\n|\S+:\n)*) +"
    r"/\*(?P<address>[0-9a-f]{4,})\*/\s+(?:@(?P<guard>\S+) )?(?P<name>[A-Z]\S*?)(?: (?P<operands>[^;]*))?;"
    r"\s+/\* 0x(?P<low>\w+) \*/\s+/\* 0x(?P<high>\w+) \*/",
    re.MULTILINE,
)
_REAL = r"[-+]?(?:\d[\d.]*(?:e[-+]\d+)?|INF|[QS]NAN)"
_COPIES, _NO_BARRIER = 6, 7  # the hardware has six barriers; one more stands for copies to shared memory
BARRIERS = 7
NEXT = 16  # bytes from one instruction to the next
BANK_WORDS = 1 << 14  # of a bank of constants
VARIABLES = 1 << 60  # the address that the __device__ variables are given, far from any tensor


class UnknownInstruction(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Instruction:
    address: int
    guard: str | None  # the predicate that a lane needs
    name: str  # without the U of the uniform unit, which works once for a whole warp
    is_uniform: bool
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]  # a label is its address, a real number is # and its bits, a constant is C and its word
    # The compiler's own schedule: cycles until the next may issue, and the barriers of results that take longer.
    stall: int
    sets: int | None
    waits_for: tuple[int, ...]
    frames: Frames = ()

    @property
    def jumps_back(self) -> bool:
        return self.name == "BRA" and int(self.operands[-1], 16) <= self.address

    @property
    def place(self) -> str | None:
        """The operand that names memory."""
        return next((one for one in self.operands if one.endswith("]")), None)

    def has(self, *modifiers: str) -> bool:
        return not set(self.modifiers).isdisjoint(modifiers)


@dataclass(frozen=True, eq=False)
class MachineKernel:
    capability: int  # that it was compiled for, such as 90
    instructions: dict[int, Instruction]  # by address
    registers: int
    shared_bytes: int  # that it declares
    parameters: tuple[tuple[int, int], ...]  # the offset and size of each
    constants: dict[int, bytes]  # by bank; the launch fills bank 0
    variables: bytes  # those that have a first value, such as the library's tables


@functools.lru_cache(maxsize=16)
def _sections(listing: str) -> dict[str, str]:
    parts = re.split(r"^\t\.section\t([^,\s]+)", listing, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def kernel_names(listing: str) -> list[str]:
    return [
        name.removeprefix(".text.")
        for name, text in _sections(listing).items()
        if "STO_CUDA_ENTRY" in text[:2000] and name.startswith(".text.")
    ]


@functools.lru_cache(maxsize=64)
def read_kernel(listing: str, name: str, capability: int) -> MachineKernel:
    sections = _sections(listing)
    code = sections[f".text.{name}"]
    labels = {
        label: int(found[2], 16)
        for found in re.finditer(r"^((?:\S+:\n)+)(?:\t//## .*\n)*\s+/\*([0-9a-f]{4,})\*/", code, re.MULTILINE)
        for label in found[1].replace(":\n", " ").split()
    }
    instructions: list[Instruction] = []
    for found in _INSTRUCTION.finditer(code):
        frames = tuple(
            (file, int(line)) for file, line in re.findall(r'//## File "(.*?)", line (\d+)', found["before"])
        )
        goes_on = instructions and "$" not in found["before"]  # a label with that starts a subroutine
        frames = frames or (instructions[-1].frames if goes_on else ())
        instructions.append(_instruction(found, labels, capability, frames))
    registers = re.search(rf"EIATTR_REGCOUNT[^@]*@\({re.escape(name)}\)\s+\S+\s+\.word\s+(\w+)", sections[".nv.info"])
    shared = re.findall(r"\.zero\s+(\d+)", sections.get(f".nv.shared.{name}", ""))
    described = re.findall(r"EIATTR_KPARAM_INFO\n.*?\.word.*?\n(.*?)\n\n", sections[f".nv.info.{name}"], re.DOTALL)
    parameters = sorted(_parameter(_data(one)) for one in described)
    constants = {bank: _data(sections.get(f".nv.constant{bank}{own}", "")) for bank, own in ((2, f".{name}"), (3, ""))}
    variables = sections.get(".nv.global.init", "")
    places = {
        found[1]: VARIABLES + len(_data(variables[: found.start()]))
        for found in re.finditer(r"^(\S+):", variables, re.M)
    }
    addresses = (places.get(symbol, 0) for symbol in re.findall(r"\.dword\s+(\S+)", sections.get(".nv.constant4", "")))
    constants[4] = b"".join(address.to_bytes(8, "little") for address in addresses)
    return MachineKernel(
        capability,
        {one.address: one for one in instructions},
        int(registers[1], 16) if registers else 0,
        sum(map(int, shared)),
        tuple((offset, size) for _, offset, size in parameters),
        constants,
        _data(variables),
    )


def _instruction(found: re.Match[str], labels: dict[str, int], capability: int, frames: Frames) -> Instruction:
    name, *modifiers = found["name"].split(".")
    text = re.sub(r"\(\*.*|\.reuse|desc\[\w+\]", "", found["operands"] or "")
    text = re.sub(r"`\((.*?)\)", lambda label: hex(labels.get(label[1], 0)), text)
    if "LDC" not in name:  # up to sm_89, any instruction can read a constant
        text = re.sub(
            r"c\[(0x\w+)\] ?\[(0x\w+)\]", lambda at: f"C{int(at[1], 16) * BANK_WORDS + int(at[2], 16) // 4}", text
        )
    if capability < 80 and "E" in modifiers:  # there a 64-bit address is not marked
        text = re.sub(r"(?<=\[)(U?R\d+)(?=[]+])", r"\1.64", text)
    # The printed form loses a NaN's bits, and gives a pair of halves as two numbers.
    text = re.sub(rf"(?<=, ){_REAL}\s*(?:, {_REAL}\s*)?(?=,|$)", f"#0x{found['low'][:8]}", text)
    schedule = int(found["high"], 16) >> 41
    sets, waits = schedule >> 5 & 7, schedule >> 11 & 63
    sets, waits = _COPIES if name == "LDGSTS" else sets, waits | (name == "DEPBAR") << _COPIES
    return Instruction(
        int(found["address"], 16),
        found["guard"],
        name.removeprefix("U"),
        name.startswith("U"),
        tuple(modifiers),
        tuple(text.replace(",", " ").split()),
        stall=max(1, schedule & 15),
        sets=None if sets == _NO_BARRIER else sets,
        waits_for=tuple(barrier for barrier in range(BARRIERS) if waits >> barrier & 1),
        frames=frames,
    )


def _parameter(data: bytes) -> tuple[int, int, int]:
    """Its place, offset and size."""
    place, offset, rest = (int.from_bytes(part, "little") for part in (data[:2], data[2:4], data[4:8]))
    return place, offset, rest >> 18


def _data(text: str) -> bytes:
    sizes, data = {"byte": 1, "short": 2, "word": 4, "dword": 8}, b""
    for kind, values in re.findall(r"\.(byte|short|word|dword|zero|align)\s+(.*)", text):
        if kind in ("zero", "align"):
            data += bytes(int(values) if kind == "zero" else -len(data) % int(values))
            continue
        numbers = [int(one, 16) if one.startswith("0x") else 0 for one in values.split(", ")]
        data += b"".join(number.to_bytes(sizes[kind], "little") for number in numbers)
    return data
