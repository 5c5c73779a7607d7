"""Probes of how a call behaves: memory between calls, streams, launches."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from ..compiler.classic.launch_switch import LaunchSwitch
from ..operators.gradients import as_tuple
from .agreement import ReferenceRefused, comparable
from .failure import CallFailed, ContextLost, Failure
from .findings import fragile, wrong
from .inputs import Case
from .report import Finding
from .runner import Runner, same_values

# The functions of CUDA's runtime and driver that start a kernel, as the profiler names them.
_LAUNCH_FUNCTIONS = ("cudaLaunch", "cuLaunch", "cudaGraphLaunch", "cuGraphLaunch")
_OVERWRITES = "The second call overwrote the result of the first."
AT_FULL_SHAPE = "the problem's full shape"


def state(runner: Runner) -> Iterator[Finding | str]:
    """Runs before all others, which a remembered result would make fail for the wrong reason."""
    case = runner.ordinary[0]
    runner.screen(case)
    arguments, line = runner.arguments(case), case.line(runner.device)
    expected, x = runner.expected(arguments), runner.main(arguments)
    try:
        answer = runner.run(case, arguments)
        if runner.compare(case, arguments, expected, answer) or not x.is_floating_point() or 0 in x.stride():
            return
        given = {value.untyped_storage().data_ptr() for value in arguments.values() if isinstance(value, torch.Tensor)}
        # An input may come back as it is, where the reference changes nothing.
        first = {
            place: one for place, one in enumerate(as_tuple(answer)) if one.untyped_storage().data_ptr() not in given
        }
        kept = {place: one.clone() for place, one in first.items()}
        x.data.copy_(comparable(x).flatten().flip(0).view(x.shape) * 0.5)
        expected = runner.expected(arguments)
        answer = runner.run(case, arguments)
    except (CallFailed, ReferenceRefused):
        return  # the next probe meets it again, and makes it small
    failure, second = runner.compare(case, arguments, expected, answer), as_tuple(answer)
    if failure and failure.kind == "shape":
        return
    if failure and any(same_values(second[place], one) for place, one in kept.items()):
        message = f"After the values of {runner.signature.main.name} changed, it returned the old result."
        fresh = {name: one.clone() if isinstance(one, torch.Tensor) else one for name, one in arguments.items()}
        cause = None
        with contextlib.suppress(CallFailed):
            if not runner.compare(case, fresh, expected, runner.run(case, fresh)):
                cause = "It is right on a copy of the new values at another address, so it goes by the address."
        yield wrong(Failure(line, message), "cached-result", cause)
    elif any(
        not same_values(one, kept[place]) or (one.numel() and one.data_ptr() == second[place].data_ptr())
        for place, one in first.items()
    ):
        yield wrong(Failure(line, "Two calls returned the same memory."), "reused-output", _OVERWRITES)


def stream(runner: Runner) -> Iterator[Finding | str]:
    case = runner.ordinary[0]
    if runner.was_emulated:
        runner.attempt(case)
        if stray := next((launch for launch in runner.launches if not launch.on_current_stream), None):
            message = f"{stray.kernel} is not launched on PyTorch's current stream."
            cure = "A launch takes its stream as the fourth value between <<< and >>>."
            yield fragile(Failure(case.line(runner.device), message), "stream", cure)
    elif runner.device.type == "cuda":
        arguments = runner.arguments(case)
        x = runner.main(arguments)
        candidate, values = runner.problem.functions(x)[0], x.clone()
        with torch.cuda.stream(torch.cuda.Stream()):
            for pause in (0, 40_000_000):  # the first round only warms up, since that may wait for the device
                x.zero_()
                torch.cuda.synchronize()
                torch.cuda._sleep(pause)  # a kernel on any other stream runs now, and reads the zeros
                x.copy_(values)
                got = candidate(*arguments.values())
                torch.cuda.synchronize()
        if failure := runner.compare(case, arguments, runner.expected(arguments), got):
            message = "On a side stream, it ran before its input was ready."
            yield fragile(dataclasses.replace(failure, message=message, explain=None), "stream")
    else:
        yield "streams, which need a GPU or an emulated kernel"


def launched(runner: Runner) -> Iterator[Finding | str]:
    if runner.device.type == "cuda" and not runner.was_emulated:
        yield "reads out of bounds and races, which the emulator finds (ACTLAB_DEVICE=cpu)"
    if runner.device.type == "cpu":
        yield "a real GPU"
    if shape := runner.problem.full_shape:
        yield f"{AT_FULL_SHAPE}, {' x '.join(map(str, shape))}"
    if not runner.isolation:
        return  # only a solution file promises a kernel
    cases = [runner.ordinary[0], *([runner.problem.case((1024, 1024))] if runner.signature.is_resizable else [])]
    if not any(runner.was_emulated or _launches_own_kernel(runner, case) for case in cases):
        yield wrong(Failure(cases[0].line(runner.device), "No kernel of its own was launched."), "no-launch")
    elif is_right_without_kernels(runner, runner.isolation.launch_switch):
        if runner.was_emulated or runner.was_interpreted or runner.isolation.launch_switch.has_skipped:
            message = "Its result is just as right when none of its kernels runs."
            yield wrong(Failure(cases[0].line(runner.device), message), "no-launch")
        else:
            yield "whether the result depends on its kernel, which is not launched with <<< >>>"


def is_right_without_kernels(runner: Runner, switch: LaunchSwitch) -> bool:
    try:
        with switch.off():
            return not any(runner.attempt_if_accepted(case, edge_blocks=-1) for case in _varied(runner))
    except ContextLost:
        raise ContextLost(None) from None  # PyTorch took an unwritten result for indices, which is no one's fault


def _varied(runner: Runner) -> list[Case]:
    """A kernel may rightly serve only some sizes, and leave the others to PyTorch."""
    shapes = [(1024, 1024), (3, 5), (4099,)] if runner.signature.is_resizable else []
    return [*runner.ordinary, *map(runner.problem.case, shapes)]


def _launches_own_kernel(runner: Runner, case: Case) -> bool:
    runner.attempt_if_accepted(case)  # on a GPU too: the profiler would hide a fault behind an error of its own
    if runner.device.type == "cpu":
        return runner.was_emulated or runner.was_interpreted
    arguments = runner.arguments(case)
    with warnings.catch_warnings(action="ignore"), torch.profiler.profile() as profile:
        torch.ones(1, device=runner.device)
        with contextlib.suppress(CallFailed):
            runner.run(case, arguments)
    launches = [event for event in profile.events() if event.name.startswith(_LAUNCH_FUNCTIONS)]
    # With no launch seen at all, not even that of torch.ones, the profiler does not work here.
    return not launches or not all(map(_is_inside_pytorch, launches))


def _is_inside_pytorch(event: Any) -> bool:
    return event is not None and (event.name.startswith("aten::") or _is_inside_pytorch(event.cpu_parent))
