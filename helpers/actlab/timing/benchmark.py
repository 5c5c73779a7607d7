"""Times contenders beside the baselines, size by size."""

import datetime
import math
import numbers
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence

import torch

from .. import tasks
from ..common.progress import Progress
from ..compiler import toolchain
from ..operators.packaged import packaged_source
from . import recordings
from .results import COMPILED, COPY, EAGER, Measurement, Provenance, Results
from .timer import Call, time_together
from .workloads import WORKLOADS, Contender, Forward, Shape, shape_of

WRONG_RESULT = "its result is wrong"


def benchmark(
    contenders: Mapping[str, Contender],
    task: str | Contender,
    *,
    sizes: Iterable[int | Sequence[int]] | None = None,
    dtypes: Iterable[torch.dtype] = (torch.float32,),
    workload: str = "forward",
) -> Results:
    """Times each contender beside eager PyTorch, torch.compile and a copy, after checking its result.

    `sizes` are numbers of elements, or shapes. Without a GPU nothing is timed: the results are the
    recorded ones, for the baselines and for those contenders that are the course's own.
    """
    resolved, dtypes = tasks.resolve(task), list(dtypes) if isinstance(dtypes, Iterable) else [dtypes]
    _validate(contenders, resolved, dtypes, workload)
    if sizes is not None and not isinstance(sizes, Iterable):
        raise TypeError(f"expected sizes to be a list, such as [1024], got {sizes!r}")
    shapes = WORKLOADS[workload].shapes if sizes is None else [_shape(size) for size in sizes]
    # `make record` sets the variable, so that the lessons show the very run that ships.
    is_on_record = tasks.is_course_task(resolved) and all(map(recordings.origin, contenders.values()))
    if toolchain.device().type != "cuda" or (is_on_record and os.environ.get("ACTLAB_RECORDING") == "1"):
        return recordings.replay(resolved, contenders, workload, [_name(dtype) for dtype in dtypes])
    results = Results(resolved.name, provenance(resolved), [])
    for dtype in dtypes:
        measure(results, resolved, contenders, workload, dtype, shapes)
    return results


def _validate(contenders: Mapping[str, Contender], task: tasks.Task, dtypes: list[torch.dtype], workload: str) -> None:
    if not isinstance(contenders, Mapping):
        raise TypeError(f'expected contenders such as {{"mine": function}}, got {type(contenders).__name__}')
    for name, contender in contenders.items():
        if not isinstance(name, str) or not callable(contender):
            raise TypeError(f"expected a name and a callable, got {name!r} and {type(contender).__name__}")
        if name in (EAGER, COMPILED, COPY, *task.baselines):
            raise ValueError(f"{name!r} is the name of a baseline, which is always added: choose another")
    known = [name for name in WORKLOADS if name != "model" or task.model]
    if workload not in known:
        raise ValueError(f"{task.name} has no workload {workload!r}: expected one of {', '.join(known)}")
    if not dtypes or not all(isinstance(dtype, torch.dtype) and dtype.is_floating_point for dtype in dtypes):
        raise ValueError(f"expected floating-point dtypes such as torch.float32, got {dtypes}")


def _shape(size: int | Sequence[int]) -> Shape:
    shape = tuple(size) if isinstance(size, Sequence) else (size,)
    if not shape or not all(isinstance(length, numbers.Integral) and int(length) > 0 for length in shape):
        raise ValueError(f"expected a size to be a positive whole number, or a shape of them, got {size!r}")
    return tuple(map(int, shape)) if len(shape) > 1 else shape_of(int(shape[0]))


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def provenance(task: tasks.Task) -> Provenance:
    driver = toolchain.ask_driver("driver_version") or "unknown"
    kernels = packaged_source(task.name).fingerprint if tasks.is_course_task(task) else None
    today = datetime.date.today().isoformat()
    return Provenance(torch.cuda.get_device_name(), driver, str(torch.__version__), today, kernels)


def measure(
    results: Results,
    task: tasks.Task,
    contenders: Mapping[str, Contender],
    workload: str,
    dtype: torch.dtype,
    shapes: Sequence[Shape],
) -> None:
    """Adds one sweep to `results`."""
    with Progress(f"Timing {task.name}") as progress, torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch")  # Inductor's advice is not for the learner
        for number, shape in enumerate(shapes, 1):
            progress.text = f"Timing {task.name}, {workload}, {_name(dtype)}: size {number} of {len(shapes)}"
            torch.cuda.empty_cache()
            needed = WORKLOADS[workload].tensors_at_peak * math.prod(shape) * dtype.itemsize
            try:
                fits = needed <= torch.cuda.mem_get_info()[0]
                if fits:
                    measure_size(results, WORKLOADS[workload](task, shape, dtype), contenders)
            except RuntimeError as error:
                if "out of memory" not in str(error):  # an extension's allocation fails with a plain error
                    raise
                fits = False
            if not fits:
                size = " x ".join(map(str, shape))
                results.notes.append(f"{size} in {_name(dtype)} is left out: it does not fit this card's memory.")
    torch.cuda.empty_cache()


def measure_size(results: Results, workload: Forward, contenders: Mapping[str, Contender]) -> None:
    task, dtype = workload.task, workload.dtype

    def note(text: str) -> None:
        results.notes += [text] if text not in results.notes else []

    def error_of(call: Call) -> float:
        output = call()
        torch.cuda.synchronize()
        return workload.error(output)

    torch.compiler.reset()  # after eight shapes it would silently run eagerly
    calls = {EAGER: workload.eager(), COMPILED: workload.compiled()}
    calls |= {name: workload.bind(function) for name, function in task.baselines.items()}
    calls |= {COPY: copy} if (copy := workload.copy()) else {}
    calls |= {name: workload.bind(contender) for name, contender in contenders.items()}
    for name in (COMPILED, *contenders):
        try:
            if error_of(calls[name]) == math.inf and name != COMPILED:
                note(f"{name} is not timed in {_name(dtype)} at every size: {WRONG_RESULT}.")
                del calls[name]
        except Exception as error:
            if isinstance(error, torch.AcceleratorError) or "out of memory" in str(error):
                raise
            note(f"{name} is not timed in {_name(dtype)} at every size: {(str(error).splitlines() or [''])[0]}")
            del calls[name]

    timings = time_together(calls)
    workload.renew()
    for name, timing in timings.items():
        error_after = None if name == COPY else error_of(calls[name])
        if error_after == math.inf and name in contenders:
            note(f"{name} is not timed in {_name(dtype)} at every size: on new values {WRONG_RESULT}.")
            continue
        if timing.left_work_elsewhere:
            note(f"{name} leaves work on another stream; its time is the wall clock's, which counts that.")
        origin = recordings.origin(contenders[name]) if name in contenders else "baseline"
        results.measurements.append(
            Measurement(
                *(workload.name, _name(dtype), workload.shape, name, origin, workload.bytes_moved),
                *(timing.p10_ms, timing.median_ms, timing.p90_ms, timing.host_us, timing.peak_bytes),
                error=None if error_after in (None, math.inf) else float(f"{error_after:.3g}"),
            )
        )
        beats_copy = COPY in timings and timing.median_ms * 1.1 < timings[COPY].median_ms > 0.1
        if beats_copy and workload.name == "forward":
            note(f"{name} beats a plain copy of its bytes, which no honest kernel can: it must skip some work.")
