"""The child process that runs a solution file. It tells its parent each step before taking it."""

import contextlib
import dataclasses
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import torch

from .. import nn, tasks
from ..checking.causes import CAUSES
from ..checking.check import run_probe
from ..checking.problem import Problem, Unjudgeable, problem_for
from ..checking.report import WRONG, Finding, Report
from ..checking.runner import Trial, other_gpu_library
from ..common.errors import BuildError, UnsupportedError
from ..compiler import toolchain
from ..timing.benchmark import WRONG_RESULT, measure_size, provenance
from ..timing.results import Results
from ..timing.workloads import Given
from . import as_cuda, solution_file
from .inline import Builder

_TIMED_SHAPE = (32768, 8192)


class Worker:
    def __init__(self, job: dict[str, Any], events: TextIO) -> None:
        self._job, self._events = job, events
        self._report = Report.from_dict(job["report"])
        self._builder = Builder(toolchain.device(), self._building)
        self._device = toolchain.device()

    def run(self) -> None:
        trial = self._load()
        for name in self._job["probes"] if trial else []:
            assert trial
            self._tell(probe=name, input=None)
            can_go_on = self._time(trial) if name == "speed" else run_probe(name, trial, self._report)
            can_go_on = not self._note_build_errors() and can_go_on
            self._tell(report=self._report.to_dict(), values_failed=trial.values_failed, finished=name)
            if not can_go_on:
                has_ended = self._report.unjudged or self._builder.errors
                self._tell(done=bool(has_ended), restart=not has_ended)
                return
        self._tell(report=self._report.to_dict(), done=True)

    def _tell(self, **event: Any) -> None:
        print(json.dumps(event), file=self._events, flush=True)

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        self._tell(building=True)
        try:
            yield
        finally:
            self._tell(building=False)

    def _load(self) -> Trial | None:
        path = Path(self._job["file"])
        self._take_over_builds(str(path.parent))
        sys.path.insert(0, str(path.parent))
        self._tell(probe="load")
        try:
            module = solution_file.run_file(path, "solution")
            if not callable(getattr(module, "ModelNew", None)):
                raise Unjudgeable("it defines no ModelNew")
            problem = self._problem(module.ModelNew)
            problem.functions(torch.empty(problem.fit((16, 256)), device="meta"))
        except (Exception, SystemExit) as error:
            if not self._note_build_errors():
                self._note_load_error(error, path)
            return None
        if self._note_build_errors():
            return None
        trial = Trial(problem, self._device, isolated=True)
        trial.announce = lambda line: self._tell(input=line)
        trial.values_failed = self._job["values_failed"]
        trial.own_kernels = [
            name
            for source in self._builder.sources
            for name in re.findall(r"__global__[^;{]*?void\s+(\w+)", source.code)
        ]
        return trial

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
        if self._job["task"]:
            return solution_file.problem_for_task(model_class, tasks.resolve(self._job["task"]), self._device)
        return solution_file.problem_for_reference(model_class, Path(self._job["reference"]), self._device)

    def _note_build_errors(self) -> bool:
        """A failed build decides the verdict, whatever a fall-back answered after it."""
        for error in self._builder.errors[:1]:
            self._report.findings, self._report.not_tried = [], []
            if isinstance(error, UnsupportedError):
                self._report.unjudged = str(error)
            else:
                self._report.findings = [Finding(WRONG, "build", str(error), CAUSES["build"])]
        return bool(self._builder.errors)

    def _note_load_error(self, error: BaseException, path: Path) -> None:
        lacking = other_gpu_library(error) if self._device.type == "cpu" else None
        if isinstance(error, Unjudgeable | UnsupportedError):
            self._report.unjudged = str(error)
        elif isinstance(error, ModuleNotFoundError):
            self._report.unjudged = f"it needs the package {error.name}, which is not installed"
        elif lacking:
            self._report.unjudged = f"it needs a GPU: the emulator lacks {lacking}"
        else:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            place = f" at line {lines[-1]}" if lines else ""
            message = (
                str(error) if isinstance(error, BuildError) else f"It raised {type(error).__name__}{place}: {error}"
            )
            self._report.findings.append(Finding(WRONG, "build", message, "The file fails before any kernel can run."))

    def _time(self, trial: Trial) -> bool:
        if self._device.type != "cuda" or not self._report.ok:
            self._report.not_tried += ["speed"] if self._report.ok else []
            return True
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                results = _timings(trial)
        except torch.OutOfMemoryError:
            self._report.not_tried.append("speed, for lack of GPU memory")
            return True
        self._report.speed = repr(results).splitlines()
        if failure := next((note for note in results.notes if note.startswith("yours") and WRONG_RESULT in note), None):
            cause = "It is right on the checker's inputs, but not at this size or when called in a tight loop."
            self._report.findings.append(Finding(WRONG, "timed-output", failure, cause))
        return True


def _timings(trial: Trial) -> Results:
    problem, task = trial.problem, trial.problem.task
    if problem.own_inputs:
        inputs = list(trial.arguments(problem.line(problem.own_inputs[0], False)).values())
    elif problem.is_elementwise:
        rows = min(_TIMED_SHAPE[0], torch.cuda.mem_get_info()[0] // (12 * 4 * _TIMED_SHAPE[1]))
        inputs = [torch.randn(rows, _TIMED_SHAPE[1], device="cuda")]
    else:
        inputs = list(trial.arguments(f"x = torch.randn({tasks.MODEL_BATCH}, {tasks.MODEL_WIDTH})").values())
    candidate, reference = problem.functions(inputs[0])
    contenders = {"yours": candidate}
    if task.operator and problem.is_elementwise:
        contenders["actlab"] = task.operator
    elif task.operator:
        ours = nn.FusedChain(tasks.MODEL_WIDTH, tasks.MODEL_WIDTH, tasks.MODEL_WIDTH).cuda()
        contenders["actlab"] = problem_for(ours, task).functions(inputs[0])[0]
    timed = task if problem.is_elementwise else dataclasses.replace(task, reference=reference)
    results = Results(task.name, provenance(task), [])
    measure_size(results, Given(timed, inputs, is_elementwise=problem.is_elementwise), contenders)
    return results


if __name__ == "__main__":
    with os.fdopen(int(sys.argv[1]), "w") as pipe:
        Worker(json.load(sys.stdin), pipe).run()
    os._exit(0)  # a thread or an exit hook of the file must not hold the process
