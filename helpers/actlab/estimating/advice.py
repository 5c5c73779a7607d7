"""What would make a call faster. Each suggestion was estimated, and another launch was also run on the emulator."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..common.errors import Declined
from ..common.progress import Progress
from ..common.text import in_digits
from ..emulator.runtime import Launch
from . import model, other_launches, savings
from .calls import TorchOperator
from .cards import Card
from .work import Work, work_of

Suggestion = tuple[float, str]  # the ms of the whole call, and the sentence

_WORTHWHILE, _EASIER = 0.9, 3
_MOST_LAUNCHES, _MOST_TRIED, _MOST_SHOWN = 3, 4, 2


def for_call(
    counted: Sequence[Work | TorchOperator],
    times: Sequence[float],
    apart_ms: float,
    copy_ms: float,
    card: Card,
    rerun: other_launches.Rerun,
) -> str:
    """`apart_ms` is what its launches would take if each were as fast as a copy."""
    total, launches, suggestions = sum(times), [], []
    works = [(one, ms) for one, ms in zip(counted, times, strict=True) if isinstance(one, Work)]
    longest = sorted(range(len(works)), key=lambda place: -works[place][1])[:_MOST_LAUNCHES]
    with Progress("Trying what would be faster"):
        for place in (place for place in longest if works[place][1] > (1 - _WORTHWHILE) * total):
            work = works[place][0]
            adviser = _Adviser(work, model.predict(work, card, 0), total, min(copy_ms, total), card)
            name = f"{work.name}: " * (len(works) > 1)
            launches += [(ms, name + text) for ms, text in adviser.on_launch(other_launches.Trial(rerun, work, place))]
            suggestions += [(ms, name + text) for ms, text in adviser.on_code()]
    if len(counted) > 1 and (fused := max(total - apart_ms + copy_ms, copy_ms)) < _WORTHWHILE * total:
        text = f"Its {len(counted)} launches spend {in_digits(apart_ms)} ms on starting and on moving bytes"
        suggestions.append((fused, f"{text}. If they can be fused into one, it {_in_place_of(fused, total)}"))
    # Another launch costs nothing to try, so it comes first unless a change of code gains far more.
    to_beat = _WORTHWHILE * min([total, *(ms for ms, _ in launches)])
    ranked = [
        *((ms / _EASIER, text) for ms, text in sorted(launches)[:1]),
        *(one for one in suggestions if one[0] < to_beat),
    ]
    if shown := sorted(ranked)[:_MOST_SHOWN]:
        return "\n".join(text for _, text in shown)
    if copy_ms >= _WORTHWHILE * total:
        return "Nothing would gain a tenth: a copy of its bytes takes about as long."
    return f"Nothing that was tried would gain a tenth by itself. A copy of its bytes takes {in_digits(copy_ms)} ms."


def for_model(library_ms: float, total_ms: float) -> str:
    """Amdahl's law."""
    share, gain = library_ms / total_ms, total_ms / library_ms
    return f"Products and attention take {share:.0%}. If all else took no time, it would be {gain:.2f} times as fast."


def _in_place_of(ms: float, before: float) -> str:
    return f"would take {in_digits(ms)} ms in place of {in_digits(before)}."


def _most(work: Work) -> float:
    """The instructions of the busiest warp."""
    return float(np.max(sum(one.counts for one in work.sample.steps)))


def _spelled(size: Iterable[int]) -> str:
    x, y, z = size
    return str(x if y == z == 1 else (x, y) if z == 1 else (x, y, z))


@dataclasses.dataclass(frozen=True)
class _Adviser:
    work: Work
    found: model.Prediction  # of the launch as it is
    total: float  # of the whole call
    floor: float
    card: Card

    def _total_with(self, other: Work) -> float:
        before, after = self.found.ns / 1e6, model.predict(other, self.card, 0).ns / 1e6
        return max(self.total - before + after, self.floor)

    def _estimated(self, launch: Launch, *, is_rough: bool) -> float:
        try:
            other = work_of(dataclasses.replace(self.work.seen, launch=launch), self.card.sizes, is_rough=is_rough)
        except Declined:
            return math.inf
        fits = (other.registers or 0) * other.threads <= self.card.sizes.registers and other.shared_bytes <= max(
            48 * 1024, self.work.shared_bytes
        )
        if not (fits and other_launches.moves_the_same(self.work, other)):
            return math.inf
        found = self.found
        is_one_threads = found.life.longest > 2 * (found.life.computing + found.life.waiting)
        if (
            is_one_threads
            and found.life.longest > _WORTHWHILE * found.ns
            and _most(other) > _WORTHWHILE * _most(self.work)
        ):
            return math.inf  # that thread has no less to do
        return self._total_with(other)

    def on_launch(self, trial: other_launches.Trial) -> Iterator[Suggestion]:
        if self.work.left_out or self.floor >= _WORTHWHILE * self.total:
            return
        timed = [
            (self._estimated(one, is_rough=True), one)
            for one in other_launches.alternatives(self.work, self.card.sizes)
        ]
        for ms, one in sorted(timed, key=lambda pair: pair[0])[:_MOST_TRIED]:
            if ms >= _WORTHWHILE * self.total or not trial.gives_the_same(one):
                continue
            if (ms := self._estimated(one, is_rough=False)) < _WORTHWHILE * self.total:
                shared = f" and {one.shared_bytes} bytes of shared memory" * bool(one.shared_bytes)
                blocks = f"{_spelled(one.grid)} block{'s' * (max(one.grid) > 1)}"
                launch = f"With {blocks} of {_spelled(one.block)} threads{shared}"
                yield (
                    ms,
                    f"{launch} it gave the same result in trials on the emulator, and {_in_place_of(ms, self.total)}",
                )
                return

    def on_code(self) -> list[Suggestion]:
        def worthwhile(found: Iterable[savings.Saving]) -> list[Suggestion]:
            timed = [(self._total_with(without), f"{counted}. {words},") for counted, words, without in found]
            return [
                (ms, f"{text} it {_in_place_of(ms, self.total)}") for ms, text in timed if ms < _WORTHWHILE * self.total
            ]

        waste = worthwhile(savings.savings(self.work, self.found, self.card.sizes))
        return waste or worthwhile(savings.costliest_lines(self.work))
