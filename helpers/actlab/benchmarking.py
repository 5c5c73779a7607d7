"""`actlab.benchmark`: measured on a GPU, and else replayed from the recorded runs, or estimated."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from . import tasks
from .checking.problem import task_signature
from .common.errors import with_short_errors
from .common.shell import is_being_recorded
from .compiler import toolchain
from .estimating.replay import Replay
from .tasks.signature import Shape, Signature
from .timing.results import COMPILED, COPY, EAGER, Results
from .timing.special_workloads import WORKLOADS, RowWidths
from .timing.sweep import Sweep, origin_of
from .timing.workloads import Contender, shape_of


@with_short_errors
def benchmark(
    contenders: Mapping[str, Contender],
    task: str | Contender,
    *,
    example: Any = None,
    sizes: Iterable[int | Sequence[int]] | None = None,
    dtypes: Iterable[torch.dtype] | None = None,
    workload: str = "forward",
) -> Results:
    """Times each contender beside eager PyTorch, torch.compile and a copy, after checking its result.

    `example` is as for `actlab.check`. `sizes` are numbers of elements, or shapes, of its main tensor. Without a GPU
    nothing is timed: what is on record is replayed, and the rest is estimated, into `results.estimates`. Both
    are for ACTLAB_CARD's card, if that is set.
    """
    resolved, device = tasks.resolve(task), torch.device("cuda" if toolchain.has_gpu() else toolchain.device())
    if example is not None:
        resolved = dataclasses.replace(resolved, model=None, baselines={})  # no longer the problem that was recorded
    signature = task_signature(resolved, device, example)
    dtypes = [signature.main.dtype] if dtypes is None else list(dtypes) if isinstance(dtypes, Iterable) else [dtypes]
    _validate(contenders, dataclasses.replace(resolved, signature=signature), dtypes, workload)
    if sizes is None and WORKLOADS[workload] is RowWidths:  # which an example's own width must not replace
        sizes_by_width = [signature.fit(shape) for shape in RowWidths.shapes_for(resolved)]
        shapes = _shapes(signature, list(dict.fromkeys(sizes_by_width)), [])
    else:
        shapes = _shapes(signature, sizes, WORKLOADS[workload].shapes_for(resolved))
    # A stored lesson shows the very run that ships.
    is_on_record = tasks.is_course_task(resolved) and all(origin_of(one, resolved) for one in contenders.values())
    if device.type != "cuda" or (is_on_record and (is_being_recorded() or toolchain.device().type != "cuda")):
        replay = Replay(resolved, signature, workload, example)
        for dtype in dtypes:
            replay.add(contenders, workload, dtype, shapes, as_asked=sizes is not None)
        return replay.results
    sweep = Sweep(resolved, signature)
    for dtype in dtypes:
        sweep.measure(contenders, workload, dtype, shapes)
    return sweep.results


def _validate(contenders: Mapping[str, Contender], task: tasks.Task, dtypes: list[torch.dtype], workload: str) -> None:
    if not isinstance(contenders, Mapping):
        raise TypeError(f'expected contenders such as {{"mine": function}}, got {type(contenders).__name__}')
    for name, contender in contenders.items():
        if not isinstance(name, str) or not callable(contender):
            raise TypeError(f"expected a name and a callable, got {name!r} and {type(contender).__name__}")
        if name in (EAGER, COMPILED, COPY, *task.baselines):
            raise ValueError(f"{name!r} is the name of a baseline, which is always added: choose another")
    known = [name for name, kind in WORKLOADS.items() if kind.suits(task)]
    if workload not in known:
        raise ValueError(f"{task.name} has no workload {workload!r}: expected one of {', '.join(known)}")
    if not dtypes or not all(isinstance(dtype, torch.dtype) and dtype.is_floating_point for dtype in dtypes):
        raise ValueError(f"expected floating-point dtypes such as torch.float32, got {dtypes}")


def _shapes(signature: Signature, sizes: Iterable[int | Sequence[int]] | None, usual: Sequence[Shape]) -> list[Shape]:
    """With an example, a number of elements means so many rows of the example's width."""
    if sizes is not None and not isinstance(sizes, Iterable):
        raise TypeError(f"expected sizes to be a list, such as [1024], got {sizes!r}")
    own = tuple(signature.main.example.shape) if signature.has_example else None
    if own is not None and not signature.is_resizable:
        if sizes is not None:
            raise ValueError("only the example's own shapes are known to suit this reference: leave out sizes")
        return [own]
    width = own[-1] if own and not (signature.is_elementwise and len(own) == 1) else signature.width

    def of_elements(count: int) -> Shape:
        return signature.fit((max(1, count // width), width) if width else shape_of(count))

    if sizes is not None:
        asked = list(map(_shape, sizes))
        return [shape if len(shape) > 1 else of_elements(shape[0]) for shape in asked]
    if not width:
        return [signature.fit(shape) for shape in usual]
    by_count = {
        math.prod(shape): shape for shape in [*(of_elements(math.prod(one)) for one in usual), *filter(None, [own])]
    }
    return [by_count[count] for count in sorted(by_count)]


def _shape(size: int | Sequence[int]) -> Shape:
    shape = tuple(size) if isinstance(size, Sequence) else (size,)
    if not shape or not all(isinstance(length, numbers.Integral) and int(length) > 0 for length in shape):
        raise ValueError(f"expected a size to be a positive whole number, or a shape of them, got {size!r}")
    return tuple(map(int, shape))
