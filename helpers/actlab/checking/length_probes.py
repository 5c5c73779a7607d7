"""Probes that vary each length in turn, where a problem has more than rows and a width."""

import functools
from collections.abc import Iterator

from .causes.sizes import Axis
from .findings import at_a_size
from .inputs import Case
from .lengths import Length, Lengths
from .report import Finding
from .runner import Runner

_LENGTHS = [1, 2, 3, 5, 8, 17, 31, 33, 65, 129, 257, 1025, 4099, 70001]
_MOST_ELEMENTS, _MOST_STEPS = 1 << 17, 1e7  # of one run


def each_length(runner: Runner) -> Iterator[Finding | str]:
    lengths = Lengths(runner)
    for length in lengths.free:
        for new in (new for new in _LENGTHS if new >= lengths.least(length)):
            case = lengths.case({length: new})
            if lengths.elements(case) > _MOST_ELEMENTS:
                break
            if failure := runner.attempt_if_accepted(case):
                cases = functools.partial(_cases, lengths, length)
                axis = Axis(runner, cases, runner.attempt, failure)
                cause = (
                    None
                    if failure.kind in ("hang", "raises")
                    else axis.explain(new, "a length of {}", min(4, length.given))
                )
                yield at_a_size(failure, "size", cause and f"Only {length.name} changed. {cause}")
                if not failure.is_a_refusal:
                    return
            if 4 * sum(one.steps for one in runner.launches) > _MOST_STEPS:
                break
    if (odd := all_odd(lengths)) and (failure := runner.attempt_if_accepted(odd)):
        yield at_a_size(failure, "size")


def all_odd(lengths: Lengths) -> Case | None:
    """No two are equal, so that one cannot stand in for another."""
    odd = (37, 35, 41) if len(lengths.free) <= 3 else range(3, 99, 2)
    changed = {length: new + lengths.least(length) // 2 * 2 for length, new in zip(lengths.free, odd, strict=False)}
    case = lengths.case(changed) if changed else None
    return case if case and lengths.elements(case) <= _MOST_ELEMENTS else None


def _cases(lengths: Lengths, length: Length, new: int) -> list[Case]:
    case = lengths.case({length: new})
    return [case] if new >= lengths.least(length) and lengths.elements(case) <= _MOST_ELEMENTS else []
