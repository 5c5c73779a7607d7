"""Runs some blocks of a launch together, each instruction once for all the lanes that have come to it."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray as Array
from numpy import uint32

from ...emulator.placeholders import Placeholder
from ...emulator.runtime import Launch
from . import cooperation, floating, flow, integer, loops
from .lanes import Lanes, is_predicate, operand
from .listing import BANK_WORDS, NEXT, VARIABLES, Instruction, MachineKernel, UnknownInstruction
from .memory import ATOMICS, LOADS, LOCAL_BYTES, STORES, Access, Memory

MOST_STEPS = 25_000
CAPABILITIES = (75, 80, 86, 89, 90)  # whose instructions it is held to

_STACK_TOP = 0x28  # in constant bank 0, which starts with the block's and the grid's sizes
_OPERATIONS = integer.OPERATIONS | floating.OPERATIONS | cooperation.OPERATIONS
_JUMPS = {"BRA", "BRX", "BRXU", "CALL", "RET", "EXIT", "BPT"}
_WITHOUT_RESULT = {"WARPSYNC", "BAR", "NOP", "BREAK", "BMOV", "YIELD", "DEPBAR", "MEMBAR", "ERRBAR", "CGAERRBAR"}
_WITHOUT_RESULT |= {"CCTL", "BLKPF", "FENCE", "ENDCOLLECTIVE", "LEPC", "LDGDEPBAR"}


class TooLong(Exception):
    """Its argument is the last jump back, if there was one."""


@dataclass
class Step:
    instruction: Instruction
    counts: Array  # how often each warp issued it: more than once where iterations of a loop were jumped over
    access: Access | None = None
    lanes: Array | float = 32  # of each warp, that did its work


class Run:
    def __init__(
        self, kernel: MachineKernel, launch: Launch, parameters: bytes, blocks: Array, tensors: Sequence[Placeholder]
    ) -> None:
        self._kernel, self._launch = kernel, launch
        threads = math.prod(launch.block)
        lanes_of_block = -(-threads // 32) * 32
        block_of_lane, self._thread = np.divmod(np.arange(len(blocks) * lanes_of_block), lanes_of_block)
        self._block, self._lanes_of_block = blocks[block_of_lane], lanes_of_block
        sizes = struct.pack("6I", *launch.block, *launch.grid).ljust(_STACK_TOP, b"\0") + struct.pack("I", LOCAL_BYTES)
        banks = (
            kernel.constants | {0: sizes.ljust(0x210 if kernel.capability == 90 else 0x160, b"\0") + parameters}
        ).items()
        constants = {bank: np.frombuffer(data.ljust(4 * BANK_WORDS, b"\0"), np.uint8) for bank, data in banks}
        values = np.frombuffer(kernel.variables + bytes(16 - len(kernel.variables) % 16), np.uint8)
        variables = Placeholder(VARIABLES, len(values), values, False)
        self.lanes = Lanes(len(block_of_lane), constants)
        self._memory = Memory([*tensors, variables], constants, block_of_lane)
        self._waiting = {0: self._thread < threads}  # the lanes at each address
        self._loops: dict[int, loops.Loop] = {}  # by the address of the jump back
        self._distances: dict[int, list[Array]] = {}  # behind each jump
        self._uses: dict[int, tuple[set[str], set[str]]] = {}
        self._ran: list[Instruction] = []
        self._parted: dict[int, Array] = {}  # the lanes that are to meet again at each address
        self._arrivals: dict[int, Any] = {}  # there: each part of a warp issues that instruction for itself
        self._block_votes = np.zeros(1, uint32)
        self.steps: list[Step] = []
        self.jumps: list[loops.Jump] = []

    def finish(self, most_accesses: float = math.inf) -> list[Step]:
        accesses, last_group, in_warps, counts = 0, None, np.zeros(0), np.zeros(0)
        with np.errstate(all="ignore"):
            while self._waiting and accesses < most_accesses:
                if len(self.steps) == MOST_STEPS:
                    raise TooLong(self._kernel.instructions.get(max(self._loops, default=-1)))
                one = min(map(self._at, self._waiting), key=self._order)
                group = self._waiting.pop(one.address)
                if group is not last_group:
                    last_group, in_warps, is_everyone = group, group.reshape(-1, 32).sum(1), bool(group.all())
                    counts = np.sign(in_warps, dtype=float)
                self.lanes.read, self.lanes.written = set(), set()
                active = group & self.lanes.flag(one.guard) if one.guard else group
                working = active.reshape(-1, 32).sum(1) if one.guard and one.name not in _JUMPS else in_warps
                self.steps.append(step := Step(one, counts, None, working))
                self._ran.append(one)
                self.lanes.active = None if is_everyone and not one.guard else active
                try:
                    self._execute(step, group, active)
                except (KeyError, IndexError, ValueError, StopIteration, TypeError):  # a form not seen before
                    raise UnknownInstruction(".".join([one.name, *one.modifiers])) from None
                if not one.guard or working.any():
                    self._uses[one.address] = self.lanes.read, self.lanes.written
                accesses += bool(step.access and step.access.space == "global")
        return self.steps

    def _at(self, address: int) -> Instruction:
        if address not in self._kernel.instructions:
            raise UnknownInstruction("a call through a pointer")
        return self._kernel.instructions[address]

    def _order(self, one: Instruction) -> tuple[int, int]:
        """Lanes that are behind catch up first. All wait at the end of a loop too, to stay in one iteration."""
        if one.name == "BSYNC":
            others = (lanes for address, lanes in self._waiting.items() if address != one.address)
            is_awaiting = any((lanes & self._parted.get(one.address, False)).any() for lanes in others)
            return int(is_awaiting), one.address
        return 2 if one.name == "BAR" else int(one.jumps_back or one.name == "WARPSYNC"), one.address

    def _go(self, address: int, lanes: Array) -> None:
        if address in self._parted:
            self._arrivals[address] = self._arrivals.get(address, 0) + lanes.reshape(-1, 32).any(1)
        self._waiting[address] = self._waiting[address] | lanes if address in self._waiting else lanes

    def _execute(self, step: Step, group: Array, active: Array) -> None:
        one = step.instruction
        if one.name in _JUMPS:
            return self._jump(one, group, active)
        self._go(one.address + NEXT, group)
        if one.guard and not active.any():
            pass
        elif one.name in _OPERATIONS:
            _OPERATIONS[one.name](self.lanes, one)
        elif one.name in LOADS or one.name in STORES:
            step.access = self._memory.run(self.lanes, one)
        elif one.name in ATOMICS:
            step.access = self._memory.run_atomic(self.lanes, one)
        elif one.name == "LDGSTS":
            step.access = self._memory.copy_to_shared(self.lanes, one)
        elif one.name in ("S2R", "S2UR", "CS2R"):
            value = self._special_register(one.operands[1])
            self.lanes.put(
                one.operands[0], value.astype(np.uint64 if one.name == "CS2R" and not one.has("32") else uint32)
            )
        elif one.name == "BAR" and one.has("RED"):
            votes = (self.lanes.flag(one.operands[-1]) & active).reshape(-1, self._lanes_of_block).sum(1)
            needed = active.reshape(-1, self._lanes_of_block).sum(1) if one.has("AND") else 1
            self._block_votes = (
                (votes if one.has("POPC") else votes >= needed).astype(uint32).repeat(self._lanes_of_block)
            )
        elif one.name == "BSSY":
            meeting = int(one.operands[-1], 16) - NEXT
            self._parted[meeting] = self._parted.get(meeting, False) | active
        elif one.name == "BSYNC":
            self._parted[one.address] = self._parted.get(one.address, False) & ~active
            parts = np.maximum(self._arrivals.pop(one.address, 1), 1)
            step.counts, step.lanes = step.counts * parts, step.lanes / parts
        elif one.name == "B2R":
            for name in one.operands:
                self.lanes.put(name, self._block_votes != 0 if is_predicate(name) else self._block_votes)
        elif one.name not in _WITHOUT_RESULT:
            raise UnknownInstruction(one.name)
        return None

    def _special_register(self, name: str) -> Array:
        kind, _, axis = name.removeprefix("SR_").partition(".")
        if kind in ("TID", "CTAID"):
            number, sizes = (self._thread, self._launch.block) if kind == "TID" else (self._block, self._launch.grid)
            return number // math.prod(sizes[: "XYZ".index(axis)]) % sizes["XYZ".index(axis)]
        lane = self._thread % 32
        return {"LANEID": lane, "LTMASK": (1 << lane) - 1}.get(kind, np.zeros(1))

    def _jump(self, one: Instruction, group: Array, active: Array) -> None:
        if one.has("DIV"):  # taken by a warp whose lanes are apart, and here they have met
            return self._go(one.address + NEXT, group)
        conditions = flow.conditions_of(one)
        for condition in filter(is_predicate, one.operands):
            active = active & self.lanes.flag(condition)
        if conditions and (staying := group & ~active).any():
            self._go(one.address + NEXT, staying)
        if one.name in ("BRA", "EXIT"):
            distances = [each for text in conditions for each in self.lanes.distances.get(operand(text).name, [])]
            self._distances[one.address] = distances
        if not active.any() or one.name in ("EXIT", "BPT"):
            self._loops.pop(one.address, None)
        elif one.has("ABS"):
            raise UnknownInstruction("CALL.ABS")
        elif one.name in ("BRA", "CALL"):
            self._go(int(one.operands[-1], 16), active)
            if one.jumps_back:
                self._end_iteration(int(one.operands[-1], 16), one.address, active)
        else:
            register, offset = one.operands[-2:]
            base = int(offset, 16) + (0 if one.name == "RET" else one.address + NEXT)
            targets = self.lanes.each(self.lanes.bits(register))
            for each in np.unique(targets[active]):
                self._go(base + int(each), active & (targets == each))
        return None

    def _end_iteration(self, start: int, end: int, going_on: Array) -> None:
        for inner in [address for address in self._loops if start <= address < end]:
            del self._loops[inner]
        loop, lanes = self._loops.setdefault(end, loops.Loop(self._kernel, start, end)), self.lanes
        now = loops.Iteration(
            len(self.steps), going_on, dict(lanes.values), dict(lanes.low_words), dict(self._distances)
        )
        if jump := loop.end_iteration(now, lanes, self._ran, self._uses):
            self.jumps.append(jump)
            for step in self.steps[jump.steps]:
                step.counts = step.counts * (1 + jump.counted)
