"""What is particular to judging a solution against a problem file: its sizes, and KernelBench's own test."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..checking.agreement import Unjudgeable
from ..checking.check import ON_ORDINARY_VALUES, Check
from ..checking.problem import Problem
from ..checking.report import WRONG, Finding, Report
from ..checking.runner import Runner
from . import full_size_only, own_test, solution_file
from .cost import MadeOn
from .problem_file import ROOMY, ProblemFile, Sized


class AgainstProblem:
    def __init__(self, path: Path, device: torch.device, at_full_size: bool = False) -> None:
        self._file, self._device, self._at_full_size = ProblemFile(path), device, at_full_size
        self._elementwise = None if at_full_size else solution_file.elementwise_signature(self._file, device)
        self._sized = self._file.full
        if not at_full_size:
            with contextlib.suppress(*([Unjudgeable] if self._elementwise else [])):
                self._sized = self._file.fitting(device)

    @property
    def is_elementwise(self) -> bool:
        return self._elementwise is not None

    @property
    def full_size_left(self) -> str | None:
        """Its inputs' shapes, if they are too large for the probes."""
        full = self._file.full
        return str(full) if full.cost and not self._file.fits_as_posed(self._device) else None

    @property
    def is_shrunk(self) -> bool:
        return not self._elementwise and self._sized is not self._file.full

    @property
    def sizes(self) -> str | None:
        if self._elementwise:
            return "Judged at the checker's own sizes, since the problem is elementwise."
        if self.is_shrunk:
            return f"Judged on inputs of {self._sized}, in place of {self._file.full}."
        return f"Judged at the full size, on inputs of {self._sized}." if self._sized.cost else None

    def prepare(self, namespace: dict[str, Any]) -> None:
        """As in KernelBench, the solution finds all that the problem defined or imported."""
        self._file.run_in(namespace, self._sized.sizes if self.is_shrunk else {})

    def problem(self, model_class: Callable[..., Any]) -> Problem:
        if self._elementwise:
            return solution_file.elementwise_problem(model_class, self._file, self._elementwise, self._device)
        on_gpu = self._get_inputs if self._at_full_size else None
        return solution_file.problem_at(model_class, self._file, self._sized, self._device, on_gpu)

    def _get_inputs(self) -> list[Any]:
        """At the full size they are gigabytes, and so are made on the GPU."""
        with MadeOn(self._device) if self._at_full_size else contextlib.nullcontext():
            return list(self._sized.module.get_inputs())

    def passes_own_test(self, model_class: Callable[..., Any], runner: Runner) -> bool | None:
        """None where the inputs are too large to make."""
        is_too_large = (
            self._elementwise and self._sized is self._file.full and not self._file.fits_as_posed(self._device)
        )
        if is_too_large:
            return None
        models = functools.partial(solution_file.models_at, model_class, self._file, self._sized, self._device)
        return own_test.passes(runner, models, self._get_inputs)

    def why_shrinking_explains(
        self, finding: Finding, solution: Path, model_class: Any, runner: Runner | None
    ) -> str | None:
        """Why a wrong finding at the smaller size may say nothing about the full one."""
        full, small = self._file.full, self._sized
        if not self.is_shrunk or finding.kind in full_size_only.AT_ANY_SIZE:
            return None
        assert full.cost and small.cost
        is_a_fault = finding.kind in full_size_only.FAULTS
        if is_a_fault and full_size_only.faults_at_full_size(finding, model_class, full):
            return None
        if is_a_fault:
            evidence = "a sample of the full size does not show that"
        elif number := full_size_only.full_size_named_in(solution, full.cost, small.cost):
            evidence = f"its code names {number}, a size of the full problem"
        elif runner and (larger := self._file.largest_within(ROOMY)) and self._is_right_at(larger, model_class, runner):
            evidence = f"it is right at {larger}"
        else:
            return None
        first_line = finding.message.partition("\n")[0]
        return (
            f"it may be written for the full size alone, {full}, which does not fit here. "
            f"It fails at {small}, but {evidence}. What failed: {first_line}"
        )

    def _is_right_at(self, sized: Sized, model_class: Any, runner: Runner) -> bool:
        if sized is self._sized:
            return False
        problem = solution_file.problem_at(model_class, self._file, sized, self._device)
        check, there = Check(Report("", "")), Runner(problem, self._device, runner.isolation, runner.tolerance)
        check.run(ON_ORDINARY_VALUES[-1], there)
        return not any(one.level == WRONG for one in check.report.findings)
