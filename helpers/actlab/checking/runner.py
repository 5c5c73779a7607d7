"""Runs a candidate on one input, under guard, and says how its answer missed, if it did."""

import contextlib
import re
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..common.errors import BuildError, KernelError, UnsupportedError
from ..emulator.redzones import POISON, RedzoneAllocations, copy_with_redzones, redzones
from ..emulator.runtime import Launch
from ..emulator.session import Session
from .problem import Problem, Unjudgeable


@dataclass(frozen=True)
class Tolerance:
    absolute: float
    relative: float


# Beyond ROUGH an answer is wrong. Between CLOSE and ROUGH it is an approximation.
ROUGH, CLOSE, RELATIVE = Tolerance(2e-3, 1e-2), Tolerance(1e-5, 2e-5), Tolerance(1e-36, 1e-3)


@dataclass(frozen=True)
class Miss:
    line: str
    message: str
    kind: str | None = None  # None where only the numbers differ
    got: str | None = None
    wanted: str | None = None
    numbers: tuple[Tensor, Tensor, Tensor, Tensor] | None = None  # x, got, wanted, and where they differ


class Missed(Exception):
    def __init__(self, miss: Miss) -> None:
        self.miss = miss


class ContextLost(Exception):
    """CUDA has stopped working in this process. Its argument is the Miss that did it."""


