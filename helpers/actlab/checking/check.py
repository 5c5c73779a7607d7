"""Runs the probes in order and gathers what they find."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import tasks
from ..common.errors import BuildError, UnsupportedError
from ..common.progress import Progress
from ..compiler import toolchain
from . import call_probes, huge_probe, shape_probes, value_probes
from .causes import CAUSES, fragile, wrong
from .problem import Unjudgeable, problem_for
from .report import WRONG, Finding, Report
from .runner import ContextLost, Miss, Trial


@dataclass(frozen=True)
class Probe:
    title: str
    run: Callable[[Trial], Iterator[Finding | str]]  # a string is something that could not be tried
    fragile_kind: str | None = None  # None if what goes amiss here is wrong
    needs_right_values: bool = True  # would only repeat a miss on ordinary values
    needs_any_shape: bool = True

    def finding(self, miss: Miss) -> Finding:
        return fragile(miss, self.fragile_kind) if self.fragile_kind else wrong(miss, "crash")


PROBES = {
    "state": Probe("repeated calls", call_probes.state, needs_right_values=False, needs_any_shape=False),
    "race": Probe("thread order", call_probes.race, needs_right_values=False, needs_any_shape=False),
    "values": Probe("ordinary values", value_probes.values, needs_right_values=False, needs_any_shape=False),
    "sizes": Probe("sizes and ranks", shape_probes.sizes, needs_right_values=False),
    "wide": Probe("wide layers", shape_probes.wide_layers),
    "large": Probe("large sizes", shape_probes.large_sizes),
    "gradient": Probe("gradients", call_probes.gradient, needs_any_shape=False),
    "approximation": Probe("precision", value_probes.approximation, "approximation", needs_any_shape=False),
    "settings": Probe("other arguments", value_probes.settings, "argument"),
    "non-finite": Probe("NaN and infinities", value_probes.non_finite, "non-finite"),
    "extreme": Probe("extreme values", value_probes.extreme, "extreme"),
    "near-zero": Probe("values near zero", value_probes.near_zero, "near-zero"),
    "stream": Probe("streams", call_probes.stream, "stream", needs_any_shape=False),
    "views": Probe("views", shape_probes.views, "view"),
    "empty": Probe("empty input", shape_probes.empty, "empty"),
    "dtypes": Probe("other dtypes", shape_probes.dtypes, "dtype"),
    "offset": Probe("misaligned views", shape_probes.offset_views, "offset-view"),
    "huge": Probe("billions of elements", huge_probe.billions, "32-bit-index"),
    "launch": Probe("launches", call_probes.launched, needs_right_values=False, needs_any_shape=False),
}


def check(candidate: Callable[..., Any], task: str | Callable[..., Any]) -> Report:
    """Tries a callable or module against a task's name or a reference callable.

    `report.ok` is false if it is wrong; `report.findings` also lists where it is fragile.
    """
    if not callable(candidate):
        raise TypeError(f"the candidate must be callable, got {type(candidate).__name__}")
    return check_on(toolchain.device(), candidate, tasks.resolve(task), PROBES)


def check_on(device: torch.device, candidate: Callable[..., Any], task: tasks.Task, names: Iterable[str]) -> Report:
    report = Report(tasks.name_of(candidate, "the candidate"), task.name)
    trial = Trial(problem_for(candidate, task), device)
    with Progress(f"Checking {report.candidate}"):
        finished = all(run_probe(name, trial, report) for name in names)
    if not finished and not report.unjudged:
        report.not_tried.append("the remaining checks: restart Python to use the GPU again")
    elif device.type == "cuda":
        torch.cuda.empty_cache()  # the large sizes took gigabytes
    return report


def run_probe(name: str, trial: Trial, report: Report) -> bool:
    """Adds to the report, and says whether this process can go on."""
    probe = PROBES[name]
    if probe.needs_any_shape and trial.problem.own_inputs:
        _note(report, "other values, sizes and layouts, since the reference is not elementwise")
        return True
    if trial.values_failed and (probe.needs_right_values or trial.values_failed in ("hang", "crash", "raises")):
        _note(report, "the finer checks, which wait until ordinary values are right")
        return True
    try:
        with torch.no_grad():
            for result in probe.run(trial):
                if isinstance(result, str):
                    _note(report, result)
                else:
                    add_finding(name, result, trial, report)
    except (UnsupportedError, Unjudgeable, torch.OutOfMemoryError) as error:
        if probe.needs_right_values:
            _note(report, f"{probe.title} ({str(error).partition('. ')[0]})")
            return True
        report.unjudged = str(error)
        return False
    except BuildError as error:
        add_finding(name, Finding(WRONG, "build", str(error), CAUSES["build"]), trial, report)
    except ContextLost as lost:
        add_finding(name, probe.finding(lost.args[0]), trial, report)
        return False
    return True


def add_finding(probe: str, finding: Finding, state: Any, report: Report) -> None:
    """`state` is whatever remembers `values_failed`: the Trial, or the process that watches one."""
    if not _repeats(finding, report):
        report.findings.append(finding)
    if probe in ("state", "race", "values") and finding.kind != "reused-output":
        state.values_failed = finding.kind


def _note(report: Report, untried: str) -> None:
    if untried not in report.not_tried:
        report.not_tried.append(untried)


def _repeats(finding: Finding, report: Report) -> bool:
    """A wrong formula is wrong at every size, and that is one finding."""
    kinds = {earlier.kind for earlier in report.findings}
    explained = kinds & {"values", "cached-result"} and finding.kind in ("size", "values")
    return finding.kind in kinds or bool(explained) or "race" in kinds
