"""The child process that runs a solution file. It tells its parent each step before taking it."""

import contextlib
import dataclasses
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from .. import tasks
from ..checking.agreement import Tolerance, Unjudgeable
from ..checking.gpu_errors import other_gpu_library
from ..checking.problem import Problem
from ..checking.report import WRONG, Finding
from ..checking.runner import Isolation, Runner
from ..common.errors import BuildError, UnsupportedError
from ..compiler import toolchain
from . import as_cuda, own_test, solution_file
from .against_problem import AgainstProblem
from .events import (
    LOAD,
    OWN_TEST,
    SIZES,
    SPEED,
    Building,
    Event,
    Finished,
    FullSizeLeft,
    Job,
    NeedsFullSize,
    Starting,
    Trying,
)
from .gpu_lock import GpuLock
from .inline import Builder
from .speed import YOURS, speedup_in, time_solution

_NEEDS_THE_WHOLE_CARD = (SPEED, "large", "huge")


class Worker:
    def __init__(self, job: Job, tell: Callable[[Event], None]) -> None:
        self._job, self._tell = job, tell
        self._check, self._report = job.check, job.check.report
        self._device = toolchain.device()
        self._gpu_lock = GpuLock(self._device, self._off_the_clock)
        self._builder = Builder(self._device, self._building)
        self._against: AgainstProblem | None = None
        self._model_class: Any = None

    def run(self) -> None:
        self._gpu_lock.take(alone=self._job.at_full_size)
        runner, left = self._load(), list(self._job.steps)
        while runner and left:
            step = left.pop(0)
            self._tell(Starting(step))
            self._gpu_lock.take(alone=step in _NEEDS_THE_WHOLE_CARD or self._job.at_full_size)
            can_go_on = self._run_step(step, runner)
            if self._note_build_errors() or self._report.unjudged:
                break
            self._tell(Finished(self._check, left, needs_new_process=not can_go_on))
            if not can_go_on:
                return
        self._tell(Finished(self._check, []))

    def _run_step(self, step: str, runner: Runner) -> bool:
        if step == SPEED:
            return self._time(runner)
        if step == SIZES:
            self._drop_findings_of_shrinking(runner)
        elif step == OWN_TEST:
            with contextlib.suppress(Unjudgeable, UnsupportedError, torch.OutOfMemoryError):
                self._report.passes_kernelbench = self._passes_own_test(runner)
        else:
            return self._check.run(step, runner)
        return True

    def _drop_findings_of_shrinking(self, runner: Runner | None) -> None:
        wrong = [one for one in self._report.findings if one.level == WRONG]
        if self._against and wrong:
            reasons = (
                self._against.why_shrinking_explains(one, self._job.file, self._model_class, runner) for one in wrong
            )
            if all(found := list(reasons)):
                self._report.findings, self._report.not_tried, self._report.unjudged = [], [], found[0]
                self._tell(NeedsFullSize())

    def _passes_own_test(self, runner: Runner) -> bool | None:
        if self._against:
            return self._against.passes_own_test(self._model_class, runner)
        return own_test.passes_for_task(runner)

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        with self._gpu_lock.paused(), self._off_the_clock():
            yield

    @contextlib.contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        self._tell(Building(True))
        try:
            yield
        finally:
            self._tell(Building(False))

    def _load(self) -> Runner | None:
        path = self._job.file
        self._take_over_builds(str(path.parent))
        sys.path.insert(0, str(path.parent))
        self._tell(Starting(LOAD))
        try:
            if self._job.reference:
                self._against = self._read_problem(self._job.reference)
            module = solution_file.run_file(path, self._against.prepare if self._against else lambda _: None)
            if not callable(getattr(module, "ModelNew", None)):
                raise Unjudgeable("it defines no ModelNew")
            self._model_class = module.ModelNew
            problem = self._problem(module.ModelNew)
            problem.functions(torch.empty(problem.fit((16, 256)), device="meta"))
        except (Exception, SystemExit) as error:
            if not self._note_build_errors():
                self._note_load_error(error, path)
            return None
        if self._note_build_errors():
            return None
        isolation = Isolation(
            lambda line: self._tell(Trying(line)), self._builder.call_operator, self._builder.launch_switch
        )
        return Runner(problem, self._device, isolation, Tolerance.allowing(self._job.tolerance))

    def _read_problem(self, path: Path) -> AgainstProblem:
        with self._off_the_clock():
            against = AgainstProblem(path, self._device, self._job.at_full_size)
        self._report.sizes = against.sizes
        if self._device.type == "cuda" and (shapes := against.full_size_left):
            self._tell(FullSizeLeft(shapes, against.is_elementwise))
        return against

    def _take_over_builds(self, folder: str) -> None:
        from torch.utils import cpp_extension

        for name in ("load_inline", "load"):
            ours = as_cuda.for_callers_in(folder, getattr(self._builder, name), getattr(cpp_extension, name))
            setattr(cpp_extension, name, ours)
        cpp_extension.CUDA_HOME = cpp_extension.CUDA_HOME or "/usr/local/cuda"  # files ask, and fall back without it
        if self._device.type == "cpu":
            as_cuda.pretend_cuda(folder)
        else:
            torch.zeros(1, device=self._device)

    def _problem(self, model_class: Any) -> Problem:
        if self._job.task:
            return solution_file.problem_for_task(model_class, tasks.resolve(self._job.task), self._device)
        assert self._against
        return self._against.problem(model_class)

    def _note_build_errors(self) -> bool:
        """A failed build decides the verdict, whatever a fall-back answered after it."""
        for error in self._builder.errors[:1]:
            self._report.findings, self._report.not_tried = [], []
            if isinstance(error, UnsupportedError):
                self._report.unjudged = str(error)
            else:
                self._report.findings = [Finding(WRONG, "build", str(error), "")]
        return bool(self._builder.errors)

    def _note_load_error(self, error: BaseException, path: Path) -> None:
        lacking = other_gpu_library(error) if self._device.type == "cpu" else None
        if isinstance(error, Unjudgeable | UnsupportedError):
            self._report.unjudged = str(error)
        elif isinstance(error, ModuleNotFoundError):
            self._report.unjudged = f"it needs the package {error.name}, which is not installed"
        elif isinstance(error, torch.OutOfMemoryError):
            self._report.unjudged = "this card ran out of memory"
        elif lacking:
            self._report.unjudged = f"it needs a GPU: the emulator lacks {lacking}"
        else:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            place = f" at line {lines[-1]}" if lines else ""
            message = (
                str(error) if isinstance(error, BuildError) else f"It raised {type(error).__name__}{place}: {error}"
            )
            finding = Finding(WRONG, "build", message, "")
            if self._against and self._model_class:  # its constructor may insist on the full size
                refusal = dataclasses.replace(finding, kind="raises", message=f"{type(error).__name__}: {error}")
                self._report.unjudged = self._against.why_shrinking_explains(refusal, path, self._model_class, None)
            if self._report.unjudged:
                self._tell(NeedsFullSize())
            else:
                self._report.findings.append(finding)

    def _time(self, runner: Runner) -> bool:
        if self._device.type != "cuda" or not self._report.ok:
            self._report.not_tried += ["speed"] if self._report.ok else []
            return True
        if self._against and self._against.is_shrunk:
            return True  # it says little at a smaller size
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                sweep = time_solution(runner)
        except torch.OutOfMemoryError:
            self._report.not_tried.append("speed, for lack of GPU memory")
            return True
        self._report.speed = repr(sweep.results).splitlines()
        self._report.speedup = speedup_in(sweep.results)
        if YOURS in sweep.wrong:
            cause = "It is right on the checker's smaller inputs."
            self._report.findings.append(Finding(WRONG, "timed-output", sweep.wrong[YOURS], cause))
        return True


def main(watcher: Connection) -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this process is the one to go
    Worker(watcher.recv(), watcher.send).run()
    os._exit(0)  # a thread or an exit hook of the file must not hold the process
