"""Kernels and host code each have their own memory, though on the emulator both are the CPU's."""

import pytest
import torch

import actlab
from actlab.common.errors import KernelError
from actlab.notebook.magic import build_cell

CELL = """#include <torch/csrc/stable/ops.h>
__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
Tensor f(Tensor x, int64_t way) {
  Tensor y = way == 1 ? torch::stable::empty(x.sizes(), x.scalar_type()) : output_like(x);
  float *in = elements<float>(x), *out = elements<float>(y), *scratch, first = 0;
  cudaMalloc(&scratch, 4);
  if (way == 2) first = in[2];
  if (way == 3) out[0] = 1;
  if (way == 4) memcpy(&first, in, 4);
  if (way == 5) *scratch = 1;
  if (way == 6) cudaMemcpy(&first, in, 4, cudaMemcpyDeviceToHost);
  cudaFree(scratch);
  if (first >= 0) twice<<<1, x.numel()>>>(in, out);
  return y;
}
ACTLAB_OPERATOR(f, "(Tensor x, int way) -> Tensor")
"""


@pytest.fixture
def f(without_gpu):
    return build_cell(CELL)["f"]


@pytest.mark.parametrize(
    ("way", "message"),
    [
        (1, r"wrote element 0 .* of the output, which is in the CPU's memory.*\n  cell, line 3"),
        (2, r"the host code read element 2 .* of x, which is in the GPU's memory.*\n  cell, line 8"),
        (3, "the host code wrote element 0 .* of the output, which is in the GPU's memory"),
        (4, "the host code read element 0 .* of x, which is in the GPU's memory"),
        (5, "the host code wrote 4 bytes at byte offset 0 of memory from cudaMalloc"),
    ],
)
def test_neither_may_touch_the_others(f, way, message):
    with pytest.raises(KernelError, match=message) as caught:
        f(torch.ones(3), way)
    assert caught.value.kind == "device"
    assert f(torch.ones(3), 6).tolist() == [2, 2, 2]


def test_the_checker_reports_it(f):
    finding = actlab.check(lambda x: f(x, 3), lambda x: 2 * x).findings[0]
    assert (finding.level, finding.kind) == ("wrong", "device")
