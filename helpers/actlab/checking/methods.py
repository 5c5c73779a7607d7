"""How an answer reaches its result, read from a trace. An exercise asks for the method that its lesson teaches."""

import contextlib
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..common.errors import KernelError
from ..compiler.classic.launch_switch import LaunchSwitch
from .call_probes import is_right_without_kernels
from .inputs import Case
from .runner import Runner
from .trace import UNCERTAIN_WIDTHS, Access, TooLarge, Trace, record

_SHAPE, _RAGGED = (2, 1024), (22,)
_ONLY_MOVE = {"clone", "copy_", "_to_copy", "to", "contiguous", "set_", "fill_", "zero_", "_unsafe_view"}
_MOST_READS_IN_A_TREE = 32  # by one thread: two in each of at most ten rounds, and a few more

Thread = tuple[int, int, int]  # launch, block, thread


@dataclass(frozen=True)
class Run:
    trace: Trace
    by_pytorch: list[str]  # the operators that computed something
    runner: Runner

    def threads_at_each_element(self, *, is_write: bool) -> dict[tuple[str, int], set[Thread]]:
        found = defaultdict(set)
        for one in (one for one in self.trace.accesses if one.is_write == is_write):
            for element in range(one.element, one.element + one.count):
                found[one.tensor, element].add(_thread_of(one))
        return found


def _thread_of(access: Access) -> Thread:
    return access.launch, access.block, access.thread


def _named(thread: Thread) -> str:
    return f"thread {thread[2]} of block {thread[1]}"


def _repeated(run: Run, *, is_write: bool) -> str | None:
    for (tensor, element), threads in run.threads_at_each_element(is_write=is_write).items():
        if len(threads) > 1:
            first, second = map(_named, sorted(threads)[:2])
            return f"{first} and {second} both {'write' if is_write else 'read'} element {element} of {tensor}"
    return None


def _one_kernel(run: Run) -> str | None:
    if run.by_pytorch:
        return f"PyTorch's {run.by_pytorch[0]} does part of the work: do all of it in your kernel."
    launches = len(run.trace.launches)
    return None if launches == 1 else f"it takes {launches} launches, each with its passes over memory: make it one."


def _grid_stride(run: Run) -> str | None:
    if twice := _repeated(run, is_write=True):
        return (
            f"{twice}.\nThe stride is the number of threads in the whole grid, not in one block, and no fixed number."
        )
    written = defaultdict(list)
    for one in (one for one in run.trace.accesses if one.is_write):
        written[_thread_of(one)].append(one)
    if all(len(own) == 1 for own in written.values()):
        return "no thread takes a second element: keep the grid small, and let each thread loop."
    for thread, (first, *later) in written.items():
        grid = run.trace.launches[first.launch]
        stride = grid.blocks * grid.threads_per_block * first.count
        if later and later[0].element - first.element != stride:
            return (
                f"{_named(thread)} goes from element {first.element} to {later[0].element}.\n"
                f"In a grid-stride loop it moves on by what the whole grid takes at once, which is {stride} here."
            )
    return None


def _vectors(run: Run) -> str | None:
    with_tail = run.runner.problem.case(_RAGGED)
    misaligned = run.runner.problem.case(_RAGGED, layout=lambda make, shape: make((shape[0] + 1,)) + "[1:]")
    for case in (with_tail, misaligned):
        with contextlib.suppress(KernelError):  # an exercise need not ask for misaligned inputs
            if twice := _repeated(_run(run.runner, case), is_write=True):
                line = case.line(run.runner.device)
                return (
                    f"{twice}.\nInput: {line}\nEach thread takes its own elements, as a vector or singly, and no more."
                )
    for verb, is_write in (("load", False), ("store", True)):
        sizes = [one.bytes for one in run.trace.accesses if one.is_write == is_write]
        if sum(size for size in sizes if size >= 16) < 0.9 * sum(sizes):
            what = f"it {verb}s {statistics.mode(sizes)} bytes at a time"
            if UNCERTAIN_WIDTHS in run.trace.notes:
                what = f"on the emulator {what}, and whether a GPU joins those cannot be told without nvcc."
            else:
                what += ", even where 16 are there and aligned."
            return (
                f"{what}\nCopying a whole float4 between memory and a variable, in one assignment, is a vector {verb}."
            )
    return None


def _teamwork(run: Run) -> str | None:
    if twice := _repeated(run, is_write=False):
        return f"{twice}.\nGive each element to one thread, and let the threads exchange their results."
    loads = Counter(thread for (thread,) in run.threads_at_each_element(is_write=False).values())
    if len(loads) < 16 * _SHAPE[0]:
        return f"{_named(loads.most_common(1)[0][0])} reads most of a row alone: share the row out among the threads."
    return None


def _shuffles(run: Run) -> str | None:
    has_shuffled = any(one.uses_shuffles for one in run.trace.launches)
    return _teamwork(run) or (None if has_shuffled else "its lanes never shuffle: use __shfl_xor_sync.")


def _tree(run: Run) -> str | None:
    reads = Counter(one.thread for memory in run.trace.shared for one in memory.accesses if not one.is_write)
    rounds = max((memory.barriers for memory in run.trace.shared), default=0)
    if absent := max((memory.absent for memory in run.trace.shared), default=0):
        return f"{absent} threads of a block miss a barrier, which can hang a GPU: put it outside every `if`."
    if reads and max(reads.values()) > _MOST_READS_IN_A_TREE:
        thread, count = reads.most_common(1)[0]
        return f"thread {thread} reads {count} values from shared memory alone: halve their number in each round."
    return _teamwork(run) or (None if rounds > 1 else "it has no rounds in shared memory, with a barrier between them.")


def _tensor_cores(run: Run) -> str | None:
    return None if any(one.uses_mma for one in run.trace.launches) else "it never calls actlab::mma."


METHODS: dict[str, Callable[[Run], str | None]] = {
    "one kernel": _one_kernel,
    "grid-stride": _grid_stride,
    "vectors": _vectors,
    "teamwork": _teamwork,
    "shuffles": _shuffles,
    "tree": _tree,
    "tensor cores": _tensor_cores,
}


class _PyTorchsWork(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operators: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        reads_values = any(isinstance(one, Tensor) and one.is_floating_point() for one in tree_leaves(args))
        only_allocates = name.startswith("new_") or name.endswith("_like")
        if func.namespace == "aten" and reads_values and not (func.is_view or only_allocates or name in _ONLY_MOVE):
            self.operators.append(name)
        return func(*args, **(kwargs or {}))


def _run(runner: Runner, case: Case) -> Run:
    arguments = runner.arguments(case)
    answer = runner.problem.functions(runner.main(arguments))[0]
    with _PyTorchsWork() as work:
        trace = record(answer, tuple(arguments.values()), {}, is_quiet=True)
    return Run(trace, work.operators, runner)


def objection(runner: Runner, methods: Sequence[str]) -> str | None:
    """What a right answer lacks, as words to follow "It is right, but". The runner's device is the CPU."""
    with torch.no_grad():
        if is_right_without_kernels(runner, LaunchSwitch()):
            return "PyTorch does the work: launch a kernel of your own."
    if not methods:
        return None
    case = runner.problem.case(_SHAPE) if runner.signature.is_resizable else runner.ordinary[0]
    try:
        run = _run(runner, case)
    except TooLarge:
        return "its threads go over the same elements again and again: give each element to one thread."
    return next(filter(None, (METHODS[name](run) for name in methods)), None)
