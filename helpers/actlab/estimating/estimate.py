"""An estimate of a whole call: its launches and PyTorch's operators, one after another."""

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..common.errors import Declined
from ..common.text import in_digits, printable
from ..compiler.source import digest
from ..emulator.placeholders import Placeholder
from ..tasks import name_of
from . import advice, model
from .calls import Calls, KernelLaunch, TorchOperator, call_on_placeholders
from .cards import Card, Sizes
from .library import Attention, Product
from .lines import COUNTS, Line, by_line, listed
from .memory_time import of_dense_bytes
from .reuse import FIRST
from .savings import percent
from .work import Work, compiled_for, work_of

PRODUCTS, ATTENTION = "products", "attention"
_GROUPS = {Product: PRODUCTS, Attention: ATTENTION}


@dataclass(frozen=True)
class Part:
    """One launch."""

    name: str
    ms: float
    terms: dict[str, float]  # in ms: what each would take if nothing else held it back
    operator: str  # under which a table of operators counts it
    is_pytorchs: bool = False
    registers: int | None = None  # of a thread
    occupancy: float | None = None  # the share of the card's places for warps that it fills
    instructions: float | None = None  # of a warp, on average
    blocks_run: int | None = None  # if those were not all

    @property
    def limit(self) -> str:
        return model.limit_of(self.terms)

    def __str__(self) -> str:
        facts = [f"{self.registers} registers a thread"] * (self.registers is not None)
        facts += [] if self.occupancy is None else [f"occupancy {percent(self.occupancy)}"]
        facts += [] if self.instructions is None else [f"{self.instructions:,.0f} instructions a warp"]
        facts += [f"counted in {self.blocks_run} of its blocks"] * bool(self.blocks_run)
        return f"{self.name}: {', '.join(facts) or 'from its bytes alone'}"


@dataclass(frozen=True, repr=False)
class Estimate:
    name: str
    card: str
    parts: tuple[Part, ...]
    copy_ms: float  # of the bytes that it must move
    notes: tuple[str, ...]
    recorded_ms: float | None  # where this very call was measured on the card
    fingerprint: str
    covered: float  # the share of its tensors that its kernels touch
    _works: tuple[Work, ...]
    _advise: Callable[[], str]
    is_a_model: bool = False  # it is then shown by operator, and not by line

    @property
    def is_partial(self) -> bool:
        return bool(self.covered < 0.6)  # a sample of blocks can be some way off

    @property
    def ms(self) -> float:
        return sum(one.ms for one in self.parts)

    @property
    def operators(self) -> dict[str, float]:
        """The ms of each, the longest first. All matrix products count as one, and so does attention."""
        times: dict[str, float] = collections.defaultdict(float)
        for one in self.parts:
            times[one.operator] += one.ms
        return dict(sorted(times.items(), key=lambda pair: -pair[1]))

    @property
    def rows(self) -> list[tuple[str, int, float]]:
        """Operator, launches and ms. Those with under a hundredth of the time each are taken together."""
        launches, total = collections.Counter(one.operator for one in self.parts), self.ms
        large = [(name, launches[name], ms) for name, ms in self.operators.items() if ms >= total / 100]
        small = self.operators.keys() - {name for name, _, _ in large}
        label = min(small) if len(small) == 1 else f"{len(small)} others"
        rest = label, sum(map(launches.__getitem__, small)), total - sum(ms for _, _, ms in large)
        return large + [rest] * bool(small)

    @property
    def terms(self) -> dict[str, float]:
        """A term that is left out of any launch is missing."""
        known = [name for name in model.TERMS if all(name in one.terms for one in self.parts)]
        return {name: sum(one.terms[name] for one in self.parts) for name in known}

    @property
    def shown_terms(self) -> dict[str, float | None]:
        terms = self.terms
        return {name: terms.get(name) for name in model.TERMS if name != model.ATOMICS or terms[name]}

    @property
    def limit(self) -> str:
        """That under which most of the time is spent."""
        return max(model.TERMS, key=lambda name: sum(one.ms for one in self.parts if one.limit == name))

    @property
    def _longest(self) -> Part:
        return max((one for one in self.parts if one.limit == self.limit), key=lambda one: one.ms)

    @property
    def registers(self) -> int | None:
        return self._longest.registers

    @property
    def occupancy(self) -> float | None:
        return self._longest.occupancy

    @property
    def advice(self) -> str:
        """Worked out on first use, for which the function is called again."""
        return f"{self.shortfall}\n" * self.is_partial + self._advise()

    @property
    def shortfall(self) -> str:
        return f"It touches {percent(self.covered)} of its tensors, and the time is for that part alone."

    @functools.cached_property
    def lines(self) -> tuple[Line, ...]:
        """Of the source, where it has machine code."""
        counts = [(one, np.stack([one.counts[name] for name in COUNTS], 1)) for one in self._works]
        return listed([(one.seen.project, by_line(one.lines, rows)) for one, rows in counts])

    @property
    def details(self) -> list[str]:
        times = collections.defaultdict(list)
        for one in self.parts:
            times[str(one)].append(one.ms)
        texts = [
            text + f"; {len(each)} times" * (len(each) > 1) + f"; {in_digits(sum(each))} ms" * (len(self.parts) > 1)
            for text, each in times.items()
        ]
        return [*texts, *self.notes]

    def __repr__(self) -> str:
        if self.is_a_model:
            table = [
                f"{in_digits(ms):>9} ms {ms / self.ms:4.0%}  {name}, {count:,} launch{'es' * (count > 1)}"
                for name, count, ms in self.rows
            ]
            title = f"{self.name}: an estimated {in_digits(self.ms)} ms on the {self.card}."
            return printable("\n".join([title, *table, self.advice, *self.notes]))
        texts = [
            f"{self.name}: an estimated {in_digits(self.ms)} ms on the {self.card}, "
            f"against a copy's {in_digits(self.copy_ms)}.",
            *([f"Measured on that card, and recorded: {in_digits(self.recorded_ms)} ms."] if self.recorded_ms else []),
            f"Limit: {self.limit}.",
            self.advice,
        ]
        return printable("\n".join([*texts, *self.details]))


