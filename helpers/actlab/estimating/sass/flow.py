"""What the branches of a loop depend on, which says whether the iterations that were seen stand for the rest."""

import enum
from collections.abc import Mapping, Sequence, Set

from .lanes import is_predicate, operand
from .listing import NEXT, Instruction, MachineKernel
from .memory import ATOMICS, LOADS

Uses = Mapping[int, tuple[Set[str], Set[str]]]  # by address: the registers that an instruction read, and wrote

_LINEAR = {"MOV", "R2UR", "IADD3", "VIADD", "LEA", "IMAD", "ISETP", "PLOP3"}
_CONSTANTS = {"PT", "UPT", "RZ", "URZ"}  # writing to one discards the result


class On(enum.Flag):
    NOTHING = 0
    COUNTER = enum.auto()
    BENT = enum.auto()  # and not linearly
    LOADED = enum.auto()  # what this iteration read
    CARRIED = enum.auto()  # what earlier iterations computed, or anything else that cannot be foreseen


def conditions_of(one: Instruction) -> list[str]:
    return [*filter(None, [one.guard]), *(filter(is_predicate, one.operands) if one.name == "BRA" else ())]


def successors(one: Instruction) -> list[int]:
    goes_on = one.name not in ("BRA", "EXIT", "RET") or bool(conditions_of(one)) or one.has("DIV")
    return [one.address + NEXT] * goes_on + ([int(one.operands[-1], 16)] if one.name == "BRA" else [])


def body_of(kernel: MachineKernel, start: int, end: int) -> set[int]:
    """The addresses from which the jump back is reached. Rare branches may lie beyond it."""
    before: dict[int, list[int]] = {}
    for one in (one for one in kernel.instructions.values() if one.address >= start):
        for address in successors(one):
            before.setdefault(address, []).append(one.address)
    body, new = {start}, [end]
    while new:
        if (address := new.pop()) not in body:
            body.add(address)
            new += before.get(address, [])
    return body


def leaves(one: Instruction, body: Set[int]) -> bool:
    return one.address in body and (one.name == "EXIT" or not body >= set(successors(one)))


def dependencies(ran: Sequence[Instruction], not_run: Set[str], uses: Uses, counters: Set[str]) -> dict[int, On]:
    """Of each condition in one iteration. `not_run` is what the rest of the loop would have written.

    `counters` are the registers that seem to move in even steps.
    """
    written = {name for one in ran for name in uses.get(one.address, ((), ()))[1]} - _CONSTANTS
    stored = {one.name[-1] for one in ran if one.name in ("STS", "STL", "ATOMS")}
    known = dict.fromkeys((not_run | written) - _CONSTANTS, On.CARRIED) | dict.fromkeys(written & counters, On.COUNTER)

    def of(names: Set[str] | Sequence[str]) -> On:
        return On(sum({flag.value for name in names for flag in known.get(name, On.NOTHING)}))

    found: dict[int, On] = {}
    for one in ran:
        guard = of([operand(text).name for text in conditions_of(one)])
        found[one.address] = found.get(one.address, On.NOTHING) | guard
        reads, writes = uses.get(one.address, (set(), set()))
        on = of(reads) | guard
        if one.name in ATOMICS or (one.name in LOADS and (on or one.name[-1] in stored)):
            on = On.LOADED | on & On.CARRIED
        elif On.COUNTER in on and (one.name not in _LINEAR or guard or _squares(one, known)):
            on |= On.CARRIED if any(map(is_predicate, writes)) and one.name not in _LINEAR else On.BENT
        # Another instruction under the opposite guard often completes the value, so what it held is not added.
        known |= {name: on | (known[name] & On.LOADED if one.guard else On.NOTHING) for name in writes - _CONSTANTS}
    steady = {name for name in written & counters if known[name] in On.COUNTER | On.BENT}
    return found if steady == written & counters else dependencies(ran, not_run, uses, steady)


def _squares(one: Instruction, known: Mapping[str, On]) -> bool:
    factors = [text for text in one.operands[1:] if not is_predicate(text)][:2]
    return one.name == "IMAD" and all(known.get(operand(text).name) for text in factors)
