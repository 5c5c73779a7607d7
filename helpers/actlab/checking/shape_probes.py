"""Probes that keep the values ordinary and vary size, rank, layout and dtype."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator

import torch

from ..compiler import toolchain
from . import inputs
from .causes import fragile, wrong
from .problem import Shape
from .report import Finding
from .runner import Miss, ReferenceFailed, Trial

_SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 31, 33, 255, 257, 1000, 1023, 1025, 4099]
_TALL = (65537, 2)  # more rows than a grid has blocks along y
_RANKS = [(1, 7), (7, 1), (3, 5), (3, 8), (2, 3, 5), (2, 3, 4, 5), (33, 65), (2, 1030), (65539,), _TALL]
_LARGE = [(1 << 20) + 4096, (1 << 24) + 4096]  # whole blocks, so that only the size can be at fault
_LARGE_ON_GPU = [(1 << 26) + 4096, (1 << 28) + 4096]
_SECONDS_FOR_ONE_RUN, _SECONDS_TO_SHRINK = 6.0, 1.0


def sizes(trial: Trial) -> Iterator[Finding | str]:
    seen: set[str | None] = set()
    last_good = 0
    for shape in [*((size,) for size in _SIZES), *_RANKS]:
        if shape == _TALL and not _is_affordable(trial, math.prod(shape)):
            yield f"{_TALL[0]:,} rows"
            return
        # Both signs, so that each element is wanted nonzero at least once.
        miss = _attempt(trial, shape) or (_attempt(trial, shape, -4) if math.prod(shape) < 2000 else None)
        if miss and miss.kind not in seen:
            yield wrong(_bisect(trial, last_good, shape[0], miss) if len(shape) == 1 else miss, "size")
            seen.add(miss.kind)
        if miss and miss.kind == "hang":
            return
        last_good = shape[0] if len(shape) == 1 and not miss else last_good


def wide_layers(trial: Trial) -> Iterator[Finding | str]:
    for width, columns in trial.problem.wide_layers.items():
        if miss := _attempt_expression(trial, _matrix(2, width)):
            yield wrong(dataclasses.replace(miss, message=f"With {columns} output features: {miss.message}"), "size")
            return


def large_sizes(trial: Trial) -> Iterator[Finding | str]:
    last_good = 1 << 15
    if _attempt(trial, (last_good,)):
        return  # already wrong at this size
    for size in _LARGE + (_LARGE_ON_GPU if trial.device.type == "cuda" else []):
        if not _is_affordable(trial, size):
            yield f"a full run on {size:,} elements"
            return
        if miss := _attempt(trial, (size,)):
            miss = _bisect(trial, last_good, size, miss)
            kind = "large-size" if miss.kind in (None, "unwritten") else miss.kind
            yield wrong(Miss(miss.line, miss.message, kind, miss.got, miss.wanted), "large-size")
            return
        last_good = size


def views(trial: Trial) -> Iterator[Finding | str]:
    width = trial.problem.fit((2, 4))[-1]
    for rows in (2, 1024):
        layouts = [
            _matrix(width, rows) + ".T",
            _matrix(rows, 2 * width) + "[:, ::2]",
            _matrix(2 * rows, width) + "[::2]",
            _matrix(1, width) + f".expand({rows}, {width})",
            _matrix(rows, width + 4) + "[:, 4:]",
            _matrix(2, rows, width, 2) + ".permute(0, 3, 1, 2)",
        ]
        if miss := next(filter(None, (_attempt_variant(trial, x, ".contiguous()") for x in layouts)), None):
            yield fragile(miss, "view")
            return


def offset_views(trial: Trial) -> Iterator[Finding | str]:
    if trial.device.type == "cuda" and not (trial.isolated or trial.was_emulated):
        yield "misaligned views, which could cost this process its GPU (`actlab check FILE` tries them)"
        return
    if trial.device.type == "cpu" and trial.was_emulated and toolchain.host_compiler().is_clang:
        yield "the alignment of vector accesses, which clang hides from the emulator (g++ does not)"
    for shape in (trial.problem.fit((8,)), trial.problem.fit(inputs.SAFE_SHAPE)):
        view = f".view{shape}" if len(shape) > 1 else ""
        for offset in (1, 2):
            x = f"(4 * torch.arange(1.0, {math.prod(shape) + offset + 1}).sin()){{to}}[{offset}:]{view}"
            if miss := _attempt_variant(trial, x, ".clone()"):
                yield fragile(miss, "offset-view")
                return


def empty(trial: Trial) -> Iterator[Finding | str]:
    width = trial.problem.fit((2, 4))[-1]
    if miss := _attempt_expression(trial, f"torch.empty(0, {width}){{to}}"):
        yield fragile(miss, "empty")
    elif trial.problem.is_elementwise:
        with contextlib.suppress(ReferenceFailed):
            miss = trial.attempt("torch.tensor(-1.0){to}", plain=True)
            if miss and not trial.attempt("torch.tensor([-1.0]){to}", plain=True):
                yield fragile(miss, "scalar")


def dtypes(trial: Trial) -> Iterator[Finding | str]:
    for shape in ((8,), inputs.SAFE_SHAPE):
        for method in ("half", "bfloat16", "double"):
            if miss := _attempt_variant(trial, f"{inputs.wave(trial.problem, shape)}.{method}()", ".float()"):
                yield fragile(miss, "dtype")
                return


def _is_affordable(trial: Trial, elements: int) -> bool:
    """On a GPU by its free memory, and on a CPU by the time that the last run took."""
    if trial.device.type == "cuda":
        torch.cuda.empty_cache()
        return 12 * 4 * elements < torch.cuda.mem_get_info()[0]
    seconds = _SECONDS_FOR_ONE_RUN if trial.problem.is_elementwise else _SECONDS_FOR_ONE_RUN / 3
    return trial.seconds * elements / max(trial.elements, 1) < seconds


def _matrix(*shape: int) -> str:
    return f"(4 * torch.arange(1.0, {math.prod(shape) + 1}).sin()).view{shape}{{to}}"


def _attempt(trial: Trial, shape: Shape, amplitude: float = 4) -> Miss | None:
    return _attempt_expression(trial, inputs.wave(trial.problem, shape, amplitude))


def _attempt_expression(trial: Trial, x: str) -> Miss | None:
    try:
        return trial.attempt(x)
    except ReferenceFailed:
        return None  # a shape or dtype that the reference refuses is not asked of the candidate


def _attempt_variant(trial: Trial, x: str, made_ordinary: str) -> Miss | None:
    """A miss counts only if the same values in an ordinary tensor come out right."""
    miss = _attempt_expression(trial, x)
    return None if miss is None or _attempt_expression(trial, x + made_ordinary) else miss


def _bisect(trial: Trial, good: int, bad: int, miss: Miss) -> Miss:
    """The smallest size between the two that misses in the same way, as far as time allows."""
    deadline = time.monotonic() + _SECONDS_TO_SHRINK
    while bad - good > 1 and miss.kind != "hang" and (bad < 1 << 17 or time.monotonic() < deadline):
        middle = (good + bad) // 2
        if bad > 1 << 16:  # stay on whole blocks, clear of any fault with tails
            middle = max(good + 4096, middle // 4096 * 4096)
            if middle >= bad:
                break
        smaller = _attempt(trial, (middle,))
        if smaller and smaller.kind == miss.kind:
            bad, miss = middle, smaller
        else:
            good = middle
    return miss