def estimate_call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], card: Card) -> Estimate:
    if not callable(function):
        raise TypeError(f"expected a function and then its arguments, got {type(function).__name__}")
    name = name_of(function, "")
    name = "" if name.startswith("_") else name  # such as that of a kernel's launcher
    call = functools.partial(call_on_placeholders, function, tuple(args), kwargs, card.sizes.multiprocessors)
    try:
        calls = call()
        counted = count(calls, card.sizes)
    except Declined as reason:
        raise Declined(f"{name or 'The function'} gets no estimate: {reason}") from None
    parts = parts_of(counted, card)
    copy = copy_ms(*_bytes_that_must_move(calls, counted), card)
    fingerprint = _fingerprint(calls)
    name = name or (counted[0].name if len(counted) == 1 else "the function")
    recorded = card.recorded_ms.get(fingerprint)
    works, times = tuple(one for one in counted if isinstance(one, Work)), [one.ms for one in parts]
    apart = sum(one.terms[model.MEMORY] + one.terms[model.LAUNCH] for one in parts)
    advise = functools.cache(functools.partial(advice.for_call, counted, times, apart, copy, card, call))
    notes = _notes(works, card.sizes) + _notes_on_products(counted, card)
    if calls.is_a_model:
        in_library = sum(one.ms for one in parts if one.operator in _GROUPS.values())
        ceiling = functools.partial(advice.for_model, in_library, sum(times))
        return Estimate(name, card.name, parts, copy, notes, recorded, fingerprint, 1, works, ceiling, is_a_model=True)
    return Estimate(name, card.name, parts, copy, notes, recorded, fingerprint, _covered(works), works, advise)


def count(calls: Calls, sizes: Sizes) -> list[Work | TorchOperator]:
    if not calls.parts:
        raise Declined("it launches no kernel")
    known: dict[object, Work] = {}

    def counted(seen: KernelLaunch) -> Work:
        key = seen.likeness if calls.is_a_model else id(seen)
        if key not in known:
            known[key] = work_of(seen, sizes)
        return known[key]

    return [counted(one) if isinstance(one, KernelLaunch) else one for one in calls.parts]


def parts_of(counted: Sequence[Work | TorchOperator], card: Card) -> tuple[Part, ...]:
    launches = [card.constants.launch_us, *[card.constants.next_launch_us] * (len(counted) - 1)]
    return tuple(
        _of_kernel(one, card, 1e3 * us) if isinstance(one, Work) else _of_operator(one, card, 1e3 * us)
        for one, us in zip(counted, launches, strict=True)
    )


def copy_ms(read: float, written: float, card: Card) -> float:
    return (1e3 * card.constants.launch_us + _dense_ns(read, written, card)) / 1e6


def _in_ms(terms: dict[str, float]) -> dict[str, float]:
    return {name: float(terms[name]) / 1e6 for name in model.TERMS if name in terms}


def _of_kernel(work: Work, card: Card, launch: float) -> Part:
    found = model.predict(work, card, launch)
    warps = work.blocks * work.sample.warps_of_block
    return Part(
        *(
            f"{work.name}<<<{work.blocks + work.idle_blocks}, {work.threads}>>>",
            float(found.ns) / 1e6,
            _in_ms(found.terms),
            work.seen.operator or work.name,
        ),
        registers=work.registers,
        occupancy=found.occupancy.share,
        instructions=work.instructions["all"] / warps if work.instructions else None,
        blocks_run=run if (run := len(work.sample.block_weights)) < work.blocks else None,
    )


def _dense_ns(read: float, written: float, card: Card) -> float:
    return card.constants.memory_trip_ns + card.constants.block_life_ns + of_dense_bytes(read, written, card.constants)


