"""What is particular to judging a solution against a problem file: its arguments, its sizes, and KernelBench's test."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checking.agreement import ReferenceRefused, Unjudgeable
from ..checking.failure import ContextLost, Failure
from ..checking.findings import fragile, wrong
from ..checking.problem import Problem
from ..checking.report import Finding
from ..checking.runner import Runner
from ..tasks import Task
from . import own_test, solution_file
from .cost import sketch
from .events import Arguments, Job
from .other_sizes import AT_ANY_SIZE, FAULTS, OtherSizes
from .posed import PosedProblem, Solution
from .problem_file import ProblemFile, Sized
from .problem_inputs import has_structure


class AgainstProblem:
    def __init__(self, path: Path, device: torch.device, job: Job, runner_for: Callable[[Problem], Runner]) -> None:
        self._file, self._device, self._job, self._runner_for = ProblemFile(path), device, job, runner_for
        self.model_class: Callable[..., Any] | None = None  # once the solution has been run
        self.arguments = job.arguments
        self._elementwise = None if job.at_full_size else solution_file.elementwise_signature(self._file, device)
        self._sized = (job.resized and self._file.at(*job.resized)) or self._file.full
        if not (job.at_full_size or job.resized):
            with contextlib.suppress(*([Unjudgeable] if self._elementwise else [])):
                self._sized = self._file.fitting(device)
        if self._elementwise and self._sized.cost and not self._is_too_large:
            with contextlib.suppress(Exception):  # it cannot be drawn in another way
                self._elementwise = None if has_structure(self._sized.module.get_inputs) else self._elementwise
        self._tested_at = self._sized

    @property
    def is_elementwise(self) -> bool:
        return self._elementwise is not None

    @property
    def full_size_left(self) -> str | None:
        """Its inputs' shapes, if they are too large for the probes."""
        full = self._file.full
        return str(full) if full.cost and not self._file.fits_as_posed(self._device) else None

    @property
    def _is_too_large(self) -> bool:
        return self.is_elementwise and self._sized is self._file.full and not self._file.fits_as_posed(self._device)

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

    @property
    def _solution(self) -> Solution:
        dtype = self._job.settings.precision
        return Solution(self._class_at, self._file, self._device, dtype, self.arguments, self._job.at_full_size)

    def prepare(self, namespace: dict[str, Any]) -> None:
        """As in KernelBench, the solution finds all that the problem defined or imported."""
        self._file.run_in(namespace, self._sized.sizes if self.is_shrunk else {})

    def _class_at(self, sized: Sized) -> Callable[..., Any]:
        """A file that takes a size from the problem's namespace is run again for each other size."""
        assert self.model_class
        if sized.sizes == (self._sized.sizes if self.is_shrunk else {}) or not self._uses_the_problems_names:
            return self.model_class
        return solution_file.run_file(
            self._job.file, lambda namespace: self._file.run_in(namespace, sized.sizes)
        ).ModelNew

    @functools.cached_property
    def _uses_the_problems_names(self) -> bool:
        given = {name for name, one in vars(self._file.full.module).items() if not isinstance(one, types.ModuleType)}
        return any(name[:2] != "__" for name in given & solution_file.names_from_outside(self._job.file))

    def problem(self) -> Problem:
        if not self._elementwise:
            return PosedProblem(self._solution, self._sized)
        candidate, reference = self._solution.models(self._file.full)
        signature = self._elementwise.in_dtype(self._job.settings.precision)
        problem = Problem(candidate, Task(self._file.path.name, reference), signature)
        problem.full_shape = tuple(sketch(self._file.full.module.get_inputs)[0].shape)
        return problem

    def as_posed(self) -> PosedProblem:
        return PosedProblem(self._solution, self._file.full)

    def choose_arguments(self, runner: Runner) -> Iterator[Finding]:
        """A solution may be written with KernelBench's casts or without, and may keep its weights in another form."""
        if not isinstance(runner.problem, PosedProblem):
            return
        dtypes = {one.dtype for one in sketch(self._sized.module.get_inputs) if isinstance(one, Tensor)}
        casts = [True, *[False] * bool(dtypes - {torch.float32, self._job.settings.precision})]
        ways = [
            Arguments(cast, own) for cast in casts for own in [False, *[True] * runner.problem.can_take_other_weights]
        ]
        failures: dict[Arguments, Failure | None] = {}
        for way in ways if len(ways) > 1 else ():
            problem = PosedProblem(dataclasses.replace(self._solution, arguments=way), self._sized)
            there = self._runner_for(problem)
            with contextlib.suppress(ReferenceRefused):
                failures[way] = there.attempt(there.ordinary[0])
                if not failures[way]:
                    break
        ranks = {way: (bool(one), bool(one and one.kind)) for way, one in failures.items()}
        self.arguments = min(ranks, key=ranks.__getitem__, default=ways[0])
        if not self.arguments.casts_every_tensor and (failure := failures.get(ways[0])):
            cause = (
                "KernelBench casts every input to the run's precision, masks and labels too. It is judged without that."
            )
            yield fragile(failure, "dtype", cause)

    def passes_own_test(self, runner: Runner) -> bool | None:
        """None where the inputs are too large to make."""
        if self._is_too_large or (self.is_shrunk and self._tested_at is self._file.full):
            return None
        solution, sized = dataclasses.replace(self._solution, arguments=Arguments()), self._tested_at
        models = functools.partial(solution.models, sized, own_test.SEED)
        return own_test.passes(runner, models, lambda: solution.drawn(sized), solution.dtype)

    def each_full_length(self, *, has_launched: bool = False) -> Iterator[Finding | str]:
        for found in self._other_sizes().each_full_length(has_launched) if self.is_shrunk else ():
            if isinstance(found, Sized):
                self._tested_at = found
            else:
                yield found

    def _other_sizes(self) -> OtherSizes:
        return OtherSizes(self._solution, self._sized, self._runner_for)

    def blame_on_shrinking(
        self, findings: list[Finding], *, has_launched: bool = False
    ) -> Finding | Sized | str | None:
        """None if these wrong findings stand. Else one that does, a size to judge at, or why there is no verdict."""
        other, kinds = self._other_sizes(), {one.kind for one in findings}
        if self.is_shrunk and kinds == {"no-launch"} and not has_launched and other.launches_at_full_size():
            return f"it launches a kernel only at the full size, {self._file.full}, which does not fit here"
        if not self.is_shrunk or kinds & AT_ANY_SIZE:
            return None
        if kinds & {*FAULTS, "shape"} and (at_full_size := other.failure_at_full_size()):
            return None if at_full_size.kind in kinds else wrong(at_full_size, "size")
        has_right_shape = "shape" in kinds and other.has_right_shape_at_full_size()
        with contextlib.suppress(ContextLost):  # a GPU stops at the first fault, but it can run the full size
            if not self._job.resized and (needed := other.size_that_it_needs(kinds <= FAULTS)):
                return needed
        if kinds - FAULTS - ({"shape"} if has_right_shape else set()):
            return None
        first_line = findings[0].message.partition("\n")[0]
        return (
            f"it may be written for the full size alone, {self._file.full}, which does not fit here. It fails at "
            f"{self._sized}, but a sample of the full size does not show that. What failed: {first_line}"
        )
