"""Runs the reference and then the candidate on one input, and says how the candidate failed, if it did."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..common import machine_faults
from ..common.errors import BuildError, KernelError, UnsupportedError
from ..compiler.classic.launch_switch import LaunchSwitch
from ..compiler.extension import Extension
from ..emulator.memory_spaces import is_on_host
from ..emulator.redzones import (
    POISON,
    RedzoneAllocations,
    call_kernel,
    copy_with_redzones,
    redzones,
    stretch_of,
    untouched_like,
)
from ..emulator.runtime import Launch
from ..emulator.session import Session
from ..operators.gradients import as_tuple
from . import failure, gpu_errors, inputs, refusals
from .agreement import (
    ROUGH,
    USUAL,
    Expected,
    OutOfReach,
    ReferenceRefused,
    Tolerance,
    Unjudgeable,
    comparable,
    differs,
    scale_of,
)
from .failure import CallFailed, ContextLost, Failure, Numbers
from .inputs import Case
from .problem import Function, ModelProblem, Problem
from .triton_kernels import Interpreter
from .unwritten import with_origin_of_poison
from .variation import Variation

_CPU = torch.device("cpu")
_MOST_MADE_ON_CPU = 10_000_000  # elements. Made there, inputs and so reports are the same on every machine.
_EDGE_BLOCKS = 1024
_STEPS_OF_AN_OPERATION = 500  # one of PyTorch's, counted as the emulator counts a kernel's work


@dataclass(frozen=True)
class Isolation:
    """The runner is in a process of its own, which may be lost."""

    announce: Callable[[str], None]  # hears of each input before it is tried
    call_operator: Callable[..., Any]  # runs what the candidate calls through torch.ops
    launch_switch: LaunchSwitch


@dataclass(frozen=True)
class Derived:
    """Something to compare in place of the results, such as their gradients."""

    of: Callable[[Function], Function]
    names: Sequence[str]
    scales: Sequence[float] | None = None  # if not those of the wanted values


class Runner:
    def __init__(
        self, problem: Problem, device: torch.device, isolation: Isolation | None = None, tolerance: Tolerance = USUAL
    ) -> None:
        self.problem, self.device, self.isolation = problem, device, isolation
        self.signature, self.tolerance = problem.signature, tolerance
        self.rough = max(tolerance, ROUGH, key=lambda one: one.relative)  # for special values
        self.variation = Variation()
        self.untried: dict[str, None] = {}  # what some run could not see or judge
        self.launches: list[Launch] = []  # of the last run, as the emulator saw them
        self.extensions: dict[Extension, None] = {}  # all whose code ran on the emulator, in order
        self._has_printed = False
        self.steps_an_element = 0.0  # of the last run
        self.was_emulated = False  # on a GPU, that means that each small call gets a dry run first
        self.was_interpreted = False  # it launched a Triton kernel, without a GPU

    @property
    def ordinary(self) -> list[Case]:
        return self.problem.ordinary(self.device)

    def main(self, arguments: dict[str, Any]) -> Tensor:
        return arguments[self.signature.main.name]

    def arguments(self, case: Case, device: torch.device | None = None) -> dict[str, Any]:
        device = device or self.device
        self.announce(case.line(self.device))
        with device if math.prod(case.shape) >= _MOST_MADE_ON_CPU else contextlib.nullcontext():
            values = list(case.values(self.signature).items())
        count = len(self.signature.arguments)
        weights = self.problem.weights(self.main(dict(values)))
        if case.varies_weights:
            weights = {
                name: inputs.varied(one) if self.problem.may_vary(name) else one for name, one in weights.items()
            }
        values[count:count] = ((name + "_" * (name in case.expressions), value) for name, value in weights.items())
        return {name: copy_with_redzones(v, device) if isinstance(v, Tensor) else v for name, v in values}

    def announce(self, line: str) -> None:
        if self.isolation:
            self.isolation.announce(line)

    def attempt(
        self,
        case: Case,
        tolerance: Tolerance | None = None,
        *,
        derived: Derived | None = None,
        in_any_dtype: bool = False,
        at_jumps: bool = False,
        **how: Any,
    ) -> Failure | None:
        """Raises ReferenceRefused, and the candidate is then not called. `how` is for `watching`."""
        self.screen(case, derived)
        arguments = self.arguments(case)
        expected = self.expected(arguments, derived)
        try:
            got = self.run(case, arguments, expected.changed, derived=derived, **how)
            if not derived:
                self._compare_changed(case, arguments, expected)
            if in_any_dtype:
                got = tree_map_only(Tensor, lambda one: one.to(expected.own[0].dtype), got)
            found = self.compare(case, arguments, expected, got, tolerance, derived, at_jumps)
        except CallFailed as failed:
            found = failed.failure
        found = found and dataclasses.replace(found, case=case, derived=derived, launches=tuple(self.launches))
        return with_origin_of_poison(self, found, tolerance) if found and not how else found

    def _compare_changed(self, case: Case, arguments: dict[str, Any], expected: Expected) -> None:
        """What the reference changes in place, the candidate changes likewise or not at all."""
        for place, (name, value) in enumerate(arguments.items()):
            wanted = expected.afterwards.get(place)
            if wanted is None or self.problem.may_change(name) or wanted.shape != value.shape:
                continue
            if not differs(value, wanted, self.rough, scale_of(wanted), value.dtype).any():
                continue
            if not same_values(value, self.arguments(case)[name]):
                message = f"It leaves other values in {name} than the reference, which changes that in place too."
                raise CallFailed(Failure(case.line(self.device), message, "input-changed"))
            self.untried[f"the change to {name} in place, which the reference makes and the candidate does not"] = None

    def attempt_if_accepted(self, case: Case, tolerance: Tolerance | None = None, **options: Any) -> Failure | None:
        try:
            return self.attempt(case, tolerance, **options)
        except ReferenceRefused:
            return None  # what the reference refuses is not asked of the candidate

    def results(self, case: Case, derived: Derived | None = None, **how: Any) -> tuple[Tensor, ...] | None:
        """The candidate's, if it gives tensors."""
        try:
            arguments = self.arguments(case)
            results = as_tuple(self.run(case, arguments, range(len(arguments)), derived=derived, **how))
        except (CallFailed, OutOfReach):
            return None
        return (
            tuple(comparable(one.detach()) for one in results) if all(type(one) is Tensor for one in results) else None
        )

    def is_right_at_both_ends(self, case: Case) -> bool:
        """Runs only the ends of a grid, and compares only the first and last rows. False may be a false alarm."""
        if self.was_interpreted:
            return False
        ends = [0, 1, -2, -1]
        part = self.arguments(self.problem.case((len(ends), case.shape[-1])))
        self.announce(case.line(self.device))
        arguments = dict(part)
        for name in (one.name for one in self.signature.arguments if one.follows_rows):
            like = part[name].new_empty(case.shape[0], *part[name].shape[1:], device="meta")
            arguments[name] = untouched_like(like)  # making the rows between would take longer than the run
            arguments[name][ends] = part[name]
        try:
            expected = self.expected(part)
            with self.watching(case, edge_blocks=_EDGE_BLOCKS):
                got = self.problem.functions(self.main(arguments))[0](*arguments.values())
        except (CallFailed, ReferenceRefused):
            return False
        if not all(type(one) is Tensor and one.shape[:1] == case.shape[:1] for one in as_tuple(got)):
            return False
        return not self.compare(case, part, expected, tree_map_only(Tensor, lambda result: result[ends], got))

    def expected(self, arguments: dict[str, Any], derived: Derived | None = None) -> Expected:
        reference = self.problem.functions(self.main(arguments))[1]
        return Expected(derived.of(reference) if derived else reference, list(arguments.values()))

    def screen(self, case: Case, derived: Derived | None = None) -> None:
        """A GPU refuses a value out of range by an assertion that ends its context, so the CPU is asked first."""
        is_layer = isinstance(self.problem, ModelProblem) and self.signature.is_resizable  # and slow on a CPU
        is_at_risk = self.signature.has_labels or not (self.problem.is_of_the_course or is_layer)
        if self.device.type == "cuda" and is_at_risk and math.prod(case.shape) <= 1 << 20 and self._runs_on_cpu:
            self.expected(self.arguments(case, _CPU), derived)

    @functools.cached_property
    def _runs_on_cpu(self) -> bool:
        harmless = self.problem.case((2, 8), inputs.HARMLESS) if self.signature.is_resizable else self.ordinary[0]
        try:
            self.expected(self.arguments(harmless, _CPU))
        except ReferenceRefused:
            return False
        return True

    def run(
        self,
        case: Case,
        arguments: dict[str, Any],
        in_place: Container[int] = (),
        *,
        derived: Derived | None = None,
        **how: Any,
    ) -> Any:
        """The candidate's answer. Raises CallFailed if it failed or touched what it should not."""
        candidate, line = self.problem.functions(self.main(arguments))[0], case.line(self.device)
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        before = {name: stretch_of(value).clone() for name, value in tensors.items()}
        self.variation.note({} if derived else arguments)
        with self.watching(case, **how) as made:
            got = (derived.of(candidate) if derived else candidate)(*arguments.values())
        for name, tensor in [*tensors.items(), *(("the output", tensor) for tensor in made)]:
            for redzone, side in zip(redzones(tensor) or (), ("before the start", "past the end"), strict=False):
                if int(redzone.min()) != POISON:
                    raise CallFailed(Failure(line, f"It wrote {side} of {name}.", "out-of-bounds"))
        if any(type(one) is Tensor and is_on_host(one) for one in as_tuple(got)):
            raise CallFailed(Failure(line, "On a GPU, it would return a tensor that is on the CPU.", "device"))
        for place, (name, value) in enumerate(arguments.items()):
            may_change = name not in tensors or place in in_place or self.problem.may_change(name)
            if not may_change and not same_values(stretch_of(value), before[name]):
                if same_values(value, before[name].as_strided(value.shape, value.stride())):
                    raise CallFailed(
                        Failure(line, f"It wrote into the gaps of {name}, which is a view.", "out-of-bounds")
                    )
                cause = "The reference leaves it as it was, and the caller and autograd may still need it."
                raise CallFailed(Failure(line, f"The call changed {name}.", "input-changed", cause=cause))
        return got

    @contextlib.contextmanager
    def watching(
        self, case: Case, *, edge_blocks: int = 0, filling: int = POISON, default_device: torch.device | None = None
    ) -> Iterator[list[Tensor]]:
        """Turns whatever goes wrong inside into CallFailed, and gives the tensors that were allocated there."""
        made: list[Tensor] = []
        allocations = RedzoneAllocations(
            lambda tensor, source: made.append(tensor) if source is None else None,
            self.isolation.call_operator if self.isolation else call_kernel,
        )
        allocations.filling = filling
        triton = Interpreter(runs_kernels=edge_blocks >= 0, pretends_a_gpu=not self.isolation)  # which has its own
        as_it_is = contextlib.nullcontext()
        in_place_of_a_gpu = triton.interpreting() if self.device.type == "cpu" else as_it_is
        with Session(edge_blocks=edge_blocks, is_quiet=True) as session, warnings.catch_warnings(action="ignore"):
            try:
                with gpu_errors.typed_out_of_memory(), default_device or as_it_is, allocations, in_place_of_a_gpu:
                    yield made
                if self.device.type == "cuda":
                    torch.cuda.synchronize()
                if session.faults:
                    raise session.faults[0]
                if refusal := self._unchecked_launch_error():
                    raise KernelError(f"CUDA refused a launch, and the code did not notice: {refusal}", "bad-launch")
            except OutOfReach as error:
                self.untried[str(error)] = None
                raise OutOfReach(f"it needs a GPU for {error}") from None
            except (BuildError, Unjudgeable):
                raise
            except (Exception, SystemExit) as error:
                raise CallFailed(self._failure(case.line(self.device), error)) from None
            finally:
                self.launches = session.launches
                self.extensions |= dict.fromkeys(session.extensions)
                if session.printed and not self._has_printed:
                    self._has_printed = True
                    print(
                        f"For {case.line(self.device)}, of the many inputs tried, it printed:\n{session.printed}",
                        end="",
                    )
                steps = sum(one.steps for one in self.launches) + _STEPS_OF_AN_OPERATION * allocations.operations
                self.steps_an_element = (steps + triton.steps) / max(1, math.prod(case.shape))
                self.was_emulated |= bool(self.launches)
                self.was_interpreted |= bool(triton.unseen)
                self.untried |= dict.fromkeys(_unseen(self.launches) if not edge_blocks else ()) | triton.unseen

    def _unchecked_launch_error(self) -> str | None:
        """Such an error waits for PyTorch's next kernel, which would be one of the checker's own."""
        try:
            torch.ones(1, device=self.device)
        except torch.AcceleratorError as error:
            return str(error).splitlines()[0]
        return None

    def _failure(self, line: str, error: BaseException) -> Failure:
        if isinstance(error, KernelError):
            return Failure(line, str(error), error.kind)
        text = (str(error).strip().splitlines() or [""])[0][:300]
        if isinstance(error, torch.OutOfMemoryError):
            raise UnsupportedError("this machine ran out of memory")
        if lack := machine_faults.in_error(error):
            raise UnsupportedError(lack)
        if self.device.type == "cpu" and (name := gpu_errors.other_gpu_library(error)):
            raise UnsupportedError(f"it needs a GPU: the emulator lacks {name}")
        has_run = self.isolation or self.was_emulated or self.was_interpreted
        if self.device.type == "cpu" and not has_run and (demand := gpu_errors.demand_for_a_gpu(error)):
            raise UnsupportedError(f"it needs a GPU, since it insists on one: {demand}")
        if lasting := gpu_errors.lasting_error(self.device):
            raise ContextLost(Failure(line, f"The GPU stopped it: {text}", gpu_errors.fault_kind(lasting))) from None
        self._unchecked_launch_error()  # clears it
        return Failure(
            line, f"It raised {type(error).__name__}: {text}", "raises", is_a_refusal=refusals.is_deliberate(error)
        )

    def compare(
        self,
        case: Case,
        arguments: dict[str, Any],
        expected: Expected,
        got: Any,
        tolerance: Tolerance | None = None,
        derived: Derived | None = None,
        at_jumps: bool = False,
    ) -> Failure | None:
        """Exactly at a jump of an elementwise reference, either side will do unless `at_jumps` is set."""
        line, results = case.line(self.device), as_tuple(got)
        if wrong_form := failure.of_form(line, got, expected.own if expected.is_tuple else expected.own[0]):
            return wrong_form
        y = "result" if "y" in arguments else "y"
        names = (
            derived.names
            if derived
            else [f"{y}[{place}]" for place in range(len(results))]
            if expected.is_tuple
            else [y]
        )
        tolerance = (tolerance or self.tolerance).for_a_sum_of(
            self.signature.terms(self.main(arguments), expected.own), may_cancel=bool(derived)
        )
        masks = expected.differences(results, tolerance, derived.scales if derived else self._scales)
        if expected.has_excused_a_tie:
            self.untried["ties between equal inputs, where it differs from the reference and either may win"] = None
        for place, (name, one, wanted, bad) in enumerate(zip(names, results, expected.wanted, masks, strict=True)):
            if bad.any() and self.signature.is_elementwise and not at_jumps and one.numel() <= 1 << 22:
                bad = bad & ~expected.on_a_jump(comparable(one.detach()), place)
            if bad.any():
                deciding = self.signature.generated if self.signature.is_elementwise else []
                alike = [own.name for own in deciding if arguments[own.name].shape == bad.shape]
                given = [comparable(arguments[own]) for own in alike]
                numbers = Numbers(given, comparable(one.detach()), wanted, bad, name, place)
                paste = self._line_to_paste(case, list(arguments), numbers, derived)
                return dataclasses.replace(failure.of_numbers(line, numbers, alike), explain=paste)
        return None

    def _line_to_paste(self, case: Case, names: list[str], numbers: Numbers, derived: Derived | None) -> str | None:
        written, incoming = self.problem.as_written, names[len(self.signature.arguments) :]
        if not written or self.was_interpreted:
            return None
        if derived and incoming != ["grad_y"]:  # one result, and so one gradient that comes in
            return None
        leaves = [name.removesuffix(".grad") for name in derived.names] if derived else []
        return written.line(case.line(self.device), names, failure.first_index(numbers.bad), numbers.place, leaves)

    @functools.cached_property
    def _scales(self) -> list[float] | None:
        """An elementwise function's are taken once, so that one element alone is judged as it is among many."""
        if not self.signature.is_elementwise:
            return None
        return list(map(scale_of, self.expected(self.arguments(self.problem.case(inputs.SAFE_SHAPE))).wanted))


def _unseen(launches: Sequence[Launch]) -> Iterator[str]:
    for one in launches:
        if one.forgets_accesses:
            yield f"races in {one.kernel} between elements that are millions apart"
        if one.shifts_too_far:
            yield f"a GPU's result for a shift in {one.kernel} by its type's width or more, which C++ leaves undefined"


def same_values(a: Tensor, b: Tensor) -> bool:
    a, b = comparable(a), comparable(b)
    return a.shape == b.shape and (torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all()))
