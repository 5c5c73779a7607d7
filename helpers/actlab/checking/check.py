"""Runs the probes in order and gathers what they find."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import tasks
from .._errors import BuildError, UnsupportedError
from .._progress import Progress
from ..build import toolchain
from . import shape_probes, value_probes
from .causes import CAUSES, fragile, wrong
from .problem import Unjudgeable, problem_for
from .report import WRONG, Finding, Report
from .trial import ContextLost, Miss, Trial


@dataclass(frozen=True)
class Probe:
    title: str
    run: Callable[[Trial], Iterator[Finding | str]]  # a string is something that could not be tried
    fragile_kind: str | None = None  # None if what goes amiss here is wrong
    after_wrong: bool = False  # still tells something new once the candidate is known to be wrong
    needs_any_shape: bool = True

    def finding(self, miss: Miss) -> Finding:
        return fragile(miss, self.fragile_kind) if self.fragile_kind else wrong(miss, "crash")


PROBES = {
    "values": Probe("ordinary values", value_probes.values, after_wrong=True, needs_any_shape=False),
    "sizes": Probe("sizes and ranks", shape_probes.sizes, after_wrong=True),
    "large": Probe("large sizes", shape_probes.large_sizes),
    "approximation": Probe("precision", value_probes.approximation, "approximation", needs_any_shape=False),
    "non-finite": Probe("NaN and infinities", value_probes.non_finite, "non-finite"),
    "extreme": Probe("extreme values", value_probes.extreme, "extreme"),
    "near-zero": Probe("values near zero", value_probes.near_zero, "near-zero"),
    "views": Probe("views", shape_probes.views, "view"),
    "offset": Probe("misaligned views", shape_probes.offset_views, "offset-view"),
    "empty": Probe("empty input", shape_probes.empty, "empty"),
    "dtypes": Probe("other dtypes", shape_probes.dtypes, "dtype"),
}


def check(candidate: Callable[..., Any], task: str | Callable[..., Any]) -> Report:
    """Tries a callable or module against a task's name or a reference callable.

    `report.ok` is false if it is wrong; `report.findings` also lists where it is fragile.
    """
    if not callable(candidate):
        raise TypeError(f"the candidate must be callable, got {type(candidate).__name__}")
    return check_on(toolchain.device(), candidate, tasks.resolve(task), PROBES)


def check_on(device: torch.device, candidate: Callable[..., Any], task: tasks.Task, names: Iterable[str]) -> Report:
    name = getattr(getattr(candidate, "func", candidate), "__name__", type(candidate).__name__)
    report = Report("the candidate" if name == "<lambda>" else name, task.name)
    trial = Trial(problem_for(candidate, task), device)
    with Progress(f"Checking {report.candidate}"):
        for probe in (PROBES[name] for name in names):
            if not run_probe(probe, trial, report):
                report.not_tried += [] if report.unjudged else ["the remaining checks"]
                break
    return report


def run_probe(probe: Probe, trial: Trial, report: Report) -> bool:
    """Adds to the report, and says whether this process can go on."""
    kinds = {finding.kind for finding in report.findings}
    if probe.needs_any_shape and trial.problem.own_inputs:
        _note(report, "other values, sizes and layouts, since the reference is not elementwise")
        return True
    if report.verdict == WRONG and (not probe.after_wrong or kinds & {"hang", "raises", "build"}):
        _note(report, "the finer checks, which wait until nothing is wrong")
        return True
    try:
        with torch.no_grad():
            for result in probe.run(trial):
                if isinstance(result, str):
                    _note(report, result)
                elif not _repeats(result, report):
                    report.findings.append(result)
    except (UnsupportedError, Unjudgeable) as error:
        if probe.fragile_kind or not probe.after_wrong:
            _note(report, f"{probe.title} ({error})")
            return True
        report.unjudged = str(error)
        return False
    except BuildError as error:
        report.findings.append(Finding(WRONG, "build", str(error), CAUSES["build"]))
    except ContextLost as lost:
        report.findings.append(probe.finding(lost.args[0]))
        return False
    return True


def _note(report: Report, untried: str) -> None:
    if untried not in report.not_tried:
        report.not_tried.append(untried)


def _repeats(finding: Finding, report: Report) -> bool:
    """A wrong formula is wrong at every size, and that is one finding."""
    kinds = {earlier.kind for earlier in report.findings}
    explained = {"values", "cached-result", "reused-output", "race"}
    return finding.kind in kinds or (finding.kind in ("size", "values") and bool(kinds & explained))
