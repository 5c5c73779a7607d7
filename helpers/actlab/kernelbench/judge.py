"""Judges one file: with every probe at sizes that fit and then, on a GPU, at the problem's full size."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from ..checking.agreement import USUAL_ERROR
from ..checking.call_probes import AT_FULL_SHAPE
from ..checking.check import PROBES, Check
from ..checking.report import WRONG, Report
from ..common.progress import Progress
from ..common.text import one_line
from .events import OWN_TEST, SIZES, SPEED, Job
from .full_size_only import AT_ANY_SIZE, FAULTS
from .saved_files import why_not_python
from .watcher import Watcher
from .workers import Workers

# The full size may well hide these: a GPU does not see most stray accesses, and a race is won by luck.
_NOT_CLEARED = AT_ANY_SIZE | FAULTS | {"race"}


@dataclass(frozen=True)
class Verdict:
    report: Report
    lacked_something: bool = False  # that another try may have, such as memory


def judge(
    file: Path,
    task: str | None,
    reference: Path | None,
    time_limit: float,
    workers: Workers,
    progress: Progress | None,
    tolerance: float = USUAL_ERROR,
) -> Verdict:
    def job(steps: list[str], at_full_size: bool = False) -> Job:
        check = Check(Report(str(file), task or (reference.name if reference else "")))
        return Job(file.resolve(), task, reference and reference.resolve(), steps, check, at_full_size, tolerance)

    first = job([*PROBES, SIZES, OWN_TEST, SPEED])
    if cause := why_not_python(file):
        return Verdict(dataclasses.replace(first.check.report, unjudged=f"it {cause}"))
    watcher = Watcher(first, time_limit, workers)
    small = watcher.run(progress)
    wrong = {one.kind for one in small.findings if one.level == WRONG}
    left = watcher.full_size_left
    is_settled = wrong & _NOT_CLEARED or (wrong and left and left.is_elementwise)
    if left is None or is_settled or (small.unjudged and not watcher.needs_full_size):
        return Verdict(small, watcher.lacked_something)
    again = Watcher(job(["values", OWN_TEST, *([] if small.speed else [SPEED])], True), time_limit, workers)
    return Verdict(with_full_size(small, again.run(progress), left.shapes), again.lacked_something)


def with_full_size(small: Report, full: Report, shapes: str) -> Report:
    """The full size is the problem as it was posed, so it has the last word."""
    if full.verdict not in (WRONG, "right"):
        return dataclasses.replace(
            small, not_tried=[*small.not_tried, f"the full size, since {one_line(full.unjudged or '', 200)}"]
        )
    if small.ok:
        findings = [*small.findings, *full.findings]
        not_tried = [one for one in (*small.not_tried, *full.not_tried) if not one.startswith(AT_FULL_SHAPE)]
        sizes = f"{small.sizes} Then at the full size, {shapes}."
    else:
        findings, not_tried = full.findings, ["the finer checks, which need a smaller size", *full.not_tried]
        sizes = f"Judged at the full size, on inputs of {shapes}. It fails at smaller sizes{' too' * (not full.ok)}."
    timed = full if full.speed or not full.ok else small
    passes = small.passes_kernelbench if full.passes_kernelbench is None else full.passes_kernelbench
    constants = [one for one in full.never_varied if not small.ok or one in small.never_varied]
    return Report(
        small.candidate,
        small.reference,
        findings,
        not_tried,
        None,
        timed.speed,
        timed.speedup,
        sizes,
        passes,
        constants,
    )
