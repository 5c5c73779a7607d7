"""Whether a result agrees with the reference's. The checker, the exercises and the benchmark all ask here."""

import contextlib
import functools
import math
import numbers
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..common.errors import LearnerError
from ..emulator.redzones import stretch_of
from ..operators.gradients import as_tuple
from . import scaled

_MOST_IN_FLOAT64 = 1 << 21  # elements
_MOST_AT_ONCE = 1 << 28  # elements, since a comparison takes thrice their memory
_NUDGE = 64 * torch.finfo(torch.float32).eps


class Unjudgeable(LearnerError):
    """Something other than the candidate stands in the way of a verdict."""


class ReferenceRefused(Unjudgeable):
    """The reference does not take this input."""


class OutOfReach(ReferenceRefused):
    """This machine cannot run the candidate on this input, which is then left out likewise. The message names it."""


@dataclass(frozen=True)
class Tolerance:
    relative: float  # of the wanted value
    of_scale: float  # of the wanted values' mean size

    @classmethod
    def allowing(cls, error: float) -> "Tolerance":
        if isinstance(error, bool) or not isinstance(error, numbers.Real) or not 0 < error < 1:
            raise ValueError(
                f"expected tolerance to be a relative error above 0 and below 1, such as 1e-2, got {error!r}"
            )
        return cls(float(error), float(error) / 5)

    def for_a_sum_of(self, terms: int, *, may_cancel: bool = False) -> "Tolerance":
        """Added one after another in float32, many terms lose more digits than PyTorch's pairs do."""
        roundings = terms * torch.finfo(torch.float32).eps * bool(self.of_scale)
        relative = min(roundings / 8, ROUGH.relative)
        of_scale = min(4 * roundings, ROUGH.of_scale) if may_cancel else relative / 5
        return Tolerance(max(self.relative, relative), max(self.of_scale, of_scale))


# Beyond USUAL an answer is wrong, and between CLOSE and that an approximation. Special values get ROUGH.
USUAL_ERROR = 1e-4
ROUGH, USUAL = Tolerance.allowing(1e-2), Tolerance.allowing(USUAL_ERROR)
CLOSE, RELATIVE = Tolerance(2e-5, 1e-5), Tolerance(1e-3, 0.0)


def differs(
    got: Tensor, wanted: Tensor, tolerance: Tolerance, scale: float, dtype: torch.dtype, noise: Tensor | float = 0.0
) -> Tensor:
    """Where |got - wanted| > relative * |wanted| + of_scale * scale + noise, for a result kept in `dtype`."""
    if got.numel() > _MOST_AT_ONCE and len(got) > 1:
        halves = (one.chunk(2) for one in (got, wanted, torch.as_tensor(noise, device=got.device).expand(got.shape)))
        return torch.cat([differs(a, b, tolerance, scale, dtype, c) for a, b, c in zip(*halves, strict=True)])
    if not _is_inexact(dtype):
        return (got != wanted) & (torch.as_tensor(noise, device=got.device) == 0)
    limits = torch.finfo(dtype)
    rounding = 4 * limits.eps if dtype.itemsize == 2 else 0.0
    floor = (tolerance.of_scale + rounding * bool(tolerance.of_scale)) * scale + limits.tiny * (dtype.itemsize > 1)
    wanted = comparable(wanted)
    got = got.to(wanted.dtype)
    allowed = wanted.abs().nan_to_num_(posinf=0.0).mul_(tolerance.relative + rounding).add_(floor).add_(noise)
    bad = ((got - wanted).abs() <= allowed).logical_not_()
    return bad & (got != wanted) & ~(got.isnan() & wanted.isnan()) if bad.any() else bad


def is_rounding_in_16_bits(got: Tensor, wanted: Tensor) -> bool:
    """Whether the errors are small overall and of both signs, as when each step is rounded to that dtype."""
    if not got.is_floating_point() or got.element_size() != 2:
        return False
    eps, wanted = torch.finfo(got.dtype).eps, wanted.double().flatten()
    error = got.double().flatten() - wanted
    is_small = (
        error.norm() <= (0.02 + 16 * eps) * wanted.norm()
        and error.abs().max() <= (0.02 + 48 * eps) * wanted.abs().max()
    )
    return bool(is_small and error.dot(wanted).abs() <= 8 * eps * wanted.dot(wanted))


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """By default cuDNN rounds a convolution's inputs to 10 bits, which a large result shows as wrong values."""
    cudnn: Any = torch.backends.cudnn
    was_allowed = cudnn.conv.fp32_precision == "tf32"  # reading allow_tf32 raises once that newer setting was used
    cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32 = was_allowed


def _is_float8(values: Tensor) -> bool:
    return values.is_floating_point() and values.element_size() == 1


def comparable(values: Tensor) -> Tensor:
    """PyTorch has hardly any operators for float8."""
    return values.float() if _is_float8(values) else values


