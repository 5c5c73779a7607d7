"""The child process that runs a solution file. It tells its parent each step before taking it."""

import contextlib
import dataclasses
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from .. import tasks
from ..checking.agreement import Tolerance, Unjudgeable, without_tf32
from ..checking.check import PROBES, Check
from ..checking.failure import ContextLost
from ..checking.gpu_errors import lasting_error, other_gpu_library
from ..checking.problem import Problem
from ..checking.report import FRAGILE, WRONG, Finding, Report
from ..checking.runner import Isolation, Runner
from ..common import machine_faults
from ..common.errors import BuildError, UnsupportedError
from ..compiler import toolchain
from . import as_cuda, own_test, solution_file
from .against_problem import AgainstProblem
from .dependencies import Recorder
from .events import (
    ARGUMENTS,
    LENGTHS,
    LOAD,
    OWN_TEST,
    SIZES,
    SPEED,
    STEPS,
    Building,
    Changed,
    Event,
    Failed,
    Finished,
    FullSizeLeft,
    Job,
    NeedsFullSize,
    Starting,
    Trying,
    Unrepeatable,
)
from .gpu_lock import GpuLock
from .inline import Builder
from .posed import PosedProblem
from .problem_file import Sized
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
        self._steps_left = list(job.steps)
        self._recorder = Recorder(str(job.file.parent), tell)

    def run(self) -> None:
        self._gpu_lock.take(alone=self._job.at_full_size)
        is_loaded = self._load()
        while is_loaded and self._steps_left:
            step = self._steps_left.pop(0)
            self._tell(Starting(step))
            self._gpu_lock.take(alone=step in _NEEDS_THE_WHOLE_CARD or self._job.at_full_size)
            can_go_on = self._run_step(step, self._runner)
            self._note_missing_package()
            if self._note_build_errors() or self._report.unjudged:
                break
            self._tell(Finished(self._check, self._steps_left, needs_new_process=not can_go_on))
            if not can_go_on:
                return
        self._tell(Finished(self._check, []))

    def _run_step(self, step: str, runner: Runner) -> bool:
        """Says whether this process can go on."""
        if step in PROBES:
            return self._check.run(step, runner)
        if step == SPEED:
            return self._time(runner)
        try:
            with torch.no_grad(), without_tf32():
                if step == OWN_TEST:
                    self._run_own_test(runner)
                elif step == SIZES:
                    return self._confirm_findings(has_launched=runner.was_emulated) and not lasting_error(self._device)
                elif step == ARGUMENTS and self._against:
                    self._choose_arguments(self._against, runner)
                elif step == LENGTHS and self._against and self._report.ok:
                    for found in self._against.each_full_length(has_launched=runner.was_emulated):
                        self._check.note(found) if isinstance(found, str) else self._check.add(step, found)
        except (Unjudgeable, BuildError, torch.OutOfMemoryError, ContextLost) as error:
            self._tell(Unrepeatable())
            if step == LENGTHS:
                self._check.note("some of the problem's full lengths")
            if step == OWN_TEST and isinstance(error, ContextLost):
                self._report.passes_kernelbench = False
            return not isinstance(error, ContextLost)
        finally:
            if step != ARGUMENTS:  # a source that is made for each size need not build for every one
                self._builder.errors.clear()
        return True

    def _choose_arguments(self, against: AgainstProblem, runner: Runner) -> None:
        self._report.findings += against.choose_arguments(runner)
        if against.arguments != self._job.arguments:
            self._change(arguments=against.arguments)
            self._runner = self._runner_for(against.problem())
        problem = self._runner.problem
        if isinstance(problem, PosedProblem) and (names := problem.weights_not_varied):
            self._check.note(f"other values of {', '.join(names)}")

    def _change(self, **changes: Any) -> None:
        self._job = dataclasses.replace(self._job, **changes)
        self._tell(Changed(self._job))

    def _confirm_findings(self, *, has_launched: bool = False) -> bool:
        """Those at a smaller size may say nothing about the full one. False if all starts again at another."""
        wrong = [one for one in self._report.findings if one.level == WRONG]
        blame = self._against.blame_on_shrinking(wrong, has_launched=has_launched) if self._against and wrong else None
        if isinstance(blame, str):
            self._report.findings, self._report.not_tried, self._report.unjudged = [], [], blame
            self._tell(NeedsFullSize())
        elif isinstance(blame, Finding):
            self._report.findings = [blame, *(one for one in self._report.findings if one not in wrong)]
        elif isinstance(blame, Sized):
            cause = f"That does not happen on inputs of {blame}, which are more like the problem's own."
            finding = dataclasses.replace(wrong[0], level=FRAGILE, kind="size", cause=cause)
            self._check = Check(Report(self._report.candidate, self._report.reference, [finding]))
            self._report, self._steps_left = self._check.report, list(STEPS)
            self._change(resized=(blame.sizes, blame.held))
        return not isinstance(blame, Sized)

    def _run_own_test(self, runner: Runner) -> None:
        problem, dtype = runner.problem, self._job.settings.precision
        passes = self._against.passes_own_test(runner) if self._against else own_test.passes_for_task(runner, dtype)
        self._report.passes_kernelbench = passes
        if passes is False and self._report.ok and isinstance(problem, PosedProblem) and problem.weights_replaced:
            message = (
                f"From one seed, it draws other values than the reference for {', '.join(problem.weights_replaced)}."
            )
            cause = "It is right when it is given the reference's, which KernelBench's own test does not do."
            self._check.add(OWN_TEST, Finding(FRAGILE, "weights", message, cause))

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

    def _load(self) -> bool:
        path = self._job.file
        self._take_over_builds(str(path.parent))
        sys.path.insert(0, str(path.parent))
        self._tell(Starting(LOAD))
        self._recorder.start()
        try:
            if self._job.reference:
                self._against = self._read_problem(self._job.reference)
            module = solution_file.run_file(path, self._against.prepare if self._against else lambda _: None)
            if not callable(getattr(module, "ModelNew", None)):
                raise Unjudgeable("it defines no ModelNew")
            problem = self._problem(module.ModelNew)
            problem.functions(torch.empty(problem.fit((16, 256)), device="meta"))
            self._runner = self._runner_for(problem)
        except (Exception, SystemExit) as error:
            if not self._note_build_errors():
                self._note_load_error(error, path)
            return False
        return not self._note_build_errors()

    def _runner_for(self, problem: Problem) -> Runner:
        isolation = Isolation(
            lambda line: self._tell(Trying(line)), self._builder.call_operator, self._builder.launch_switch
        )
        return Runner(problem, self._device, isolation, Tolerance.allowing(self._job.settings.tolerance))

    def _read_problem(self, path: Path) -> AgainstProblem:
        with self._off_the_clock():
            against = AgainstProblem(path, self._device, self._job, self._runner_for)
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
            return solution_file.problem_for_task(
                model_class, tasks.resolve(self._job.task), self._device, self._job.settings.precision
            )
        assert self._against
        self._against.model_class = model_class
        return self._against.problem()

    def _note_missing_package(self) -> None:
        """A file that falls back to PyTorch without one may well launch a kernel with it."""
        if (missing := self._recorder.missing_modules) and any(
            one.kind == "no-launch" for one in self._report.findings
        ):
            self._report.findings, self._report.not_tried = [], []
            self._report.unjudged = f"it needs the package {missing[0]}, which is not installed"

    def _note_build_errors(self) -> bool:
        """A failed build decides the verdict, whatever a fall-back answered after it."""
        for error in self._builder.errors[:1]:
            self._report.findings, self._report.not_tried = [], []
            if isinstance(error, UnsupportedError):
                self._report.unjudged = str(error)
            else:
                self._report.findings = [Finding(WRONG, "build", str(error), "")]
            if (error.line or "").lstrip("# ").startswith("include"):  # that header may yet be installed
                self._tell(Unrepeatable())
        return bool(self._builder.errors)

    def _note_load_error(self, error: BaseException, path: Path) -> None:
        lacking = other_gpu_library(error) if self._device.type == "cpu" else None
        if isinstance(error, Unjudgeable | UnsupportedError):
            self._report.unjudged = str(error)
        elif lack := machine_faults.in_error(error):
            self._report.unjudged = lack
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
            if self._against and self._against.model_class:  # its constructor may insist on the full size
                refusal = Finding(WRONG, "raises", f"Its constructor raised {type(error).__name__}: {error}", "")
                self._report.findings = [refusal]
                self._tell(Starting(SIZES))
                if not self._confirm_findings():
                    self._tell(Finished(self._check, self._steps_left, needs_new_process=True))
                    return
            if not self._report.unjudged:
                self._report.findings = [Finding(WRONG, "build", message, "")]

    def _time(self, runner: Runner) -> bool:
        """Also a wrong solution that passes KernelBench's test, since its score counts that."""
        is_scored = self._against and self._report.passes_kernelbench
        if self._device.type != "cuda" or not (self._report.ok or is_scored):
            self._report.not_tried += ["speed"] if self._report.ok else []
            return True
        if self._against and self._against.full_size_left and not self._job.at_full_size:
            return True  # it is timed at the posed shape, later
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                if self._against and self._against.is_elementwise:
                    runner = self._runner_for(self._against.as_posed())
                sweep = time_solution(runner)
        except (torch.OutOfMemoryError, Unjudgeable):
            self._tell(Unrepeatable())
            self._report.not_tried.append("speed, for lack of GPU memory")
            return True
        self._report.speed = repr(sweep.results).splitlines() if self._report.ok else []
        self._report.speedup = speedup_in(sweep.results)
        if YOURS in sweep.wrong and self._report.ok:
            cause = "It is right on the checker's smaller inputs."
            self._report.findings.append(Finding(WRONG, "timed-output", sweep.wrong[YOURS], cause))
        return True


def main(watcher: Connection) -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this process is the one to go
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that the watcher sees what ended it
    sending = threading.RLock()  # any thread may open a file

    def tell(event: Event) -> None:
        with sending:
            watcher.send(event)

    try:
        Worker(watcher.recv(), tell).run()
    except Exception as error:
        tell(Failed(machine_faults.in_error(error) or f"the checker failed with {type(error).__name__}: {error}"))
    os._exit(0)  # a thread or an exit hook of the file must not hold the process
