"""At which sizes a candidate is right, beside one at which it is not."""

import functools
import math
from collections.abc import Callable

from ...emulator.runtime import Launch
from ...tasks.signature import Shape
from ..failure import Failure
from ..runner import Runner

Attempt = Callable[[Shape], object]  # gives nothing where the candidate is right

_MOST_ELEMENTS = 1 << 17
_STEPS = [1 << power for power in range(1, 11)]


def by_shape(runner: Runner, failure: Failure, attempt: Attempt) -> str | None:
    signature, shape = runner.signature, failure.case.shape if failure.case else ()
    if (
        not shape
        or not signature.is_resizable
        or failure.kind in ("hang", "raises")
        or math.prod(shape) > _MOST_ELEMENTS
    ):
        return None
    rows, width = math.prod(shape[:-1]), shape[-1]

    def along(make: Callable[[int], Shape]) -> "Axis":
        def attempt_exactly(length: int) -> object:
            fitted = runner.problem.fit(make(length))
            is_as_asked = (math.prod(fitted), fitted[-1]) == (math.prod(make(length)), make(length)[-1])
            return attempt(fitted) if is_as_asked else True

        return Axis(runner, attempt_exactly)

    is_flat = signature.is_elementwise and all(one.follows_rows for one in signature.arguments if one.is_generated)
    if is_flat and not (elements := along(lambda length: (length,))).is_right(rows * width):
        return elements.explain(rows * width, "{} element{s}")
    if is_flat:
        return "It is right on as many elements in one dimension." if len(shape) > 1 else None
    if len(shape) > 2 and along(lambda count: (count, width)).is_right(rows):
        return "It is right on the same rows as a matrix."
    if rows > 1 and (by_rows := along(lambda count: (count, width))).is_right(1):
        return by_rows.explain(rows, "{} row{s} of this width", least=1)
    return along(lambda length: (1, length)).explain(width, "a row of {}")


class Axis:
    """One length, and whether the candidate is right as that changes."""

    def __init__(self, runner: Runner, attempt: Callable[[int], object]) -> None:
        self._runner, self._attempt = runner, attempt
        self._outcome = functools.cache(self._try)

    def _try(self, length: int) -> tuple[bool, Launch | None]:
        is_right = not self._attempt(length)
        return is_right, self._runner.launches[0] if len(self._runner.launches) == 1 else None

    def is_right(self, length: int) -> bool:
        return self._outcome(length)[0]

    def explain(self, bad: int, words: str, least: int = 4) -> str | None:
        """`words` names a length. Below `least`, a wrong formula may be right by chance."""

        def named(*lengths: int) -> str:
            *others, last = (f"{one:,}" for one in lengths)
            return words.format(f"{', '.join(others)} or {last}" if others else last, s="s" * (lengths != (1,)))

        if self.is_right(bad):
            return None
        for step in (step for step in _STEPS if bad % step):
            if all(self.is_right(step * k) and not self.is_right(step * k + 1 + (step > 2) * 2) for k in (1, 2, 3)):
                launch = self._outcome(step)[1]
                fills = f", and a block has {step:,} threads" if launch and math.prod(launch.block) == step else ""
                right = named(step, 2 * step, 3 * step)
                return f"It is right on {right}, and wrong just past each. Those are multiples of {step:,}{fills}."
        if all(self.is_right(length) for length in (4, 8, 16)) and not any(map(self.is_right, (6, 12))):
            return f"It is right on {named(4, 8, 16)}, and not on {named(6, 12)}, which are no powers of two."
        good = next((length for length in (least, 32) if length < bad and self.is_right(length)), None)
        if good is None:
            return self._too_short(bad, named)
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if self.is_right(middle) else (good, middle)
        if not all(self.is_right(length) for length in (good - 1, good // 2 + 1) if length >= least):
            return None
        return f"It is right on {named(good)}, and not on {bad:,}.{self._what_changes(good, bad)}"

    def _too_short(self, bad: int, named: Callable[..., str]) -> str | None:
        for length in (step for step in _STEPS[2:] if step > bad):
            if all(self.is_right(one) for one in (length, length + 1, 2 * length + 3)) and not self.is_right(
                length - 1
            ):
                launch = self._outcome(length)[1]
                fills = f" A block has {length:,} threads." if launch and math.prod(launch.block) == length else ""
                return f"It is right on {named(length, length + 1, 2 * length + 3)}, and not on {length - 1:,}.{fills}"
        return None

    def _what_changes(self, good: int, bad: int) -> str:
        before, after = self._outcome(good)[1], self._outcome(bad)[1]
        if not (before and after):
            return ""
        blocks, threads = math.prod(before.grid), math.prod(before.block)
        if blocks == 1 < math.prod(after.grid):
            return " The first takes one block, and the second takes several."
        if (before.grid, before.block) == (after.grid, after.block) and good in (threads, blocks * threads):
            return f" Both get {blocks:,} block{'s' * (blocks > 1)} of {threads:,} thread{'s' * (threads > 1)}."
        return " A warp has 32 threads." if good == 32 < threads and after.uses_shuffles else ""