class Trial:
    def __init__(self, problem: Problem, device: torch.device, *, isolated: bool = False) -> None:
        self.problem, self.device = problem, device
        self.isolated = isolated  # in a process of its own, which may be lost
        self.announce: Callable[[str], None] = lambda line: None
        self.launches: list[Launch] = []  # of the last run, as the emulator saw them
        self.seconds, self.elements = 0.0, 0  # of the last run
        self.values_failed: str | None = None  # the kind of the finding, if ordinary values gave one
        self.own_kernels: list[str] = []  # names in a solution file's source
        self.was_emulated = False  # on a GPU, that means that each small call is rehearsed first

    def shown(self, line: str) -> str:
        return line.replace("{to}", ".cuda()" if self.device.type == "cuda" else "")

    def arguments(self, line: str) -> dict[str, Any]:
        self.announce(self.shown(line))
        # Made on the CPU, so that reports are the same everywhere, unless that would take seconds.
        is_large = re.search(r"arange\(1.0, \d{8}", line)
        with self.device if is_large else contextlib.nullcontext():
            values = self.problem.arguments(line.replace("{to}", ""))
        return {name: copy_with_redzones(v, self.device) if isinstance(v, Tensor) else v for name, v in values.items()}

    def attempt(
        self, x: str, tolerance: Tolerance = ROUGH, *, plain: bool = False, reverse: bool = False
    ) -> Miss | None:
        """`x` is an expression, with `{to}` where the tensor moves to the device."""
        line = self.problem.line(x, plain)
        arguments = self.arguments(line)
        try:
            got = self.run(line, arguments, reverse=reverse)
        except Missed as missed:
            return missed.miss
        return self.compare(line, arguments, got, tolerance)

    def run(self, line: str, arguments: dict[str, Any], *, reverse: bool = False) -> Any:
        """The candidate's answer. Raises Missed if it failed or touched what it should not."""
        candidate, _ = self.problem.functions(arguments["x"])
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        before = {name: value.detach().clone() for name, value in tensors.items()}
        self.elements = arguments["x"].numel()
        with self.guarded(line, reverse=reverse) as made:
            got = candidate(*arguments.values())
        for name, tensor in [*tensors.items(), *(("the output", tensor) for tensor in made)]:
            for margin, side in zip(redzones(tensor) or (), ("before the start", "past the end"), strict=False):
                if bool((margin != POISON).any()):
                    raise Missed(Miss(self.shown(line), f"It wrote {side} of {name}.", "out-of-bounds"))
        for name, value in tensors.items():
            if not self.problem.may_change(name) and not same_values(value, before[name]):
                raise Missed(Miss(self.shown(line), f"The call changed {name}.", "input-changed"))
        return got

    @contextlib.contextmanager
    def guarded(self, line: str, *, reverse: bool = False) -> Iterator[list[Tensor]]:
        made: list[Tensor] = []
        guard = RedzoneAllocations(lambda tensor, source: made.append(tensor) if source is None else None)
        start = time.perf_counter()
        with Session(reverse=reverse) as session, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                with guard:
                    yield made
                self.synchronize()
                if session.faults:
                    raise session.faults[0]
                if refusal := self._unchecked_launch_error():
                    raise KernelError(f"CUDA refused a launch, and the code did not notice: {refusal}", "bad-launch")
            except (BuildError, Unjudgeable):
                raise
            except (Exception, SystemExit) as error:
                raise Missed(self._failure(line, error)) from None
            finally:
                self.launches, self.seconds = session.launches, time.perf_counter() - start
                self.was_emulated |= bool(self.launches)

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def _unchecked_launch_error(self) -> str | None:
        """Such an error waits for PyTorch's next kernel, which would be one of the checker's own."""
        try:
            torch.ones(1, device=self.device)
        except torch.AcceleratorError as error:
            return str(error).splitlines()[0]
        return None

    def _failure(self, line: str, error: BaseException) -> Miss:
        if isinstance(error, KernelError):
            return Miss(self.shown(line), str(error), error.kind)
        text = (str(error).strip().splitlines() or [""])[0][:300]
        if isinstance(error, torch.OutOfMemoryError) or ": out of memory on " in text:
            raise UnsupportedError("this machine ran out of memory")
        if self.isolated and self.device.type == "cpu" and (name := other_gpu_library(error)):
            raise UnsupportedError(f"it needs a GPU: the emulator lacks {name}")
        try:
            self.synchronize()
        except RuntimeError:
            kind = "misaligned" if "misaligned" in text else "out-of-bounds" if "illegal mem" in text else "crash"
            raise ContextLost(Miss(self.shown(line), f"The GPU stopped it: {text}", kind)) from None
        self._unchecked_launch_error()  # clears it
        return Miss(self.shown(line), f"It raised {type(error).__name__}: {text}", "raises")

    def reference(self, arguments: dict[str, Any], dtype: torch.dtype | None = None) -> Any:
        def prepared(value: Any) -> Any:
            is_float = isinstance(value, Tensor) and value.is_floating_point()
            return value.to(dtype or value.dtype, copy=True) if is_float else value

        try:
            return self.problem.functions(arguments["x"])[1](*map(prepared, arguments.values()))
        except (Unjudgeable, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise ReferenceFailed(f"the reference raised {type(error).__name__}: {error}") from None

    def compare(self, line: str, arguments: dict[str, Any], got: Any, tolerance: Tolerance) -> Miss | None:
        x, line = arguments["x"], self.shown(line)
        own = self.reference(arguments)
        if not isinstance(own, Tensor):
            raise Unjudgeable(f"the reference returns {type(own).__name__}, and only a tensor can be compared")
        if not isinstance(got, Tensor) or (got.shape, got.dtype, got.device) != (own.shape, own.dtype, own.device):
            got_text, wanted_text = (_describe(value, own) for value in (got, own))
            return Miss(line, f"It returned {got_text}, wanted {wanted_text}.", "shape", got_text, wanted_text)
        wanted = own
        if own.numel() <= 1 << 21 and own.is_floating_point():
            with contextlib.suppress(ReferenceFailed):
                wanted = self.reference(arguments, torch.float64)
        bad = differs(got, wanted, tolerance)
        # Where the reference itself is imprecise, or makes a NaN of a number, nothing is graded.
        if wanted is not own:
            bad &= ~differs(own, wanted, Tolerance(tolerance.absolute / 4, tolerance.relative / 4))
        bad &= ~wanted.isnan() | (x.isnan() if self.problem.is_elementwise and x.shape == bad.shape else False)
        return numbers_miss(line, "y", x, got, wanted, bad)


class ReferenceFailed(Unjudgeable):
    """The reference does not take this input."""


def other_gpu_library(error: BaseException) -> str | None:
    """The GPU library, or the part of torch.cuda, that an error came out of."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if module.split(".")[0] in ("triton", "cupy", "numba", "pycuda", "tilelang", "cutlass"):
            return str(module.split(".")[0])
        if module.startswith("torch.cuda"):
            return f"torch.cuda.{frame.f_code.co_qualname.removesuffix('.__new__').removesuffix('.__init__')}"
    return None


def _describe(value: Any, like: Tensor) -> str:
    if not isinstance(value, Tensor):
        return type(value).__name__
    place = f" on {value.device}" if value.device != like.device else ""
    return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape)}{place}"


def same_values(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all()))


def differs(got: Tensor, wanted: Tensor, tolerance: Tolerance) -> Tensor:
    rounding = 4 * torch.finfo(got.dtype).eps if got.is_floating_point() and got.element_size() == 2 else 0.0
    absolute, relative = tolerance.absolute + rounding, tolerance.relative + rounding
    return ~torch.isclose(got.to(wanted.dtype), wanted, relative, absolute, equal_nan=True)


def numbers_miss(line: str, name: str, x: Tensor, got: Tensor, wanted: Tensor, bad: Tensor) -> Miss | None:
    if not bad.any():
        return None
    got, wanted, x = got.detach(), wanted.detach(), x.detach()
    first = int(bad.flatten().byte().argmax())
    index = tuple(int(i) for i in torch.unravel_index(torch.tensor(first), bad.shape)) if bad.dim() else ()
    place = f"{name}[{', '.join(map(str, index))}]" if index else name
    wanted_text = number(wanted[index])
    count = f" {int(bad.sum()):,} of {bad.numel():,} elements" if bad.numel() > 1 else ""
    if bool((got[index].clone().reshape(1).view(torch.uint8) == POISON).all()):
        message = f"{place} was never written, wanted {wanted_text}.{count}{' differ.' * bool(count)}"
        return Miss(line, message, "unwritten", "never written", wanted_text)
    digits = next((d for d in (5, 7) if number(got[index], d) != number(wanted[index], d)), 9)
    got_text, wanted_text = number(got[index], digits), number(wanted[index], digits)
    at = f"For x = {number(x[index])}, " if x.shape == bad.shape else ""
    message = f"{at}{place} is {got_text}, wanted {wanted_text}.{count}{' differ.' * bool(count)}"
    return Miss(line, message, None, got_text, wanted_text, (x, got, wanted, bad))


def number(value: Tensor, digits: int = 5) -> str:
    return f"{value.item() + 0.0:.{digits}g}"  # adding zero drops the sign of one
