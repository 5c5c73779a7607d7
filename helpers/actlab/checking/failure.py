"""How one call went wrong, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..emulator.redzones import POISON
from ..emulator.runtime import Launch
from .agreement import comparable
from .inputs import Case

if TYPE_CHECKING:
    from .runner import Derived

# By the bits of the NaNs that the emulator gives in these cases.
_NAN_ORIGINS = {
    0x7FFFFFFE: "It comes from a place in shared memory that no thread has written.",
    0x7FFFFFFD: "It comes from a shuffle with a lane that has returned, skips the shuffle, or is not in the block.",
}


@dataclass(frozen=True)
class Numbers:
    inputs: list[Tensor]  # those shaped like the result
    got: Tensor
    wanted: Tensor
    bad: Tensor
    name: str
    place: int  # among the results


@dataclass(frozen=True)
class Failure:
    line: str
    message: str
    kind: str | None = None  # None where only the numbers differ
    got: str | None = None
    wanted: str | None = None
    numbers: Numbers | None = None
    cause: str | None = None  # if the run itself showed it
    explain: str | None = None  # as in Finding
    is_a_refusal: bool = False  # an error that the candidate raised on purpose
    # What was run, for experiments to start from.
    case: Case | None = None
    derived: "Derived | None" = None
    launches: tuple[Launch, ...] = ()


class CallFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class ContextLost(Exception):
    """CUDA has stopped working in this process."""

    def __init__(self, failure: Failure | None) -> None:
        self.failure = failure


def of_form(line: str, got: Any, wanted: Tensor | tuple[Tensor, ...]) -> Failure | None:
    """A wrong number of results, or a wrong type, shape, dtype or device."""
    device = (wanted if isinstance(wanted, Tensor) else wanted[0]).device
    got_text, wanted_text = _describe(got, device), _describe(wanted, device)
    if got_text == wanted_text:
        return None
    return Failure(line, f"It returned {got_text}, wanted {wanted_text}.", "shape", got_text, wanted_text)


def _describe(value: Any, device: torch.device) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(_describe(one, device) for one in value[:8])}{', ...' * (len(value) > 8)})"
    if not isinstance(value, Tensor):
        return type(value).__name__
    if type(value) not in (Tensor, torch.nn.Parameter):  # it could put off its work until it is read
        return f"{type(value).__name__}, a subclass of Tensor"
    if value.layout != torch.strided:
        return f"a {str(value.layout).removeprefix('torch.')} tensor"
    place = f" on {value.device}" if value.device != device else ""
    return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape)}{place}"


def of_numbers(line: str, numbers: Numbers, input_names: Sequence[str]) -> Failure:
    got, wanted, bad = numbers.got, numbers.wanted, numbers.bad
    index, place, count = _first(numbers.name, bad)
    digits = next((d for d in (5, 7) if _number(got[index], d) != _number(wanted[index], d)), 9)
    got_text, wanted_text = _number(got[index], digits), _number(wanted[index], digits)
    if got.dtype == torch.float32 and (origin := _NAN_ORIGINS.get(int(got[index].view(torch.int32)) & 0x7FFFFFFF)):
        return Failure(
            line, f"{place} is nan, wanted {wanted_text}.{count}", "unwritten", "nan", wanted_text, cause=origin
        )
    at = "".join(f"{own} = {_number(value[index])}, " for own, value in zip(input_names, numbers.inputs, strict=True))
    message = f"{'For ' * bool(at)}{at}{place} is {got_text}, wanted {wanted_text}.{count}"
    return Failure(line, message, None, got_text, wanted_text, numbers)


def holds_filling(values: Tensor, byte: int = POISON) -> Tensor:
    """Where each byte is still that with which a new tensor was filled."""
    as_bytes = values.contiguous().reshape(-1).view(torch.uint8).view(-1, values.element_size())
    return (as_bytes == byte).all(-1).view(values.shape)


def never_written(line: str, numbers: Numbers) -> Failure:
    index, place, count = _first(numbers.name, numbers.bad)
    wanted = _number(numbers.wanted[index])
    return Failure(line, f"{place} was never written, wanted {wanted}.{count}", "unwritten", "never written", wanted)


def first_index(bad: Tensor) -> tuple[int, ...]:
    first = int(bad.flatten().byte().argmax())
    return tuple(map(int, np.unravel_index(first, bad.shape)))  # torch's takes a second to import sympy


def _first(name: str, bad: Tensor) -> tuple[tuple[int, ...], str, str]:
    index = first_index(bad)
    count = f" In all, {int(bad.sum()):,} of {bad.numel():,} elements differ." if bad.numel() > 1 else ""
    return index, f"{name}[{', '.join(map(str, index))}]" if index else name, count


def _number(value: Tensor, digits: int = 5) -> str:
    number = comparable(value).item()
    return str(number) if isinstance(number, int) else f"{number + 0.0:.{digits}g}"  # adding zero drops the sign of one
