"""What loads read. Stores to global memory are only noted, so no tensor changes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import int64, uint8, uint32
from numpy import ndarray as Array

from ...emulator.placeholders import Placeholder
from .lanes import Lanes, following, is_predicate
from .listing import Instruction

LOADS, STORES = {"LDG", "LD", "LDS", "LDL", "LDC"}, {"STG", "ST", "STS", "STL"}
ATOMICS = {"ATOM", "ATOMG", "ATOMS", "RED", "REDG"}
LOCAL_BYTES = 1 << 14  # of a thread; beyond these two sizes, addresses wrap round
_SHARED_BYTES = 1 << 16
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "F64": 8, "S64": 8, "128": 16}
_UPDATES: dict[str, np.ufunc] = {"ADD": np.add, "INC": np.add, "DEC": np.subtract, "MIN": np.minimum, "MAX": np.maximum}
_UPDATES |= {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}


@dataclass(frozen=True)
class Access:
    """One instruction's, by all the lanes that made it."""

    space: str  # global or shared
    is_write: bool
    size: int
    lanes: Array
    addresses: Array
    is_atomic: bool = False


class NeedsAllThreads(Exception):
    """An atomic's result is used, which a sample of blocks cannot give."""


class Memory:
    def __init__(self, tensors: Sequence[Placeholder], constants: dict[int, Array], block_of_lane: Array) -> None:
        self._tensors, self._block_of_lane = tensors, block_of_lane
        self._constants = constants
        self._on_chip: dict[str, Array] = {}

    def run(self, lanes: Lanes, one: Instruction) -> Access | None:
        is_write = one.name in STORES
        place, register = one.operands[:2] if is_write else one.operands[1::-1]
        size, addresses = _size(one), _addresses(lanes, place)
        if one.name == "LDC":
            bank = self._constants.get(int(place[2:].partition("]")[0], 16), np.zeros(16, uint8))
            _load(lanes, one, register, _gathered(bank, addresses, size))
            return None
        addresses, which = lanes.each(addresses), _which(lanes)
        if one.name[-1] in "SL":
            self._use_on_chip(lanes, one, register, addresses, which, size)
        elif not is_write:
            _load(lanes, one, register, self._from_tensors(addresses, size))
        space = "shared" if one.name[-1] == "S" else "global"
        return None if one.name[-1] == "L" else Access(space, is_write, size, which, addresses[which])

    def copy_to_shared(self, lanes: Lanes, one: Instruction) -> Access:
        to, source = (lanes.each(_addresses(lanes, place)) for place in one.operands[:2])
        size, which = _size(one), _which(lanes)
        memory, offsets = self._places(lanes, "S", to)
        memory.reshape(-1, size)[offsets[which] // size] = self._from_tensors(source[which], size)
        return Access("global", False, size, which, source[which])

    def run_atomic(self, lanes: Lanes, one: Instruction) -> Access:
        """In global memory it changes no value, as a store does not."""
        assert one.place
        size, which, addresses = _size(one), _which(lanes), lanes.each(_addresses(lanes, one.place))
        results = [name for name in one.operands[: one.operands.index(one.place)] if name not in ("RZ", "PT")]
        if results and (one.name != "ATOMS" or one.has("CAS", "EXCH")):
            raise NeedsAllThreads
        if one.name != "ATOMS":
            return Access("global", True, size, which, addresses[which], True)
        memory, offsets = self._places(lanes, "S", addresses)
        given = stored(lanes, "RZ" if one.has("POPC") else one.operands[-1], size)
        if one.has("SPIN"):  # one lane of a warp succeeds for each bank, and the others try again
            winners = which[np.unique(which // 32 * 32 + addresses[which] // 4 % 32, return_index=True)[1]]
            has_won = np.isin(np.arange(lanes.count), winners)
            memory.reshape(-1, size)[offsets[winners] // size] = given[winners]
            lanes.put(results[0], has_won if is_predicate(results[0]) else has_won.astype(uint32))
        else:
            if results:
                _load(lanes, one, results[0], _gathered(memory, offsets, size))
            kind = f"{'i' if one.has('S32', 'S64') else 'u'}{size}"
            values = 1 if one.has("INC", "DEC") else np.ascontiguousarray(given[which]).view(kind)[:, 0]
            update = next(_UPDATES[name] for name in one.modifiers if name in _UPDATES)
            update.at(memory.view(kind), offsets[which] // size, values)
        return Access("shared", True, size, which, addresses[which], True)

    def _places(self, lanes: Lanes, space: str, addresses: Array) -> tuple[Array, Array]:
        """Shared or local memory, and where each lane's address is in it."""
        owners, length = (self._block_of_lane, _SHARED_BYTES) if space == "S" else (np.arange(lanes.count), LOCAL_BYTES)
        if space not in self._on_chip:
            self._on_chip[space] = np.zeros((int(owners[-1]) + 1) * length, uint8)
        return self._on_chip[space], owners * length + addresses % length

    def _from_tensors(self, addresses: Array, size: int) -> Array:
        data = np.zeros((len(addresses), size), uint8)
        for tensor, inside in tensors_at(addresses, self._tensors):
            data[inside] = _gathered(tensor.values, addresses[inside] - tensor.start, size)
        return data

    def _use_on_chip(
        self, lanes: Lanes, one: Instruction, register: str, addresses: Array, which: Array, size: int
    ) -> None:
        memory, offsets = self._places(lanes, one.name[-1], addresses)
        if one.name in LOADS:
            return _load(lanes, one, register, _gathered(memory, offsets, size))
        memory.reshape(-1, size)[offsets[which] // size] = stored(lanes, register, size)[which]
        return None


def tensors_at(addresses: Array, tensors: Sequence[Placeholder]) -> Iterator[tuple[Placeholder, Array | slice]]:
    """Each tensor that holds some of these addresses, and which they are."""
    low, high = (int(addresses.min()), int(addresses.max())) if len(addresses) else (0, -1)
    for tensor in tensors:
        start, end = tensor.start, tensor.start + tensor.size
        if start <= low <= high < end:
            yield tensor, slice(None)
        elif low < end and high >= start and (inside := (addresses >= start) & (addresses < end)).any():
            yield tensor, inside


def stored(lanes: Lanes, register: str, size: int) -> Array:
    """The bytes that each lane stores."""
    words = [lanes.each(lanes.bits(following(register, place))) for place in range(max(1, size // 4))]
    return np.stack(words, 1).view(uint8)[:, :size]


def _size(one: Instruction) -> int:
    return next((_SIZES[name] for name in one.modifiers if name in _SIZES), 4)


def _which(lanes: Lanes) -> Array:
    return np.arange(lanes.count) if lanes.active is None else np.flatnonzero(lanes.active)


def _addresses(lanes: Lanes, place: str) -> Array:
    total = np.zeros(1, int64)
    for term in re.findall(r"[^+]+", place[place.rindex("[") + 1 : -1]):
        name, _, form = term.partition(".")
        if "0x" in term:
            total = total + int(term, 16)
        elif form == "64" or (name.startswith("UR") and (".U32" in place or ".64" in place)):
            total = total + lanes.pair(name).view(int64)
        else:
            total = total + lanes.bits(name).astype(int64) * (int(form[1:]) if form.startswith("X") else 1)
    return total


def _gathered(memory: Array, offsets: Array, size: int) -> Array:
    if len(memory) % size:
        return memory[(offsets[:, None] + np.arange(size)) % len(memory)]
    return memory.view(f"V{size}")[offsets % len(memory) // size].view(uint8).reshape(-1, size)


def _load(lanes: Lanes, one: Instruction, register: str, data: Array) -> None:
    size = data.shape[1]
    words = data.view(f"{'i' if one.has('S8', 'S16') else 'u'}{min(size, 4)}").astype(uint32)
    for place in range(words.shape[1]):
        lanes.put(following(register, place), np.ascontiguousarray(words[:, place]))
