"""A race or a divergent barrier is named at once, and right kernels stay quiet."""

from pathlib import Path

import pytest
import torch

import actlab
from actlab.common.errors import KernelError
from actlab.compiler import toolchain
from actlab.emulator.session import Session
from actlab.notebook.magic import build_cell

RACES = {
    "missing_barrier": "thread 1 read element 0 (byte offset 0) of __shared__ tile, which block 0, thread 0 wrote",
    "reused_too_soon": "thread 1 wrote element 1 (byte offset 4) of __shared__ tile, which block 0, thread 0 read",
    "plain_sum": "only an atomic such as atomicAdd does in one step",
    "sum_across_blocks": "element 0 (byte offset 0) of y, which block 0, thread 0 wrote",
    "vector_then_element": "thread 63 read element 6 (byte offset 24) of y, which block 0, thread 1 wrote",
    "overlapping_vectors": "thread 1 wrote element 0 (byte offset 0) of y, which block 0, thread 0 wrote",
    "last_writer_wins": "thread 1 wrote element 0 (byte offset 0) of y, which block 0, thread 0 wrote",
    "atomic_read_too_soon": "__shared__ total, which block 0, thread 0 read",
    "warp_in_step": "No __syncthreads() lies between",
    "syncwarp_across_warps": "thread 0 read element 63",
    "shared_halves": "read 2 bytes at byte offset 0 of extern __shared__",
    "shared_floats": "read 4 bytes at byte offset 0 of extern __shared__",
    "device_variable": "of the __device__ variables",
    "last_block_without_fence": "Nothing orders one block after the other",
}
DIVERGENT = {
    "two_barriers": "thread 32 waits at one __syncthreads() and thread 0 at another",
    "skipped_barrier": "thread 32 skipped a __syncthreads()",
    "lane_outside_the_mask": "thread 8 shuffles from lane 16, which is not in its mask 0x0000ffff",
}
RIGHT = [
    "tree",
    "tree_with_syncwarp",
    "last_block",
    "compare_and_swap",
    "same_value",
    "neighbouring_bytes",
    "early_return",
]


def run(name, device="cpu"):
    x, y = torch.arange(1.0, 257, device=device), torch.zeros(256, device=device)
    operator = getattr(actlab.load(Path(__file__).with_name("races.cu")), f"run_{name}")
    return operator(x, y, torch.zeros(1, dtype=torch.int32, device=device))


@pytest.mark.parametrize("name", RACES | DIVERGENT)
def test_a_mistake_is_named(name):
    with pytest.raises(KernelError) as caught:
        run(name)
    assert caught.value.kind == ("race" if name in RACES else "undefined" if "mask" in name else "deadlock")
    assert f"in {name}, " in str(caught.value) and (RACES | DIVERGENT)[name] in str(caught.value)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("missing_barrier", ["y[I] = tile[T / 2];", "tile[T] = x[I];"]),
        ("skipped_barrier", ["if (T < 32) __syncthreads();", "y[I] = x[I];"]),
    ],
)
def test_both_lines_are_quoted(name, lines):
    with pytest.raises(KernelError) as caught:
        run(name)
    assert [line.partition(":  ")[2] for line in str(caught.value).splitlines()[1:]] == lines


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_stays_quiet(name, device):
    assert run(name, device)[0] == 256 * 257 / 2


def test_a_race_leaves_nothing_behind_for_an_unchecked_launch():
    with pytest.raises(KernelError):
        run("last_writer_wins")
    assert actlab.functional.relu(-torch.ones(3)).tolist() == [0, 0, 0]


def test_a_threads_position_and_arguments_cost_no_check(without_gpu):
    if toolchain.host_compiler().is_clang:
        pytest.skip("without optimising, Clang reads the position through its references")
    kernels = build_cell("""__global__ void idle() {}
__global__ void placing(int* y, int n) { y[blockIdx.x * blockDim.x + threadIdx.x] = n + gridDim.x; }""")
    with Session() as session:
        kernels["idle"][2, 3]()
        kernels["placing"][2, 3](y := torch.zeros(6, dtype=torch.int32), 5)
    idle, placing = session.launches
    assert y.tolist() == [7] * 6 and placing.steps - idle.steps == 6
