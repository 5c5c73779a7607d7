"""At which sizes a candidate is right, beside one at which it is not."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from ...emulator.runtime import Launch
from ...tasks.signature import Shape
from ..agreement import ReferenceRefused
from ..failure import Failure
from ..inputs import Case
from ..runner import Runner

Attempt = Callable[[Case], Failure | None]

_MOST_ELEMENTS = 1 << 17
_STEPS = [1 << power for power in range(1, 11)]
_OTHER_VALUES = range(1, 7)


def by_shape(
    runner: Runner, failure: Failure, cases: Callable[[Shape], Sequence[Case]], attempt: Attempt
) -> str | None:
    signature, shape = runner.signature, failure.case.shape if failure.case else ()
    is_worth_trying = signature.is_resizable and failure.kind not in ("hang", "raises") and not failure.cause
    if not (shape and is_worth_trying) or math.prod(shape) > _MOST_ELEMENTS:
        return None
    rows, width = math.prod(shape[:-1]), shape[-1]

    def along(make: Callable[[int], Shape]) -> "Axis":
        def exactly(length: int) -> Sequence[Case]:
            asked = make(length)
            fitted = runner.problem.fit(asked)
            return cases(fitted) if (math.prod(fitted), fitted[-1]) == (math.prod(asked), asked[-1]) else []

        return Axis(runner, exactly, attempt, failure)

    if signature.is_elementwise and all(one.follows_rows for one in signature.arguments if one.is_generated):
        elements = along(lambda length: (length,))
        if len(shape) > 1 and elements.is_surely_right(rows * width):
            return "It is right on as many elements in one dimension."
        return elements.explain(rows * width, "{} element{s}")
    by_rows = along(lambda count: (count, width))
    if len(shape) > 2 and by_rows.is_surely_right(rows):
        return "It is right on the same rows as a matrix."
    if rows > 1 and by_rows.is_right(1):
        return by_rows.explain(rows, "{} row{s} of this width", least=1)
    return along(lambda length: (1, length)).explain(width, "a row of {}")


class Axis:
    """One length, and whether the candidate is right as that changes. `cases` is empty where it cannot be tried."""

    def __init__(
        self, runner: Runner, cases: Callable[[int], Sequence[Case]], attempt: Attempt, failure: Failure
    ) -> None:
        self._runner, self._cases, self._attempt, self._failure = runner, cases, attempt, failure
        self._outcome = functools.cache(self._try)

    def _try(self, length: int, phase: int = 0) -> tuple[bool | None, Launch | None]:
        """Whether it is right, or None if the reference does not take that."""
        try:
            cases = [one.with_other_values(phase) for one in self._cases(length)]
            is_right = not any(map(self._attempt, cases)) if cases else None
        except ReferenceRefused:
            return None, None
        return is_right, self._runner.launches[0] if len(self._runner.launches) == 1 else None

    def is_right(self, length: int) -> bool:
        return self._outcome(length)[0] is True

    def is_wrong(self, length: int) -> bool:
        return self._outcome(length)[0] is False

    def is_surely_right(self, length: int) -> bool:
        """A formula that is wrong for some values may be right on a few by chance."""
        return self.is_right(length) and all(self._outcome(length, phase)[0] for phase in _OTHER_VALUES)

    def _parts(self, good: int, bad: int) -> bool:
        """Whether it is the length that matters, and not the values that came with it."""
        is_often_wrong = sum(self._outcome(bad, phase)[0] is False for phase in _OTHER_VALUES) >= len(_OTHER_VALUES) / 2
        return is_often_wrong and self.is_surely_right(good)

    def explain(self, bad: int, words: str, least: int = 4) -> str | None:
        """`words` names a length. Below `least`, many a wrong formula is right."""

        def named(*lengths: int) -> str:
            *others, last = (f"{one:,}" for one in lengths)
            return words.format(f"{', '.join(others)} or {last}" if others else last, s="s" * (lengths != (1,)))

        if not self.is_wrong(bad):
            return None
        for step, beyond in itertools.product((step for step in _STEPS if bad % step), (1, 3)):
            if all(self.is_right(step * k) and self.is_wrong(step * k + beyond) for k in (1, 2, 3)):
                right = f"It is right on {named(step, 2 * step, 3 * step)}, which are multiples of {step:,}"
                found = f"{right}, and not on {step + beyond:,}.{self._fills(step)}"
                return found if self._parts(3 * step, step + beyond) else None
        if all(map(self.is_right, (4, 8, 16))) and all(map(self.is_wrong, (6, 12))) and self._parts(16, 12):
            return f"It is right on {named(4, 8, 16)}, which are powers of two, and not on 6 or 12."
        good = next((length for length in (least, 32) if length < bad and self.is_right(length)), None)
        return self._too_short(bad, named) if good is None else self._too_long(good, bad, least, named)

    def _too_long(self, good: int, bad: int, least: int, named: Callable[..., str]) -> str | None:
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if self.is_right(middle) else (good, middle)
        shorter = (length for length in (good - 1, good // 2 + 1) if length >= least)
        if any(map(self.is_wrong, shorter)) or not self._parts(good, bad):
            return None
        return f"It is right on {named(good)}, and not on {bad:,}.{self._what_changes(good, bad)}"

    def _too_short(self, bad: int, named: Callable[..., str]) -> str | None:
        for step in (step for step in _STEPS[2:] if step > bad):
            longer = step, step + 1, 2 * step + 3
            if all(map(self.is_right, longer)) and self.is_wrong(step - 1) and self._parts(step, step - 1):
                return f"It is right on {named(*longer)}, and not on {step - 1:,}.{self._fills(step)}"
        return None

    def _fills(self, length: int) -> str:
        launch = self._outcome(length)[1]
        return f" A block has {length:,} threads." if launch and math.prod(launch.block) == length else ""

    def _what_changes(self, good: int, bad: int) -> str:
        before, after = self._outcome(good)[1], self._outcome(bad)[1]
        # A race's message names the threads, which may share a block.
        if not (before and after) or self._failure.kind == "race":
            return ""
        blocks, threads = math.prod(before.grid), math.prod(before.block)
        if blocks == 1 < math.prod(after.grid):
            return " The first takes one block, and the second takes several."
        if (before.grid, before.block) == (after.grid, after.block) and good in (threads, blocks * threads):
            return f" Both get {blocks:,} block{'s' * (blocks > 1)} of {threads:,} thread{'s' * (threads > 1)}."
        return " A warp has 32 threads." if good == 32 < threads and after.uses_shuffles else ""
