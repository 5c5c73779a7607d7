"""The checker on kernels over rows, with a beginner's mistakes."""

import functools

import pytest
import torch

import actlab
from actlab.checking.check import check_on
from actlab.notebook import exercise
from actlab.notebook.magic import build_cell
from actlab.tasks import resolve

CELL = """
enum Mistake { none, one_a_thread, capped_grid, rows_along_y, narrow_index };

__global__ void scale_kernel(const float* x, const float* weight, float* y, int64_t rows, int64_t width, int mistake) {
  __shared__ float parts[64];
  const int64_t blocks = gridDim.x * gridDim.y, step = mistake == one_a_thread ? width : 64;
  for (int64_t row = blockIdx.x + blockIdx.y; row < rows; row += mistake == capped_grid ? rows : blocks) {
    const int64_t start = mistake == narrow_index ? unsigned(row * width) : row * width;
    float sum = 0;
    for (int64_t c = threadIdx.x; c < width; c += step) sum += x[start + c] * x[start + c];
    parts[threadIdx.x] = sum;
    for (int half = 32; half > 0; half /= 2) {
      __syncthreads();
      if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
    }
    __syncthreads();
    const float scale = rsqrtf(parts[0] / width + 1e-5f);
    for (int64_t c = threadIdx.x; c < width; c += 64) y[start + c] = x[start + c] * scale * weight[c];
    __syncthreads();
  }
}
Tensor rms(Tensor x, Tensor weight, int64_t mistake, int64_t most_blocks) {
  REQUIRE(x.is_contiguous() && weight.is_contiguous(), "expected contiguous tensors");
  Tensor y = output_like(dense_float32(x));
  if (x.numel() == 0) return y;
  const int64_t width = weight.numel(), rows = x.numel() / width, blocks = std::min(rows, most_blocks);
  scale_kernel<<<mistake == rows_along_y ? dim3(1, blocks) : dim3(blocks), 64, 0, current_stream(x)>>>(
      elements<float>(x), elements<float>(weight), elements<float>(y), rows, width, mistake);
  return y;
}
ACTLAB_OPERATOR(rms, "(Tensor x, Tensor weight, int mistake, int most_blocks) -> Tensor")
"""
EXAMPLE = torch.ones(4, 32), torch.ones(32)


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * weight


def kernel(mistake=0, most_blocks=1 << 30):
    return functools.partial(build_cell(CELL)["rms"], mistake=mistake, most_blocks=most_blocks)


def kinds(report, level):
    return [finding.kind for finding in report.findings if finding.level == level]


@pytest.mark.slow
@pytest.mark.parametrize("most_blocks", [1 << 30, 1000], ids=["a block a row", "a grid-stride loop"])
def test_a_right_kernel_has_only_the_limits_of_its_host_function(most_blocks):
    report = actlab.check(kernel(most_blocks=most_blocks), reference, example=EXAMPLE)
    assert report.ok and kinds(report, "fragile") == ["no-gradient", "view", "dtype"], report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "most_blocks", "message"),
    [(1, 1 << 30, "wanted"), (2, 65535, "65,535 blocks write at most"), (3, 1 << 30, "65535 along y and z")],
    ids=["a row wider than the block", "a capped grid", "rows along y"],
)
def test_a_limit_on_width_or_rows_is_found(mistake, most_blocks, message, without_gpu):
    verdict = exercise(kernel(mistake, most_blocks), reference, example=EXAMPLE)
    assert not verdict.solved and message in verdict.text


@pytest.mark.slow
def test_a_row_whose_blocks_go_along_y_meets_that_limit(without_gpu):
    cell = """__global__ void k(const float* x, float* y, int64_t width) {
  const int64_t column = blockIdx.y * 256 + threadIdx.x;
  if (column < width) y[blockIdx.x * width + column] = x[blockIdx.x * width + column];
}
Tensor f(Tensor x) {
  Tensor y = output_like(x);
  const int64_t width = x.size(-1);
  k<<<dim3(x.numel() / width, blocks_for(width, 256)), 256>>>(elements<float>(x), elements<float>(y), width);
  return y;
}
ACTLAB_OPERATOR(f, "(Tensor x) -> Tensor")"""
    verdict = exercise(build_cell(cell)["f"], torch.clone, also=["widest"])
    assert not verdict.solved and "(2, 65537) blocks" in verdict.text


def test_a_row_times_its_width_in_32_bits_is_fragile():
    assert "32-bit-index" in kinds(
        check_on(actlab.device(), kernel(4), resolve(reference), ["values", "huge"], EXAMPLE), "fragile"
    )
