"""What wrong numbers have in common, with the reference's, with the arguments, and with the launch."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from ...compiler.errors import diagnostics
from ...compiler.project import Target
from ...tasks.signature import Kind
from ..agreement import ReferenceRefused, Tolerance, differs, scale_of
from ..failure import Failure, Numbers
from ..inputs import Case
from ..runner import Runner, same_values

_FEWEST = 3  # different values that a pattern must fit; one or two fit any
_UNSET = torch.tensor(-0x1010102, dtype=torch.int32).view(torch.float32).item()  # as the emulator fills a variable
_ALIKE = Tolerance(1e-4, 2e-5)


def by_numbers(runner: Runner, failure: Failure) -> str | None:
    if failure.numbers is None or failure.case is None:
        return None
    experiments = (_nothing_is_shared, _unset_variable, _misplaced, _pattern, _of_other_arguments, _ignored)
    return next(filter(None, (one(runner, failure, failure.numbers) for one in experiments)), None)


def where_it_is_right(runner: Runner, failure: Failure) -> str | None:
    """For a function of one element."""
    numbers, signature = failure.numbers, runner.signature
    if not (numbers and numbers.inputs and signature.is_elementwise and len(signature.generated) == 1):
        return None
    x, bad = numbers.inputs[0], numbers.bad
    wrong, right = x[bad], x[~bad]
    if len(wrong.unique()) < _FEWEST or bool(torch.isin(right, wrong).any()):
        return None  # one value comes out right in one place and wrong in another
    if bool((wrong < 0).all()) and bool((right > 0).any()):
        return "It is right on every positive input here, and those are all that torch.rand makes."
    if bool((wrong > 0).all()) and bool((right < 0).any()):
        return "It is right on every negative input here."
    return None


def _nothing_is_shared(runner: Runner, failure: Failure, numbers: Numbers) -> str | None:
    lonely = next((one for one in failure.launches if one.uses_barriers and not one.exchanges_values), None)
    if not lonely or lonely.block == (1, 1, 1) or runner.signature.is_elementwise and not _holds_garbage(numbers):
        return None
    if not _holds_garbage(numbers) and (lonely.uses_shuffles or runner.attempt_if_accepted(runner.problem.case((1,)))):
        return None
    return (
        f"The threads of {lonely.kernel} wait at __syncthreads(), but none of them ever read what another wrote. "
        "A variable that is not __shared__ is each thread's own."
    )


def _holds_garbage(numbers: Numbers) -> bool:
    got = numbers.got[numbers.bad].double().abs()
    return bool(((got > 1e30) | ((got < 1e-30) & (got > 0))).any())


def _unset_variable(runner: Runner, failure: Failure, numbers: Numbers) -> str | None:
    if failure.launches and numbers.got.dtype == torch.float32 and bool((numbers.got == _UNSET).any()):
        return f"{_UNSET:.5g} is what the emulator puts into a variable that was never given a value."
    if _holds_garbage(numbers):  # which that filling leaves behind
        kernels = [one.kernel for one in failure.launches]
        for extension in runner.extensions if kernels else ():
            for name, line in diagnostics.maybe_unset(extension.project, extension.built(Target.EMULATOR).log, kernels):
                return f"The compiler finds that {name} may be used before it is given a value:\n{line}"
    return None


def _fits(got: Tensor, other: Tensor) -> bool:
    if got.shape != other.shape or len(other.unique()) < _FEWEST or not bool(other.isfinite().all()):
        return False
    return not differs(got, other, _ALIKE, scale_of(other), got.dtype).any()


def _misplaced(runner: Runner, failure: Failure, numbers: Numbers) -> str | None:
    got, wanted, bad = numbers.got, numbers.wanted, numbers.bad
    if not wanted.dim():
        return None
    others = {
        "the element after it": wanted.flatten().roll(-1).view(wanted.shape),
        "the element before it": wanted.flatten().roll(1).view(wanted.shape),
        "the same place in the first row": wanted.reshape(-1, wanted.shape[-1])[0].expand(wanted.shape),
        "the first element of its row": wanted[..., :1].expand(wanted.shape),
    }
    if wanted.dim() == 2:
        others["its place in the transposed result"] = wanted.T.reshape(wanted.shape)
    inner = bad.flatten().clone()
    inner[[0, -1]] = False  # whose neighbours wrap around
    inner = inner.view(bad.shape)
    if found := next((name for name, other in others.items() if _fits(got[inner], other[inner])), None):
        return f"Each wrong element holds what is wanted of {found}."
    return None


def _of_other_arguments(runner: Runner, failure: Failure, numbers: Numbers) -> str | None:
    """It must hold on other values too: a first element that is positive may stand for any positive one."""
    assert failure.case
    found = list(_changes_that_fit(runner, failure, failure.case, numbers.got))
    for case in map(failure.case.with_other_values, (1, 2)) if found else ():
        got = runner.results(case, failure.derived)
        found = (
            [one for one in _changes_that_fit(runner, failure, case, got[numbers.place]) if one in found] if got else []
        )
    return f"It is what the reference gives {found[0]}." if found else None


def _changes_that_fit(runner: Runner, failure: Failure, case: Case, got: Tensor) -> Iterator[str]:
    assert failure.numbers
    arguments = runner.arguments(case)
    floats = (name for name, value in arguments.items() if isinstance(value, Tensor) and value.is_floating_point())
    tensors = {name: arguments[name] for name in itertools.islice(floats, 6)}
    changes = {
        f"with {a} and {b} swapped": {a: tensors[b], b: tensors[a]}
        for a, b in itertools.combinations(tensors, 2)
        if tensors[a].shape == tensors[b].shape
    }
    for name, value in tensors.items() if len(tensors) > 1 else ():
        if value.numel() > 1 and value.element_size() > 1:
            changes[f"if every element of {name} is its first"] = {name: value.flatten()[0].expand(value.shape)}
            changes[f"if {name} is reversed along its last dimension"] = {name: value.flip(-1)}
        if value.dim() == 2:
            changes[f"if {name} is read column by column"] = {name: value.reshape(value.shape[::-1]).T}
    changes |= {f"for -{name}": {name: -value} for name, value in tensors.items() if value.element_size() > 1}
    for words, change in changes.items():
        with contextlib.suppress(ReferenceRefused):
            if _fits(got, runner.expected(arguments | change, failure.derived).wanted[failure.numbers.place]):
                yield words


def _pattern(runner: Runner, failure: Failure, numbers: Numbers) -> str | None:
    got, wanted = (values[numbers.bad].double() for values in (numbers.got, numbers.wanted))
    if not numbers.got.is_floating_point() or not bool((got.isfinite() & wanted.isfinite()).all()):
        return None
    assert failure.case
    for name, value in runner.arguments(failure.case).items():
        is_alike = isinstance(value, Tensor) and value.shape == numbers.bad.shape
        if is_alike and len(got.unique()) >= _FEWEST and torch.equal(got, value[numbers.bad].double()):
            return f"Wherever it is wrong, it is {name}, unchanged."
    if len(wanted.unique()) < _FEWEST:
        return None
    if not got.any():
        return "Wherever it is wrong, it is 0."
    if (factor := _constant(got / wanted, 1.0)) is not None:
        is_flipped = abs(factor + 1) < 1e-4
        what = "with the sign flipped" if is_flipped else f"times {factor:.{4 if abs(factor - 1) > 0.01 else 6}g}"
        return f"Each wrong value is the wanted one {what}."
    if (offset := _constant(got - wanted, 0.0)) is not None:
        return f"Each wrong value is the wanted one {'plus' if offset > 0 else 'minus'} {abs(offset):.4g}."
    fractions = all(bool(x[numbers.bad].double().frac().any()) for x in numbers.inputs) and wanted.frac().any()
    if fractions and not numbers.got.double().frac().any() and len(got.unique()) > 1:
        return "Every value that it gives is a whole number."
    return None


def _constant(values: Tensor, neutral: float) -> float | None:
    middle = float(values.median())
    is_steady = bool(((values - middle).abs() < min(0.02 * abs(middle - neutral), 1e-3 * abs(middle))).all())
    return middle if is_steady else None


def _ignored(runner: Runner, failure: Failure, numbers: Numbers) -> str | None:
    case = failure.case
    assert case
    known = {one.name: one for one in runner.signature.arguments}
    for name in case.expressions:
        one = known.get(name)
        if one and (one.is_labels or (one.kind is Kind.NUMBER and type(one.example) is not float)):
            continue
        is_float8 = one and one.dtype.itemsize == 1  # on which PyTorch does no arithmetic
        scaled = f".float().mul(-0.5).to({one.dtype})" if one and is_float8 else " * -0.5"
        expressions = {**case.expressions, name: f"({case.expressions[name]}){scaled}"}
        changed = dataclasses.replace(case, expressions=expressions)
        try:
            wanted = runner.expected(runner.arguments(changed), failure.derived).wanted[numbers.place]
        except ReferenceRefused:
            continue
        got = runner.results(changed, failure.derived)
        matters = wanted.shape == numbers.wanted.shape and not torch.allclose(wanted, numbers.wanted, 1e-3)
        if matters and got and bool(numbers.got.isfinite().all()) and same_values(got[numbers.place], numbers.got):
            return f"Its result stays the same when {name} changes, and the reference's does not."
    return None
