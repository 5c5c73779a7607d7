"""One sentence on what to try, from the counts behind the limit."""

from . import model
from .cards import Card
from .model import Prediction
from .traffic import SECTOR
from .work import Work

_SMALL = "The work is over almost as soon as it is launched: give it a larger tensor, or fuse it with its neighbours."
_WIDER = "let each thread load 16 bytes at once, or several elements before it uses the first"
_FOR_UNIT = {
    "special": "The unit for exp, sin, division and conversions is the busiest: use fewer of those for each element.",
    "shared memory": "Shared or local memory is the busiest: look for bank conflicts, or a variable array index.",
}


def to_fuse(launches: int) -> str:
    return f"Fuse its {launches} launches if you can, so that what they hand each other never goes through memory."


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def to_cover(share: float) -> str:
    return (
        f"It touches {percent(share)} of its tensors, and the time is for that part alone. If it should do them whole, "
        "check that the index uses blockIdx, and that the grid or a loop reaches the last element."
    )


def for_operator(name: str, limit: str) -> str:
    if limit == model.WASTE:
        return f"PyTorch's {name} reads a view with gaps, which memory delivers too: keep the elements together."
    return (
        _SMALL
        if limit == model.LAUNCH
        else f"PyTorch's {name} is taken to run at a copy's speed: only fewer bytes would help."
    )


def for_kernel(work: Work, found: Prediction, card: Card) -> str:
    limit, places = model.limit_of(found.terms), found.occupancy
    if limit == model.LAUNCH:
        return _SMALL
    if (
        limit in (model.MEMORY, model.BLOCKS)
        and found.terms[model.BLOCKS] > found.ns / 3
        and work.idle_blocks > work.blocks / 3
    ):
        idle = work.idle_blocks / (work.blocks + work.idle_blocks)
        return f"About {idle:.0%} of its blocks find nothing to do: launch fewer."
    if limit == model.MEMORY:
        return "Memory is kept busy, so only moving fewer bytes can gain much: fuse kernels, or use a smaller dtype."
    if limit == model.WASTE:
        return _for_waste(work)
    if limit == model.BLOCKS:
        cure = "use 256 threads a block" if work.threads < 256 else "give each thread several elements"
        return f"The card cannot start {work.blocks:,} blocks any faster: {cure}."
    if places.share < 0.5 and (
        limit == model.LATENCY or found.life.computing > found.life.waiting and places.share < 0.2
    ):
        return _for_occupancy(work, found, card)
    if limit == model.LATENCY:
        if all(one.asked.bytes > 15 * 32 * one.asked.owners for one in work.streams if not one.is_write):
            return "Its loads are wide, but each waits for the one before: launch more blocks, and loop less."
        return f"Its warps spend most of their time waiting for a load: {_WIDER}."
    each = work.instructions["all"] / work.blocks / work.sample.warps_of_block
    if work.threads % 32 and work.threads < 64:
        return f"A warp costs the same with {work.threads % 32} of its 32 threads at work: use 256 threads a block."
    if work.instructions.get("float64", 0) > work.instructions["all"] / 20:
        return "It computes in double precision, which takes longer: if float is enough, write constants as 0.5f."
    usual = (
        f"A warp runs {each:,.0f} instructions, with every branch that any of its threads takes: "
        "try fewer divisions, and the card's rougher functions, such as __expf for expf."
    )
    return _FOR_UNIT.get(found.busiest_unit or "", usual)


def _for_waste(work: Work) -> str:
    worst = max(work.streams, key=lambda one: one.passed_on.sectors * SECTOR - one.useful_bytes)
    used, verb = worst.asked.bytes / SECTOR / worst.asked.sectors, "stores" if worst.is_write else "loads"
    # 32 neighbours of `width` bytes fill `width` sectors, and one more if they start off a boundary.
    is_spread = worst.asked.sectors / worst.asked.owners > worst.width + 1
    if used < 0.9 and is_spread:
        cure = "give neighbouring threads neighbouring addresses"
        return f"Its {verb} use {used:.0%} of each sector that they touch: {cure}."
    if used < 0.75 and worst.is_write:
        return f"Only some threads of a warp store, and fill {used:.0%} of each sector: let every thread store."
    most = max(work.streams, key=lambda one: one.asked.bytes)
    if (times := most.asked.bytes / most.useful_bytes) > 1.5:
        return f"It goes over the same memory {times:.0f} times: keep the values in variables or in shared memory."
    return f"Its {verb} are short pieces that lie far apart: let a block work on one unbroken stretch."


def _for_occupancy(work: Work, found: Prediction, card: Card) -> str:
    places, sizes = found.occupancy, card.sizes
    enough = sizes.multiprocessors * min(sizes.blocks, max(1, sizes.threads // work.threads))
    cures = {
        "the grid": f"launch at least {enough:,} blocks" + " of 256 threads" * (work.threads < 64),
        "small blocks": "use 256 threads a block",
        "registers": f"its {work.registers} registers a thread keep others out, so hold fewer values at once",
        "shared memory": f"its {work.shared_bytes:,} bytes of shared memory a block keep others out, so ask for less",
    }
    return f"Too few warps are on the card to cover each other's waits: {cures.get(places.held_by, _WIDER)}."