def _of_operator(operator: TorchOperator, card: Card, launch: float) -> Part:
    read, written = sum(operator.read.values()), sum(operator.written.values())
    useful, whole = (_dense_ns(size, written, card) for size in (read, read + operator.skipped_bytes))
    arithmetic = operator.arithmetic.ns(card) if operator.arithmetic else 0
    terms = dict.fromkeys(model.TERMS, 0.0) | {
        model.ARITHMETIC: arithmetic,
        model.MEMORY: useful,
        model.WASTE: whole * (whole > useful),
        model.LAUNCH: launch,
    }
    group = next((name for kind, name in _GROUPS.items() if isinstance(operator.arithmetic, kind)), None)
    name, ms = f"PyTorch's {operator.name}", (launch + max(whole, arithmetic)) / 1e6
    return Part(name, ms, _in_ms(terms), group or name, is_pytorchs=True)


def _bytes_that_must_move(calls: Calls, counted: Sequence[Work | TorchOperator]) -> tuple[float, float]:
    """What it reads of the tensors that it was given, and what it writes to those and to its results."""
    read: dict[Placeholder, float] = collections.defaultdict(float)
    written: dict[Placeholder, float] = collections.defaultdict(float)
    for one in counted:
        earlier = {tensor for tensor, size in written.items() if size > 0.9 * tensor.size}
        if isinstance(one, Work):
            # What a block reads back after writing it need not come from memory.
            moved = [
                (each.tensor, each.is_write, float(each.useful_bytes * each.firsts[FIRST])) for each in one.streams
            ]
        else:
            moved = [
                (tensor, sizes is one.written, size)
                for sizes in (one.read, one.written)
                for tensor, size in sizes.items()
            ]
        for tensor, is_write, size in moved:
            if tensor not in (calls.temporaries if is_write else calls.placeholders.allocated | earlier):
                (written if is_write else read)[tensor] += size
    first, second = (sum(min(size, tensor.size) for tensor, size in sizes.items()) for sizes in (read, written))
    return first, second


def _covered(works: Sequence[Work]) -> float:
    """Of the tensor that is touched most fully. Small ones that are only read, such as a bias, do not count."""
    streams = [stream for one in works for stream in one.streams]
    largest = max((one.tensor.size for one in streams), default=0)
    shares: dict[tuple[Placeholder, bool], float] = collections.defaultdict(float)
    for one in (one for one in streams if one.is_write or one.tensor.size > largest / 64):
        shares[one.tensor, one.is_write] += one.reach / one.tensor.size
    return min(1, max(shares.values(), default=1))


def _notes(works: Sequence[Work], sizes: Sizes) -> tuple[str, ...]:
    notes = [f"Arithmetic and registers are left out of {one.name}: {one.left_out}" for one in works if one.left_out]
    notes += [
        f"{one.name} is estimated with no clusters and at most 48 KB of shared memory a block. "
        "A wider row is then read twice, which shows as wasted sectors, where the card may read it once."
        for one in works
        if one.kernel and any(each.name.startswith("CGABAR") for each in one.kernel.instructions.values())
    ]
    notes += [
        f"In {one.name}, branches in the loop of {line.place} depend on what earlier iterations computed. "
        "Not all were followed, and the rest are taken to branch alike."
        for one in works
        for jump in one.sample.jumps
        if jump.is_a_guess and (line := one.lines[jump.steps.stop - 1])
    ]
    notes += [
        f"In {one.name}, an atomic in shared memory on {line.place} tries again while others are in its way. "
        "Only those of its own warp are counted, so with few addresses this is far too low."
        for one in works
        for step, line in zip(one.sample.steps, one.lines, strict=True)
        if line and step.instruction.has("SPIN")
    ]
    if compiled_for(sizes) != sizes.capability and any(one.instructions for one in works):
        notes.append(f"Instructions are counted in code for sm_{compiled_for(sizes)}, not sm_{sizes.capability}.")
    if any(stream.tensor.has_random_indices and not stream.is_write for one in works for stream in one.streams):
        notes.append(
            "An integer tensor without values was taken to hold random indices. Pass a real one to use its own."
        )
    return tuple(dict.fromkeys(notes))


def _notes_on_products(counted: Sequence[Work | TorchOperator], card: Card) -> tuple[str, ...]:
    products = [one.arithmetic for one in counted if isinstance(one, TorchOperator)]
    times = [(one.ns(card), one.dtype == torch.float32) for one in products if isinstance(one, Product)]
    if sum(ns for ns, is_float32 in times if is_float32) <= sum(ns for ns, _ in times) / 2:
        return ()
    return (
        "The products are in float32. CUDA's autocast has no effect on an estimate: give it 16-bit weights instead.",
    )


def _fingerprint(calls: Calls) -> str:
    """Of the code, the launches and the values: everything but the addresses."""
    places = {one.start: f"tensor {place}" for place, one in enumerate(calls.tensors)}

    def described(value: np.generic) -> object:
        return places.get(int.from_bytes(value.tobytes(), "little"), value.tobytes())

    launches = [
        [
            one.project.sources[0].fingerprint,
            one.launch.kernel,
            one.launch.grid,
            one.launch.block,
            one.launch.shared_bytes,
            *map(described, one.launch.arguments),
        ]
        if isinstance(one, KernelLaunch)
        else one.name
        for one in calls.parts
    ]
    return digest(launches, [(one.size, one.values[:64].tobytes()) for one in calls.tensors])
