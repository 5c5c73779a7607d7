"""Checks an exercise's answer: on the emulator first, since one bad access spoils a whole CUDA context."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import tasks
from ..checking.check import PROBES, check_on
from ..checking.report import Report, explanation
from ..common.errors import with_short_errors
from ..compiler import toolchain

_MEANINGS = {"gradient": ["gradient", "kinks"], "race": []}  # every run on the emulator looks for races


@dataclass(frozen=True, repr=False)
class Verdict:
    solved: bool
    text: str

    def __repr__(self) -> str:
        return f"{'Solved' if self.solved else 'Not solved yet'}. {self.text}"

    def _repr_html_(self) -> str:
        colour, word = ("#009e73", "Solved") if self.solved else ("#e69f00", "Not solved yet")
        first, _, rest = self.text.partition("\n")
        details = f'<pre style="margin:.3em 0 0;white-space:pre-wrap">{html.escape(rest)}</pre>' if rest else ""
        style = f"border-left:4px solid {colour};padding:.3em .8em"
        return f'<div style="{style}"><b>{word}.</b> {html.escape(first)}{details}</div>'


@with_short_errors
def exercise(
    answer: Callable[..., Any],
    reference: str | Callable[..., Any],
    *,
    example: Any = None,
    row_arguments: Sequence[str] = (),
    also: Sequence[str] = (),
) -> Verdict:
    """Tries `answer` on ordinary values and on many sizes, and names the first input that goes wrong.

    `example` is as for `actlab.check`; `row_arguments` names tensors after x with one value a column instead.
    `also` adds checks, such as "near-zero".
    """
    more = [probe for name in also for probe in _MEANINGS.get(name, [name])]
    if unknown := [name for name in more if name not in PROBES]:
        raise ValueError(f"unknown check {unknown[0]!r}: expected one of {', '.join(PROBES)}")
    task = tasks.resolve(reference)
    for device in dict.fromkeys([torch.device("cpu"), toolchain.device()]):
        last = ["nvcc"] if toolchain.device().type == "cpu" else []
        report = check_on(device, answer, task, ["values", "sizes", *more, *last], example, row_arguments)
        if report.findings or (report.unjudged and device == toolchain.device()):
            return Verdict(False, _first_problem(report))
    return Verdict(True, "It matches the reference on every input tried.")


def _first_problem(report: Report) -> str:
    if not report.findings:
        return f"It could not be judged: {report.unjudged}"
    return explanation(report.findings[0])