def scale_of(wanted: Tensor) -> float:
    if not _is_inexact(wanted.dtype) or wanted.numel() == 0:
        return 0.0
    return float(comparable(wanted).abs().nan_to_num_(posinf=0.0).div_(wanted.numel()).sum())


class Expected:
    """The reference's answer to some arguments: in their own dtypes, and as exactly as can be afforded."""

    def __init__(
        self, reference: Callable[..., Any], arguments: Sequence[Any], precise: torch.dtype | None = None
    ) -> None:
        self._reference = reference
        is_small = all(value.numel() <= _MOST_IN_FLOAT64 for value in arguments if isinstance(value, Tensor))
        self._precise = precise or (torch.float64 if is_small else torch.float32)
        copies = [_copy(value.detach()) if isinstance(value, Tensor) else value for value in arguments]
        answer = self._call_on(copies)
        # The candidate may do in place whatever the reference does, so those arguments are set aside.
        self.changed = {place for place, one in enumerate(copies) if isinstance(one, Tensor) and one._version}
        self.afterwards = {place: copies[place] for place in self.changed}
        self.has_excused_a_tie = False
        self._arguments = [_copy(one.detach()) if place in self.changed else one for place, one in enumerate(arguments)]
        self.is_tuple, self.own = not isinstance(answer, Tensor), as_tuple(answer)
        if not self.own or not all(isinstance(one, Tensor) for one in self.own):
            kinds = ", ".join(type(one).__name__ for one in self.own) or "nothing"
            raise Unjudgeable(
                f"the reference returns {kinds}, and only a tensor or a flat tuple of them can be compared"
            )

    @functools.cached_property
    def wanted(self) -> tuple[Tensor, ...]:
        floats = (value for value in self._arguments if isinstance(value, Tensor) and value.is_floating_point())
        gains_digits = any(value.element_size() < self._precise.itemsize for value in floats)
        results = (self._changed(self._widened) if gains_digits else None) or self.own
        return tuple(one.float() if one.is_floating_point() and one.element_size() < 4 else one for one in results)

    def differences(
        self,
        got: Sequence[Tensor],
        tolerance: Tolerance,
        scales: Sequence[float] | None = None,
        dtype: torch.dtype | None = None,
    ) -> list[Tensor]:
        """For each result, where `got` disagrees. `dtype` allows the rounding of one narrower than the result's."""
        masks = []
        for place, (one, own, wanted) in enumerate(zip(got, self.own, self.wanted, strict=True)):
            if torch.equal(comparable(one), comparable(own)):
                masks.append(torch.zeros((), dtype=torch.bool))
                continue
            scale = (scales[place] if scales else 0.0) or scale_of(wanted)
            kept_in = dtype if dtype and own.is_floating_point() and dtype.itemsize < own.element_size() else own.dtype
            bad = differs(one, wanted, tolerance, scale, kept_in)
            if _is_float8(own) and scaled.are_rare_ties(one, own, bad):
                bad = torch.zeros_like(bad)
            if bad.any():  # the rest takes many calls of the reference
                self._require_repeatable()
                self.has_excused_a_tie |= bool((bad & self._noise[place].isinf()).any())
                bad = differs(one, wanted, tolerance, scale, kept_in, self._noise[place]) & self._graded[place]
            masks.append(bad)
        if scaled.is_values_and_scales(self.own) and masks[1].any():
            return scaled.still_wrong(got, self.wanted, [one.to(got[0].device) for one in masks])
        return masks

    def on_a_jump(self, got: Tensor, place: int) -> Tensor:
        """Of an elementwise function: where it jumps at these very inputs, and `got` is of either side or between."""

        def moving(size: float) -> Callable[[Tensor], Tensor]:
            return lambda value: (wide := self._widened(value)) + size * (wide.abs() + 1e-6)

        wanted = self.wanted[place].double()
        sides = [one[place].double() for size in (_NUDGE, -_NUDGE) if (one := self._changed(moving(size)))]
        low, high = torch.stack([wanted, *sides]).aminmax(dim=0)
        slack = ROUGH.relative * (wanted.abs() + scale_of(wanted))
        return (high - low > 2 * slack) & (got > low - slack) & (got < high + slack) & (high - low).isfinite()

    @functools.cached_property
    def _noise(self) -> list[Tensor]:
        """What rounding explains: the reference's own error, and what a nudge of its inputs does to it.

        Each nudge is tried both ways and the smaller effect counts, so that a jump is not forgiven. A tie is.
        """
        noise = [4 * _distance(own, wanted) for own, wanted in zip(self.own, self.wanted, strict=True)]
        rescaled = [self._changed(self._scaling(size)) for size in (_NUDGE, -_NUDGE)]
        for place in (place for place, own in enumerate(self.own) if _is_float8(own)):
            # A float8 is its neighbour's eighth apart, and may be that only where it was rounded from near the middle.
            # Scaling alone does not move a value against its group's largest.
            sizes = (USUAL_ERROR, -USUAL_ERROR)
            changes = [*map(self._scaling, sizes), *(self._nudging(seed, size) for seed in (0, 1) for size in sizes)]
            for results in filter(None, map(self._changed, changes)):
                noise[place] = noise[place].maximum(_distance(results[place], self.wanted[place]))
        for seed in range(3):
            up, down = (self._changed(self._nudging(seed, size)) for size in (_NUDGE, -_NUDGE))
            for place, wanted in enumerate(self.wanted) if up and down else ():
                assert up and down
                if _is_float8(self.own[place]):
                    continue  # a float8's jump to its neighbour is no tie between inputs
                effects = _distance(up[place], wanted), _distance(down[place], wanted)
                of_scaling = sum(_distance(results[place], wanted) for results in rescaled if results)
                ties = self._ties(wanted, torch.minimum(*effects), torch.maximum(*effects), of_scaling)
                noise[place] = noise[place].maximum(torch.minimum(*effects)).masked_fill(ties, math.inf)
        return noise

    def _ties(self, wanted: Tensor, less: Tensor, more: Tensor, of_scaling: Tensor | int) -> Tensor:
        """Equal inputs, any of which may win: the result jumps when they part, and not when all move alike."""
        jumps = (more > 100 * less) & (more > 1e-3 * scale_of(wanted)) if _is_inexact(wanted.dtype) else more > 0
        ties = jumps & (more > 100 * of_scaling)
        rank = max(value.dim() for value in self._arguments if isinstance(value, Tensor))
        return ties.any(-1, keepdim=True).expand_as(ties) if 0 < rank == ties.dim() else ties

    @functools.cached_property
    def _graded(self) -> list[Tensor]:
        """Not where the reference overflows in its own dtype, or makes a NaN of numbers."""
        without_nan = (
            self._changed(lambda value: self._widened(value).nan_to_num(1.0, math.inf, -math.inf)) or self.wanted
        )
        return [
            (own.isfinite() | ~wanted.isfinite()) & (own.isnan() == wanted.isnan()) & ~(wanted.isnan() & other.isnan())
            for own, wanted, other in zip(
                map(comparable, self.own), self.wanted, map(comparable, without_nan), strict=True
            )
        ]

    def _require_repeatable(self) -> None:
        for own, again in zip(self.own, as_tuple(self._call(_copy)), strict=True):
            if own.shape != again.shape or differs(again, own, ROUGH, scale_of(own), own.dtype).any():
                raise Unjudgeable(
                    "the reference gives another answer each time: turn off what is random, as eval() does"
                )

    def _widened(self, value: Tensor) -> Tensor:
        return value.to(max(value.dtype, self._precise, key=lambda dtype: dtype.itemsize), copy=True)

    def _scaling(self, size: float) -> Callable[[Tensor], Tensor]:
        return lambda value: self._widened(value) * (1 + size)

    def _nudging(self, seed: int, size: float) -> Callable[[Tensor], Tensor]:
        generator = torch.Generator().manual_seed(seed)

        def nudged(value: Tensor) -> Tensor:
            wide, count = self._widened(value), value.numel()
            amounts = torch.rand(min(count, 1000003), generator=generator).sub_(0.5).to(value.device)
            amounts = (amounts + amounts.sign() / 2).repeat(count // 1000003 + 1)[:count].view(value.shape)
            return wide + wide.nan_to_num(0.0, 0.0, 0.0) * amounts * size

        return nudged

    def _changed(self, change: Callable[[Tensor], Tensor]) -> tuple[Tensor, ...] | None:
        """The answer once each floating-point argument is changed, if the reference takes that."""
        try:
            results = as_tuple(self._call(lambda value: change(value) if value.is_floating_point() else value.clone()))
        except ReferenceRefused:
            return None
        return results if [one.shape for one in results] == [one.shape for one in self.own] else None

    def _call(self, prepare: Callable[[Tensor], Tensor]) -> Any:
        return self._call_on([prepare(one.detach()) if isinstance(one, Tensor) else one for one in self._arguments])

    def _call_on(self, arguments: Sequence[Any]) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                return self._reference(*arguments)
        except (Unjudgeable, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise ReferenceRefused(f"the reference raised {type(error).__name__}: {error}") from None


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _distance(a: Tensor, b: Tensor) -> Tensor:
    b = comparable(b)
    return (a.to(b.dtype) - b).abs().nan_to_num_(posinf=0.0) if _is_inexact(b.dtype) else (a != b).float()


def _copy(value: Tensor) -> Tensor:
    """With the same strides, gaps and all: the reference may work in place, or refuse a view."""
    stretch = stretch_of(value)
    with torch.inference_mode(False):  # for the version counter
        return stretch.clone().as_strided(value.shape, value.stride())
