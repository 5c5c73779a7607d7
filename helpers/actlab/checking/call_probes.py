"""Probes of how a call behaves: memory between calls, thread order, streams, launches, gradients."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import inputs
from .causes import fragile, wrong
from .report import Finding
from .runner import ROUGH, Miss, Missed, ReferenceFailed, Trial, differs, numbers_miss, same_values

_LIBRARY_KERNEL = re.compile(r"at::|at_cuda|gemm|gemv|nvjet|cutlass|cublas|cudnn|splitK|^Mem", re.IGNORECASE)


def _ordinary(trial: Trial) -> tuple[str, dict[str, Any]]:
    line = trial.problem.line(inputs.ordinary(trial.problem)[0], False)
    return line, trial.arguments(line)


def state(trial: Trial) -> Iterator[Finding | str]:
    """Runs before all others, which a remembered result would make fail for the wrong reason."""
    line, arguments = _ordinary(trial)
    try:
        first = trial.run(line, arguments)
        if not isinstance(first, Tensor) or trial.compare(line, arguments, first, ROUGH):
            return
        kept, x = first.clone(), arguments["x"]
        if first.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
            return  # the input itself, which is right only where the reference changes nothing
        x.data.copy_(x.flatten().flip(0).view(x.shape) * (0.5 if x.is_floating_point() else 1))
        second = trial.run(line, arguments)
    except Missed:
        return  # the next probe meets it again, and makes it small
    shown = trial.shown(line)
    if trial.compare(line, arguments, second, ROUGH) and isinstance(second, Tensor) and same_values(second, kept):
        yield wrong(Miss(shown, "After the values of x changed, it returned the old result."), "cached-result")
    elif not same_values(first, kept) or (first.numel() and first.data_ptr() == second.data_ptr()):
        yield wrong(Miss(shown, "Two calls returned the same memory."), "reused-output")


def race(trial: Trial) -> Iterator[Finding | str]:
    """A GPU promises no order, so an answer that depends on one is wrong there sooner or later."""
    if not trial.was_emulated:
        return
    emulated = trial if trial.device.type == "cpu" else Trial(trial.problem, torch.device("cpu"))
    forwards, backwards = (emulated.attempt(inputs.ordinary(trial.problem)[0], reverse=way) for way in (False, True))
    if (miss := forwards or backwards) and not (forwards and backwards):
        message = f"It is wrong only when a block's threads run {'in order' if forwards else 'in reverse'}."
        yield wrong(Miss(miss.line, message, "race", miss.got, miss.wanted), "race")
    elif forwards and backwards and forwards.numbers and backwards.numbers:
        message = f"Its answer depends on the order in which a block's threads run. {forwards.message}"
        if differs(forwards.numbers[1], backwards.numbers[1], ROUGH).any():
            yield wrong(Miss(forwards.line, message, "race", forwards.got, forwards.wanted), "race")


def stream(trial: Trial) -> Iterator[Finding | str]:
    line, arguments = _ordinary(trial)
    if trial.was_emulated:
        trial.attempt(inputs.ordinary(trial.problem)[0])
        if stray := next((launch for launch in trial.launches if not launch.on_current_stream), None):
            yield fragile(
                Miss(trial.shown(line), f"{stray.kernel} is not launched on PyTorch's current stream."), "stream"
            )
    elif trial.device.type == "cuda":
        candidate, x = trial.problem.functions(arguments["x"])[0], arguments["x"]
        values = x.clone()
        with torch.cuda.stream(torch.cuda.Stream()):
            for pause in (0, 40_000_000):  # the first round only warms up, since that may wait for the device
                x.zero_()
                torch.cuda.synchronize()
                torch.cuda._sleep(pause)  # a kernel on any other stream runs now, and reads the zeros
                x.copy_(values)
                got = candidate(*arguments.values())
                torch.cuda.synchronize()
        if miss := trial.compare(line, arguments, got, ROUGH):
            yield fragile(
                Miss(miss.line, "On a side stream, it ran before its input was ready.", None, miss.got, miss.wanted),
                "stream",
            )
    else:
        yield "streams, which need a GPU or an emulated kernel"


def launched(trial: Trial) -> Iterator[Finding | str]:
    if trial.device.type == "cuda" and not trial.was_emulated:
        yield "reads out of bounds and races, which the emulator finds (ACTLAB_DEVICE=cpu)"
    if trial.device.type == "cpu":
        yield "a real GPU"
    if not trial.isolated:
        return  # only a solution file promises a kernel
    sizes = [] if trial.problem.own_inputs else [inputs.wave(trial.problem, (1024, 1024))]
    for x in [inputs.ordinary(trial.problem)[0], *sizes]:
        if trial.was_emulated or _launches_own_kernel(trial, x):
            return
    line = trial.shown(trial.problem.line(inputs.ordinary(trial.problem)[0], False))
    yield wrong(Miss(line, "No kernel of its own was launched."), "no-launch")


def _launches_own_kernel(trial: Trial, x: str) -> bool:
    if trial.device.type == "cpu":
        trial.attempt(x)
        return trial.was_emulated
    with warnings.catch_warnings(action="ignore"), torch.profiler.profile() as profile:
        trial.attempt(x)
    names = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    is_own = re.compile("|".join([r"(?!)", *(rf"(?<!native::)\b{name}\b" for name in trial.own_kernels)]))
    # With no kernel seen at all, not even the reference's, the profiler does not work here.
    return not names or any(is_own.search(name) or not _LIBRARY_KERNEL.search(name) for name in names)


def gradient(trial: Trial) -> Iterator[Finding | str]:
    shapes = [] if trial.problem.own_inputs else [inputs.wave(trial.problem, (3, 8))]
    for x in [*shapes, *inputs.ordinary(trial.problem)]:
        if trial.attempt(x):
            continue
        line = trial.problem.line(x, False)
        if miss := _gradient_miss(trial, line, expanded=False):
            yield fragile(miss, "no-gradient") if miss.kind in ("no-gradient", "raises") else wrong(miss, "gradient")
            return
        if miss := _gradient_miss(trial, line, expanded=True):
            yield fragile(
                Miss(miss.line, f"After y.sum().backward(): {miss.message}", None, miss.got, miss.wanted),
                "gradient-view",
            )
            return


def _gradient_miss(trial: Trial, line: str, *, expanded: bool) -> Miss | None:
    arguments, shown = trial.arguments(line), trial.shown(line)
    leaves = {
        name: value.requires_grad_()
        for name, value in arguments.items()
        if isinstance(value, Tensor) and value.is_floating_point() and not trial.problem.may_change(name)
    }

    def gradients(y: Tensor) -> list[Tensor | None]:
        if not y.requires_grad:
            return [None] * len(leaves)
        weights = torch.arange(y.numel(), device=y.device).cos().add(2).to(y.dtype).view(y.shape)
        grad_y = y.new_ones(()).expand(y.shape) if expanded else weights
        return list(torch.autograd.grad(y, list(leaves.values()), grad_y, allow_unused=True))

    candidate = trial.problem.functions(arguments["x"])[0]
    with torch.enable_grad():
        try:
            wanted = gradients(trial.reference(arguments))
        except RuntimeError as error:
            raise ReferenceFailed(f"the reference has no gradient: {error}") from None
        try:
            with trial.guarded(line):
                got = gradients(candidate(*arguments.values()))
        except Missed as missed:
            return missed.miss
    pairs = [(name, own, exact) for name, own, exact in zip(leaves, got, wanted, strict=True) if exact is not None]
    for name, own, exact in pairs:
        bad = None if own is None else differs(own, exact, ROUGH) & exact.isfinite()
        if (
            own is not None
            and bad is not None
            and (miss := numbers_miss(shown, f"{name}.grad", arguments["x"], own, exact, bad))
        ):
            return Miss(shown, miss.message, "gradient", miss.got, miss.wanted)
    missing = [name for name, own, _ in pairs if own is None]
    return Miss(shown, f"No gradient reaches {', '.join(missing)}.", "no-gradient") if missing else None
