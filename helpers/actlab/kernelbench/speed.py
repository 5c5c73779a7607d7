"""Times a solution that was found right, at one size."""

import dataclasses
from typing import Any

import torch

from .. import nn, tasks
from ..checking.inputs import Case, cast
from ..checking.problem import problem_for
from ..checking.runner import Runner
from ..timing.results import EAGER, Results
from ..timing.sweep import Sweep
from ..timing.workloads import Forward, Given
from .posed import PosedProblem

YOURS = "yours"
_ROWS, _WIDTH = 32768, 8192


class _Posed(Given):
    def __init__(self, task: tasks.Task, inputs: list[Any], problem: PosedProblem) -> None:
        super().__init__(task, inputs)
        self._problem = problem

    def renew(self) -> None:
        """From the problem itself, since reordering the values would spoil a triangular matrix."""
        for old, new in zip(self.inputs, self._problem.drawn_again(), strict=False):
            if isinstance(old, torch.Tensor) and old.is_contiguous():
                old.data.copy_(new)


def time_solution(runner: Runner) -> Sweep:
    """A problem file's solution at the posed shape, and a task's at one that fits any card."""
    problem, signature = runner.problem, runner.signature
    task = dataclasses.replace(problem.task, signature=signature)
    sweep = Sweep(problem.task)
    if not (task.model or isinstance(problem, PosedProblem)):
        row_bytes = 2 * Forward.tensors_at_peak(signature) * signature.main.dtype.itemsize * _WIDTH
        shape = signature.fit((min(_ROWS, torch.cuda.mem_get_info()[0] // row_bytes), _WIDTH))
        ours = {"actlab": task.operator} if task.operator else {}
        sweep.measure_size(Forward(task, shape, signature.main.dtype), {YOURS: problem.candidate, **ours})
        return sweep
    shape = (tasks.MODEL_BATCH, tasks.MODEL_WIDTH)
    drawn = f"torch.randn{shape}{cast(signature.main.dtype)}"
    case = Case({"x": drawn}, shape) if task.model else runner.ordinary[0]
    arguments = runner.arguments(case)
    x = runner.main(arguments)
    candidate, reference = problem.functions(x)
    contenders = {YOURS: candidate}
    if task.model:
        model = nn.FusedChain(tasks.MODEL_WIDTH, tasks.MODEL_WIDTH, tasks.MODEL_WIDTH).to("cuda", x.dtype)
        contenders["actlab"] = problem_for(model, task, runner.device).functions(x)[0]
    given = dataclasses.replace(task, reference=reference), list(arguments.values())
    sweep.measure_size(_Posed(*given, problem) if isinstance(problem, PosedProblem) else Given(*given), contenders)
    return sweep


def speedup_in(results: Results) -> float | None:
    times = {one.contender: one.median_ms for one in results.measurements}
    return round(times[EAGER] / times[YOURS], 3) if {EAGER, YOURS} <= times.keys() else None
